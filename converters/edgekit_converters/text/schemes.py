"""The quantizations: how each one decides the storage of every matrix."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from edgekit_converters.quantizers.blocks import round_calibrated, round_to_nearest
from edgekit_converters.quantizers.formats import FloatMatrix, Grid, Matrix
from edgekit_converters.quantizers.offload import quantize_static
from edgekit_converters.quantizers.statistics import InputStatistics
from edgekit_converters.recipe import Settings
from edgekit_converters.text.allocation import Rung, allocate
from edgekit_converters.text.calibration import calibrate
from edgekit_converters.text.corpus import Calibration
from edgekit_converters.text.float_model import FloatModel, Linear
from edgekit_converters.text.scratch import Scratch
from edgekit_converters.text.sensitivity import Scheme, measure_harm

_HOT_COUNTS = (0, 32, 128, 256)
_WIDE = Grid(8, 128)
_ROWS = Grid(8, 128, per_row=True)


@dataclass(frozen=True)
class Job:
    model: FloatModel
    settings: Settings
    calibration: Calibration | None
    scratch: Scratch


@dataclass(frozen=True)
class _Candidate:
    matrix: Matrix
    cost: float
    #: Expected squared error of the matrix's own output.
    error: float


def _float(job: Job) -> Scheme:
    return lambda linear: FloatMatrix(linear.weight)


def _w8(job: Job) -> Scheme:
    return lambda linear: round_to_nearest(linear.weight, Grid(8, job.settings.block_size))


def _w8a16(job: Job) -> Scheme:
    blockwise = _w8(job)
    return lambda linear: (
        round_to_nearest(linear.weight, _ROWS) if _in_a_layer(linear) else blockwise(linear)
    )


def _in_a_layer(linear: Linear) -> bool:
    return linear.name.startswith("layers.")


def _w4(job: Job, *, for_npu: bool = False) -> Scheme:
    def candidates(linear: Linear, statistics: InputStatistics) -> Iterator[_Candidate]:
        on_npu = for_npu and _in_a_layer(linear)
        narrow = Grid(4, job.settings.block_size, signed_scales=not on_npu)
        for grid, cost in ((narrow, 0), (_ROWS if on_npu else _WIDE, linear.weight.size)):
            matrix = round_calibrated(linear.weight, grid, statistics)
            yield _Candidate(matrix, cost, statistics.output_error(matrix.weight - linear.weight))

    return _calibrated(job, candidates, 0, job.settings.max_wide_share, lambda w: w.weight.size)


def _w8a8(job: Job) -> Scheme:
    def candidates(linear: Linear, statistics: InputStatistics) -> Iterator[_Candidate]:
        # The head sees one token per chunk, and may serve as the embedding.
        if not _in_a_layer(linear):
            grid = Grid(8, job.settings.block_size)
            yield _Candidate(round_calibrated(linear.weight, grid, statistics), 0, 1)
            return
        for hot in sorted({min(hot, linear.weight.shape[1] // 4) for hot in _HOT_COUNTS}):
            matrix, error = quantize_static(linear.weight, statistics, hot)
            yield _Candidate(matrix, hot, error)

    return _calibrated(job, candidates, -1, job.settings.max_hot_share, lambda w: w.weight.shape[1])


def _calibrated(
    job: Job,
    candidates: Callable[[Linear, InputStatistics], Iterator[_Candidate]],
    probed: int,
    share: float,
    full_cost: Callable[[Linear], float],
) -> Scheme:
    """Build a ladder of candidates for each matrix, and climb where that helps most.

    The harm of rung ``probed`` is measured. That of the others follows from their output errors.
    The budget is ``share`` of what widening everything would cost.
    """
    assert job.calibration is not None
    context, budget = job.settings.context, 0.0
    ladders: dict[str, list[tuple[float, float]]] = {}
    for linear, statistics in calibrate(job.model, job.calibration.windows, context, job.scratch):
        ladder = ladders[linear.name] = []
        for candidate in candidates(linear, statistics):
            job.scratch.put_matrix(f"{linear.name}.{len(ladder)}", candidate.matrix)
            ladder.append((candidate.cost, max(candidate.error, 1e-30)))
        budget += share * full_cost(linear) if len(ladder) > 1 else 0

    def scheme(rungs: dict[str, int]) -> Scheme:
        uncalibrated = _w8(job)  # An embedding of its own is looked up, and never multiplied.
        return lambda linear: (
            job.scratch.get_matrix(f"{linear.name}.{rungs[linear.name]}")
            if linear.name in rungs
            else uncalibrated(linear)
        )

    tried = {name: probed % len(ladder) for name, ladder in ladders.items()}
    harm = measure_harm(job.model, scheme(tried), job.calibration.probe, context)
    rungs = {
        name: [Rung(cost, harm[name] * error / ladder[tried[name]][1]) for cost, error in ladder]
        for name, ladder in ladders.items()
    }
    return scheme(allocate(rungs, budget=budget, target_kl=job.settings.target_kl))


SCHEMES: dict[str, Callable[[Job], Scheme]] = {
    "f32": _float,
    "w8": _w8,
    "w4": _w4,
    "w8a8": _w8a8,
    "w8a16": _w8a16,
    "w4a16": partial(_w4, for_npu=True),
}
