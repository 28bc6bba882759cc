"""The quantizations: how each one decides the storage of every matrix."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from edgekit.blocks import Linear
from edgekit_converters.calibration.corpus import Calibration
from edgekit_converters.calibration.decoder_statistics import calibrate
from edgekit_converters.calibration.scratch import Scratch
from edgekit_converters.calibration.sensitivity import MatrixScheme, measure_harm
from edgekit_converters.models.float_decoder import FloatDecoder
from edgekit_converters.pipeline.cache import Cache
from edgekit_converters.quantizers.blocks import round_calibrated, round_to_nearest
from edgekit_converters.quantizers.formats import PORTABLE_4_BITS, FloatMatrix, Matrix, WeightGrid
from edgekit_converters.quantizers.offload import quantize_static
from edgekit_converters.quantizers.statistics import InputStatistics
from edgekit_converters.recipe import DecoderSettings
from edgekit_converters.schemes.allocation import Rung, allocate
from edgekit_zoo.checkpoints.checkpoint import Checkpoint

_HOT_COUNTS = (0, 32, 128, 256)
_WIDE = WeightGrid(8, 128)
_ROWS = WeightGrid(8, 128, per_row=True)

#: The grids that a matrix may have, narrowest first.
Ladder = Callable[[Linear], Sequence[WeightGrid]]


@dataclass(frozen=True)
class DecoderConversion:
    checkpoint: Checkpoint
    model: FloatDecoder
    settings: DecoderSettings
    calibration: Calibration | None
    scratch: Scratch
    cache: Cache


DecoderScheme = Callable[[DecoderConversion], MatrixScheme]


@dataclass(frozen=True)
class _Candidate:
    matrix: Matrix
    cost: float
    #: Expected squared error of the matrix's own output.
    error: float


@dataclass(frozen=True)
class _Choices:
    #: Identifies these choices in the cache.
    key: object
    candidates: Callable[[Linear, InputStatistics], Iterator[_Candidate]]
    #: The harm of this rung is measured. That of the others follows from their output errors.
    probed: int
    #: The cost of widening a whole matrix.
    full_cost: Callable[[Linear], float]
    #: Stores an untied embedding, which is looked up and never multiplied.
    uncalibrated: MatrixScheme


def _float(job: DecoderConversion) -> MatrixScheme:
    return lambda linear: FloatMatrix(linear.weight)


def _half(linear: Linear) -> Matrix:
    return FloatMatrix(linear.weight.astype(np.float16))


def _w8(job: DecoderConversion) -> MatrixScheme:
    return lambda linear: round_to_nearest(linear.weight, WeightGrid(8, job.settings.block_size))


def rounded(grid: WeightGrid, job: DecoderConversion) -> MatrixScheme:
    """Rounds to the nearest value, for a format that has no padding.

    A matrix that the grid does not divide is float16.
    """

    def scheme(linear: Linear) -> Matrix:
        fits = grid.divides(linear.inputs)
        return round_to_nearest(linear.weight, grid) if fits else _half(linear)

    return scheme


def _w8a16(job: DecoderConversion) -> MatrixScheme:
    blockwise = _w8(job)
    return lambda linear: (
        round_to_nearest(linear.weight, _ROWS) if _in_a_layer(linear) else blockwise(linear)
    )


def _in_a_layer(linear: Linear) -> bool:
    return linear.name.startswith("layers.")


def _w4(job: DecoderConversion, *, for_npu: bool = False) -> MatrixScheme:
    def ladder(linear: Linear) -> list[WeightGrid]:
        on_npu = for_npu and _in_a_layer(linear)
        narrow = WeightGrid(4, job.settings.block_size, signed_scales=not on_npu)
        return [narrow, _ROWS if on_npu else _WIDE]

    return _climbed(job, ladder, ("w4", for_npu, job.settings.block_size), _w8(job))


def laddered(grids: Sequence[WeightGrid], job: DecoderConversion) -> MatrixScheme:
    """Rounds each matrix, with calibration, to whichever of a format's grids it needs."""

    def ladder(linear: Linear) -> list[WeightGrid]:
        return [grid for grid in grids if grid.divides(linear.weight.shape[1])]

    return _climbed(job, ladder, tuple(grids), rounded(grids[-1], job))


def _climbed(
    job: DecoderConversion, ladder: Ladder, key: object, uncalibrated: MatrixScheme
) -> MatrixScheme:
    def candidates(linear: Linear, statistics: InputStatistics) -> Iterator[_Candidate]:
        if not (grids := ladder(linear)):
            yield _Candidate(_half(linear), 0, 1)
        for grid in grids:
            matrix = round_calibrated(linear.weight, grid, statistics.gram, statistics.tokens)
            error = statistics.output_error(matrix.weight - linear.weight)
            yield _Candidate(matrix, linear.weight.size * (grid.bits - grids[0].bits) / 4, error)

    choices = _Choices(key, candidates, 0, lambda linear: linear.weight.size, uncalibrated)
    return _calibrated(job, choices, job.settings.max_wide_share)


def _w8a8(job: DecoderConversion) -> MatrixScheme:
    def candidates(linear: Linear, statistics: InputStatistics) -> Iterator[_Candidate]:
        # The head sees one token per chunk, and may serve as the embedding.
        if not _in_a_layer(linear):
            grid = WeightGrid(8, job.settings.block_size)
            blocks = round_calibrated(linear.weight, grid, statistics.gram, statistics.tokens)
            yield _Candidate(blocks, 0, 1)
            return
        for hot in sorted({min(hot, linear.weight.shape[1] // 4) for hot in _HOT_COUNTS}):
            matrix, error = quantize_static(linear.weight, statistics, hot)
            yield _Candidate(matrix, hot, error)

    key = "w8a8", job.settings.block_size
    choices = _Choices(key, candidates, -1, lambda linear: linear.weight.shape[1], _w8(job))
    return _calibrated(job, choices, job.settings.max_hot_share)


def _calibrated(job: DecoderConversion, choices: _Choices, share: float) -> MatrixScheme:
    """Builds a ladder of candidates for each matrix, and climbs where that helps most.

    The budget is ``share`` of what widening everything would cost.
    """
    settings, texts, source = job.settings, job.calibration, job.checkpoint.source
    assert texts is not None
    kept = Scratch(job.scratch.folder / "ladders")
    record = kept.folder / "ladders.json"

    def scheme(rungs: dict[str, int]) -> MatrixScheme:
        return lambda linear: (
            kept.get_matrix(f"{linear.name}.{rungs[linear.name]}")
            if linear.name in rungs
            else choices.uncalibrated(linear)
        )

    def measure() -> None:
        ladders: dict[str, list[tuple[float, float]]] = {}
        full_cost = 0.0
        seen = calibrate(job.model, texts.windows, settings.context, job.scratch)
        for linear, statistics in seen:
            ladder = ladders[linear.name] = []
            for candidate in islice(choices.candidates(linear, statistics), None if share else 1):
                kept.put_matrix(f"{linear.name}.{len(ladder)}", candidate.matrix)
                ladder.append((candidate.cost, max(candidate.error, 1e-30)))
            full_cost += choices.full_cost(linear) if len(ladder) > 1 else 0
        tried = {name: choices.probed % len(ladder) for name, ladder in ladders.items()}
        harm = dict.fromkeys(ladders, 0.0)
        if full_cost:
            harm = measure_harm(job.model, scheme(tried), texts.probe, settings.context)
        rungs = {
            name: [(cost, harm[name] * error / ladder[tried[name]][1]) for cost, error in ladder]
            for name, ladder in ladders.items()
        }
        record.write_text(json.dumps([full_cost, rungs]), encoding="utf-8")

    ids = [window.tolist() for window in (*texts.windows, texts.probe)]
    key = source.sha256, job.model.passes, choices.key, bool(share), ids, settings.context
    job.cache.fill(kept.folder, f"{settings.quant} weights of {source.name}", key, measure)
    full_cost, measured = json.loads(record.read_bytes())
    rungs = {name: [Rung(*rung) for rung in ladder] for name, ladder in measured.items()}
    return scheme(allocate(rungs, budget=share * full_cost, target_kl=settings.target_kl))


SCHEMES: dict[str, DecoderScheme] = {
    "f32": _float,
    "f16": lambda job: _half,
    "w8": _w8,
    "w4": _w4,
    "w8a8": _w8a8,
    "w8a16": _w8a16,
    "w4a16": partial(_w4, for_npu=True),
}
_WHOLE_ROWS = WeightGrid(8, 32, per_row=True, half_scales=True)
#: Grids that LiteRT, ExecuTorch, Core ML and the GPUs all have, so that they share this work.
#: In ``w8a8``, each token's activations get a scale at run time.
PORTABLE_SCHEMES: dict[str, DecoderScheme] = {
    "w8": partial(rounded, _WHOLE_ROWS),
    "w8a8": partial(laddered, [_WHOLE_ROWS]),
    "w4": partial(laddered, [PORTABLE_4_BITS, _WHOLE_ROWS]),
}
