"""A classifier as one compiled graph on the NPU."""

from edgekit.bundle.manifest import Part
from edgekit.files.workspace import Workspace
from edgekit_converters.emitters.onnx.graph_file import save_graph
from edgekit_converters.recipe import Recipe
from edgekit_converters.schemes.graph import QuantizedGraph
from edgekit_converters.targets import GraphBackend
from edgekit_converters.targets.qnn import toolchain
from edgekit_converters.targets.qnn.chips import SOCS

_EMULATED_MACS = 1.5e11  # About two minutes.


def _compile(quantized: QuantizedGraph, recipe: Recipe, work: Workspace) -> Part:
    part, chip = save_graph(quantized.model, work.scratch), SOCS[str(recipe.soc)]
    toolchain.compile_graphs([work.scratch / part.files[0]], chip, work.bundle)
    return part.model_copy(
        update={
            "runtime": "onnxruntime-qnn",
            "processor": "npu",
            "files": part.files[:1],
            "ops": {"EPContext": 1},
            "verification": "emulated",
            "settings": chip,
        }
    )


BACKEND = GraphBackend(
    _compile,
    activation_bits={"w8a8": (8, 16), "w8a16": (16, 16)},
    macs_to_verify=_EMULATED_MACS,
    scope="the whole graph ran on Qualcomm's x86 emulator, and not on an NPU",
)
