"""A classifier as one compiled graph on the NPU."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from edgekit._bundle.manifest import Part
from edgekit_converters.graphs.backend import GraphBackend, save_graph
from edgekit_converters.graphs.samples import Sample, Stored
from edgekit_converters.output import Workspace
from edgekit_converters.recipe import Recipe
from edgekit_converters.targets.qnn.chips import SOCS
from edgekit_converters.targets.qnn.contained import run_contained
from edgekit_converters.targets.qnn.worker import Work

_STATUS = "qnn-status.json"
_EMULATED_MACS = 1.5e11  # About two minutes.


def _compile(model: ir.Model, recipe: Recipe, work: Workspace) -> Part:
    part, chip = save_graph(model, work.scratch), SOCS[str(recipe.soc)]
    graphs = [work.scratch / part.files[0]]
    job = Work(status=work.scratch / _STATUS, graphs=graphs, settings=chip, output=work.bundle)
    run_contained(job, "Compiling for the NPU")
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


def _emulate(work: Workspace, part: Part, samples: Stored) -> Iterator[Sample]:
    status = work.scratch / _STATUS
    job = Work(status=status, part=(work.bundle, part), samples=samples.files, output=work.scratch)
    run_contained(job, "Emulating the NPU")
    for number in range(len(samples)):
        with np.load(work.scratch / f"outputs.{number}.npz") as arrays:
            yield {port.name: a for port, a in zip(part.outputs, arrays.values(), strict=True)}


BACKEND = GraphBackend(
    {"w8a8": (8, 16), "w8a16": (16, 16)},
    integer_only=True,
    compile=_compile,
    execute=_emulate,
    macs_to_verify=_EMULATED_MACS,
    scope="the whole graph ran on Qualcomm's x86 emulator, and not on an NPU",
)
