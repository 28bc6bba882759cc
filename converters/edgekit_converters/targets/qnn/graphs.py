"""A classifier as one compiled graph on the NPU."""

from functools import partial

from edgekit._bundle.manifest import Part
from edgekit._output.bundles import Workspace
from edgekit_converters.graphs.backend import GraphBackend, Quantized, save_graph
from edgekit_converters.graphs.placement import NPU
from edgekit_converters.recipe import Recipe
from edgekit_converters.targets.qnn import toolchain
from edgekit_converters.targets.qnn.chips import SOCS

_EMULATED_MACS = 1.5e11  # About two minutes.


def _compile(quantized: Quantized, recipe: Recipe, work: Workspace) -> Part:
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
    {"w8a8": (8, 16), "w8a16": (16, 16)},
    style=NPU,
    compile=_compile,
    execute=partial(toolchain.emulated, "outputs_of"),
    macs_to_verify=_EMULATED_MACS,
    scope="the whole graph ran on Qualcomm's x86 emulator, and not on an NPU",
)
