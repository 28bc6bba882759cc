"""ONNX graphs for ONNX Runtime's GPU providers: WebGPU, CUDA and TensorRT."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from edgekit._bundle.manifest import Part
from edgekit._output.bundles import Workspace
from edgekit_converters.graphs import placement
from edgekit_converters.graphs.backend import GraphBackend, Quantized, save_graph
from edgekit_converters.onnx.builder import WeightFile
from edgekit_converters.recipe import Recipe
from edgekit_converters.targets import Compiled, Target, TextBackend, cells, cpu
from edgekit_converters.text.schemes import PORTABLE_SCHEMES, Job
from edgekit_converters.text.sensitivity import Scheme

_CUDA, _TENSORRT, _WEBGPU = (f"onnxruntime-{name}" for name in ("cuda", "tensorrt", "webgpu"))
_SOFTWARE_MACS = 4e10  # A few minutes on a software adapter.


def _on(runtime: str, part: Part) -> Part:
    return part.model_copy(update={"runtime": runtime, "processor": "gpu", "settings": {}})


def _compile_graph(runtime: str, made: Quantized, recipe: Recipe, work: Workspace) -> Part:
    return _on(runtime, save_graph(made.model, work.bundle))


def _compile_text(runtime: str, job: Job, scheme: Scheme, folder: Path) -> Compiled:
    floats = "float32" if job.settings.quant == "f32" else "float16"
    with (folder / cpu.WEIGHTS_FILE).open("wb") as file:
        whole = cpu.compile_whole(job, scheme, folder, WeightFile(file), gpu_floats=floats)
    return replace(whole, parts=[_on(runtime, whole.parts[0])], kv_dtype=floats)


def _text(runtime: str) -> TextBackend:
    compile = partial(_compile_text, runtime)
    return TextBackend(
        compile, cpu.check_model, PORTABLE_SCHEMES, idle={"block_size"}, slides=False
    )


def _nvidia(runtime: str) -> GraphBackend:
    return GraphBackend({"w8a8": (8, 32)}, placement.TENSORRT, partial(_compile_graph, runtime))


WEBGPU = Target(
    name="webgpu",
    devices="Any GPU with Vulkan, Metal or Direct3D 12",
    file=".onnx",
    cells=cells("emulated", text=("f16", "w4", "f32"), graphs=("f16", "w4", "f32")),
    text=replace(_text(_WEBGPU), macs_to_verify=_SOFTWARE_MACS),
    graphs=GraphBackend(style=placement.XNNPACK, compile=partial(_compile_graph, _WEBGPU)),
    runtimes=(_WEBGPU,),
    modules=("onnxruntime_ep_webgpu",),
    toolchain="ONNX Runtime's WebGPU provider",
)
CUDA = Target(
    name="cuda",
    devices="Jetsons and other NVIDIA GPUs",
    file=".onnx",
    cells=cells("simulated", text=("f16", "w4"), graphs=("f16", "w8a8")),
    text=_text(_CUDA),
    graphs=_nvidia(_CUDA),
    runtimes=(_CUDA,),
    toolchain="ONNX Runtime",
)
TENSORRT = replace(
    CUDA,
    name="tensorrt",
    cells=cells("simulated", graphs=("f16", "w8a8")),
    text=None,
    graphs=_nvidia(_TENSORRT),
    runtimes=(_TENSORRT,),
)
