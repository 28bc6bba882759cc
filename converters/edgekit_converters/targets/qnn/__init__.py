"""The split graph, with its NPU parts compiled ahead of time for a Qualcomm chip."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from edgekit._arrays import Array
from edgekit._bundle.folder import Runnable
from edgekit._engines.qnn import INSTALL
from edgekit._errors import InputError
from edgekit_converters.recipe import Recipe
from edgekit_converters.targets import Cell, Compiled, Target, cpu, npu
from edgekit_converters.targets.qnn.chips import SOCS
from edgekit_converters.targets.qnn.contained import run_contained
from edgekit_converters.targets.qnn.graphs import BACKEND
from edgekit_converters.targets.qnn.products import QdqProduct, Ranges
from edgekit_converters.targets.qnn.worker import Work
from edgekit_converters.text.calibration import walk
from edgekit_converters.text.float_model import Linear
from edgekit_converters.text.schemes import Job
from edgekit_converters.text.sensitivity import Scheme
from edgekit_zoo.spec import DecoderSpec

# The emulator is some hundred times slower than the CPU.
_EMULATED_WINDOWS, _EMULATED_TOKENS = 2, 256


def _check_recipe(recipe: Recipe) -> None:
    if recipe.soc not in SOCS:
        problem = f"There is no SoC {recipe.soc!r}" if recipe.soc else "The qnn target needs --soc"
        raise InputError(f"{problem}. The known ones are {', '.join(SOCS)}.")
    if find_spec("onnxruntime_qnn") is None:
        raise InputError(f"The qnn target needs Qualcomm's compiler. {INSTALL}")


def _check_model(spec: DecoderSpec) -> None:
    if spec.encoder:
        raise InputError("The qnn target has no picture encoder. Use --target cpu or npu.")
    cpu.check_model(spec)


def _measure_ranges(job: Job, scheme: Scheme) -> dict[str, Ranges]:
    def watcher(linear: Linear) -> Ranges:
        return Ranges(None if linear.name == "head" else scheme(linear))

    assert job.calibration is not None
    windows, context = job.calibration.windows, job.settings.context
    seen = walk(job.model, windows, context, job.scratch, watcher, "Measuring ranges")
    return {linear.name: ranges.done() for linear, ranges in seen}


def _compile(job: Job, scheme: Scheme, folder: Path) -> Compiled:
    ranges, scratch = _measure_ranges(job, scheme), job.scratch.folder
    split = npu.compile_split(
        job,
        scheme,
        folder,
        lambda linear, matrix, _: QdqProduct(matrix, ranges[linear.name], scratch),
    )
    chip = SOCS[str(job.settings.soc)]
    graphs = [scratch / part.files[0] for part in split.parts if part.processor == "npu"]
    work = Work(status=scratch / "qnn-status.json", graphs=graphs, settings=chip, output=folder)
    run_contained(work, "Compiling for the NPU")
    compiled = {"ops": {"EPContext": 1}, "verification": "emulated", "settings": chip}
    parts = [p.model_copy(update=compiled) if p.processor == "npu" else p for p in split.parts]
    scope = f"all {len(graphs)} NPU subgraphs ran on Qualcomm's x86 emulator, and none on an NPU"
    return replace(split, parts=parts, scope=scope)


def _emulate(model: Runnable, windows: Sequence[Array], scratch: Path) -> Iterator[Array]:
    taken = [window[:_EMULATED_TOKENS].tolist() for window in windows[:_EMULATED_WINDOWS]]
    work = Work(status=scratch / "qnn-status.json", model=model, windows=taken, output=scratch)
    run_contained(work, "Emulating the NPU")
    return (np.load(scratch / f"logits.{number}.npy") for number in range(len(taken)))


TARGET = Target(
    name="qnn",
    cells=(
        *(Cell("text", quant, "emulated") for quant in ("w8a16", "w8a8", "w4a16")),
        *(Cell("classification", quant, "emulated") for quant in ("w8a8", "w8a16")),
    ),
    default_chunk=npu.DEFAULT_CHUNK,
    check=_check_model,
    compile=_compile,
    check_recipe=_check_recipe,
    execute=_emulate,
    runtimes=("onnxruntime", "onnxruntime-qnn"),
    graphs=BACKEND,
)
