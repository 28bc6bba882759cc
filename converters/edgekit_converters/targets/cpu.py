"""One fused graph on ONNX Runtime's CPU kernels."""

from pathlib import Path

from edgekit._bundle.manifest import Step
from edgekit._errors import InputError
from edgekit_converters.graphs.backend import GraphBackend
from edgekit_converters.onnx.builder import Builder, WeightFile
from edgekit_converters.targets import Compiled, Target, TextBackend, cells
from edgekit_converters.text.onnx_blocks import HEAD_DIM_MULTIPLE
from edgekit_converters.text.onnx_decoder import build_decoder
from edgekit_converters.text.onnx_encoder import with_encoder
from edgekit_converters.text.schemes import Job
from edgekit_converters.text.sensitivity import Scheme
from edgekit_zoo.spec import DecoderSpec

WEIGHTS_FILE = "decoder.weights"


def check_model(spec: DecoderSpec) -> None:
    if spec.head_dim % HEAD_DIM_MULTIPLE:
        raise InputError(
            f"head_dim is {spec.head_dim}, and ONNX Runtime's attention needs a multiple of "
            f"{HEAD_DIM_MULTIPLE}."
        )


def compile_whole(
    job: Job, scheme: Scheme, folder: Path, weights: WeightFile, gpu_floats: str | None = None
) -> Compiled:
    graph = Builder("decoder", weights, gpu_floats)
    layers = build_decoder(graph, job.model, scheme)
    part = graph.save(folder)
    plan = [Step(name=part.name, part=part.name)]
    return Compiled([part], {"prefill": plan, "decode": plan}, ["single-graph-decoder"], layers)


def _compile(job: Job, scheme: Scheme, folder: Path) -> Compiled:
    with (folder / WEIGHTS_FILE).open("wb") as file:
        return compile_whole(job, scheme, folder, WeightFile(file))


TARGET = Target(
    name="cpu",
    devices="Any CPU, and the Kotlin library",
    file=".onnx",
    cells=cells("executed", text=("w8", "w8a8", "w4", "f32"), graphs=("w8", "w8a8", "f16", "f32")),
    text=TextBackend(_compile, check_model, add_encoder=with_encoder, has_int8_cache=True),
    graphs=GraphBackend({"w8a8": (8, 32)}),
)
