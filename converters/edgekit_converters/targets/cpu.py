"""One fused graph on ONNX Runtime's CPU kernels."""

from pathlib import Path

from edgekit._bundle.manifest import Part, Step
from edgekit._errors import InputError
from edgekit_converters.float_model import FloatModel
from edgekit_converters.onnx.blocks import HEAD_DIM_MULTIPLE
from edgekit_converters.onnx.builder import MIN_RUNTIME_VERSION, Builder, WeightFile
from edgekit_converters.onnx.decoder import build_decoder
from edgekit_converters.recipe import Settings
from edgekit_converters.sensitivity import Scheme
from edgekit_converters.targets import Cell, Compiled, Target
from edgekit_zoo.spec import DecoderSpec

_GRAPH, _WEIGHTS = "decoder.onnx", "decoder.weights"


def _check(spec: DecoderSpec) -> None:
    if spec.head_dim % HEAD_DIM_MULTIPLE:
        raise InputError(
            f"head_dim is {spec.head_dim}, and ONNX Runtime's attention needs a multiple of "
            f"{HEAD_DIM_MULTIPLE}."
        )


def _compile(model: FloatModel, scheme: Scheme, settings: Settings, folder: Path) -> Compiled:
    with (folder / _WEIGHTS).open("wb") as file:
        graph = Builder("decoder", WeightFile(file))
        layers = build_decoder(graph, model, scheme)
    graph.save(folder / _GRAPH)
    part = Part(
        name="decoder",
        runtime="onnxruntime",
        min_runtime_version=MIN_RUNTIME_VERSION,
        processor="cpu",
        files=[_GRAPH, _WEIGHTS],
        inputs=graph.inputs,
        outputs=graph.outputs,
        ops=graph.op_counts(),
        verification="executed",
    )
    plan = [Step(name="decoder", part=part.name)]
    return Compiled([part], {"prefill": plan, "decode": plan}, ["single-graph-decoder"], layers)


TARGET = Target(
    name="cpu",
    cells=tuple(Cell("text", quant, "executed") for quant in ("w8", "w8a8", "w4", "f32")),
    default_chunk=128,
    check=_check,
    compile=_compile,
)
