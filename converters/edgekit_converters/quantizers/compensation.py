"""Error-compensated rounding, the method of GPTQ.

Columns are rounded one after another, and each first takes up what it can of the errors before
it. With the inputs' Gram matrix factored as ``U D U^T``, ``U`` unit upper triangular, the best
correction of column ``j`` is the sum of ``U[k, j]`` times the error of each earlier ``k``.
"""

from dataclasses import dataclass

import numpy as np

from edgekit.common.arrays import Array
from edgekit_converters.models.formats import safe_divisor

_COLUMNS_AT_ONCE = 64
_LARGEST_HALF = 65504


@dataclass(frozen=True)
class Compensation:
    """What rounding needs to know of a matrix's inputs. It serves any grid."""

    #: The columns in the order of their rounding.
    order: Array
    #: ``U`` transposed, in float16, which halves what waits on disk.
    feedback: Array
    #: ``D``: what a squared error costs in each column of that order, once it has been made up for.
    harm: Array
    #: The order keeps each block of so many columns together.
    block_size: int = 1

    @staticmethod
    def of(gram: Array, tokens: int, block_size: int = 1) -> "Compensation":
        # The loudest have the most help. A last block that is not whole stays last.
        energies, block_of = np.diag(gram), np.arange(len(gram)) // block_size
        of_block = np.bincount(block_of, energies)
        of_block[len(gram) // block_size :] = -np.inf
        order = np.lexsort((-energies, block_of, -of_block[block_of]))
        feedback, harm = _factors(gram, order, tokens)
        return Compensation(order, feedback.astype(np.float16), harm, block_size)


def round_compensated(
    weight: Array, scales: Array, scale_of: Array, limits: tuple[int, int], inputs: Compensation
) -> Array:
    """Returns int8 codes. Column ``j`` of ``weight`` uses the steps ``scales[:, scale_of[j]]``."""
    order, feedback = inputs.order, inputs.feedback.astype(np.float32)
    lowest, highest = map(np.float32, limits)
    columns = np.ascontiguousarray(weight.take(order, axis=1).T)
    steps = np.ascontiguousarray(scales.T)
    inverse_steps = 1 / safe_divisor(steps)
    errors, codes = np.zeros_like(columns), np.empty(columns.shape, np.int8)
    for start in range(0, len(columns), _COLUMNS_AT_ONCE):
        end = min(start + _COLUMNS_AT_ONCE, len(columns))
        wanted = columns[start:end] + feedback[start:end, :start] @ errors[:start]
        for j in range(start, end):
            group = scale_of[order[j]]
            # This runs for every column of a model, so it works in place.
            code = wanted[j - start]
            code += feedback[j, start:j] @ errors[start:j]
            code *= inverse_steps[group]
            np.minimum(np.maximum(np.rint(code, out=code), lowest, out=code), highest, out=code)
            codes[order[j]] = code
            code *= steps[group]
            np.subtract(columns[j], code, out=errors[j])
    return np.ascontiguousarray(codes.T)


def _factors(gram: Array, order: Array, tokens: int) -> tuple[Array, Array]:
    """Returns ``U`` transposed, and ``D``. They are Cholesky's for the reversed order, reversed."""
    damped = gram.take(order[::-1], axis=0).take(order[::-1], axis=1).astype(np.float64)
    energy = np.diag(damped).copy()
    # The fewer tokens a channel had, the less its correlations are to be believed. The median
    # sets the level, because a few massive channels would own the mean.
    doubt = 0.01 + len(energy) / tokens
    np.fill_diagonal(damped, energy * 1.001 + doubt * np.median(energy) + 1e-20)
    lower = np.linalg.cholesky(damped.T)  # The matrix is symmetric, and LAPACK reads by columns.
    del damped
    lower /= (pivots := np.diag(lower).copy())
    unit = lower.astype(np.float32).clip(-_LARGEST_HALF, _LARGEST_HALF)
    return np.ascontiguousarray(unit[::-1, ::-1].T), np.square(
        pivots[::-1] / pivots.max(), dtype="f4"
    )
