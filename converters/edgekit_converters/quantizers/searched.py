"""Error-compensated rounding that tries several scales for each block, and keeps each row's best.

Compensation changes a weight before it is rounded, so a scale that suited the weights as they were
suits them no longer. Here every candidate goes through the compensation itself. Some scale always
happens to fit a block's few weights well, which takes a twentieth off the squared error.
"""

import numpy as np

from edgekit.common.arrays import Array
from edgekit_converters.models.formats import BlockMatrix, in_blocks, safe_divisor
from edgekit_converters.quantizers.compensation import Compensation

#: Where a block's largest weight may land, in steps beyond the lowest code, for 4 bits.
_OVERSHOOTS = np.linspace(-0.3, 1.2, 8, dtype=np.float32)
# These keep the candidates of a block in the CPU's cache.
_ROWS_AT_ONCE, _COLUMNS_AT_ONCE = 1024, 16
_BFLOAT16 = np.uint32(0xFFFF0000)


def round_searched(weight: Array, bits: Array, inputs: Compensation) -> BlockMatrix:
    """``bits`` has each row's width. ``inputs`` must keep the columns of each block together."""
    order, size, feedback = inputs.order, inputs.block_size, inputs.feedback.astype(np.float32)
    wanted = np.ascontiguousarray(weight.take(order, axis=1).T)
    errors, codes = np.empty_like(wanted), np.empty(wanted.shape, np.int8)
    scales = np.empty((-(-len(order) // size), len(weight)), np.float32)
    for start in range(0, len(order), size):
        block = slice(start, start + size)
        corrected = wanted[block] + feedback[block, :start] @ errors[:start]
        within, harm = feedback[block, block], inputs.harm[block]
        for first in range(0, len(weight), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            best = _best_of(wanted[block, rows], corrected[:, rows], bits[rows], within, harm)
            codes[order[block], rows], scales[order[start] // size, rows] = best
            errors[block, rows] = wanted[block, rows] - best[0] * best[1]
    rounded = in_blocks(np.ascontiguousarray(codes.T), size)
    return BlockMatrix(rounded, np.ascontiguousarray(scales.T), int(bits.max()), len(order))


def _best_of(
    weights: Array, corrected: Array, bits: Array, feedback: Array, harm: Array
) -> tuple[Array, Array]:
    """Returns codes ``[columns, rows]`` and scales. ``corrected`` makes up for earlier blocks."""
    rows = np.arange(len(bits))
    highest = (2.0 ** (bits - 1) - 1).astype(np.float32)
    lowest = np.where(bits == 8, -highest, -highest - 1)
    # A signed scale turns the grid's longer side to the largest weight.
    largest = corrected[np.abs(corrected).argmax(axis=0), rows]
    reaches = lowest - _OVERSHOOTS[:, None] * np.sqrt(np.sqrt(lowest / -8))
    scales = ((largest / reaches).view(np.uint32) + 0x8000 & _BFLOAT16).view(np.float32)
    # From here on all is in steps, and the candidates lie side by side like further rows.
    inverses = 1 / safe_divisor(scales)
    low, high = (np.tile(limit, len(scales)) for limit in (lowest, highest))
    targets, errors = ((x[:, None] * inverses).reshape(len(x), -1) for x in (corrected, weights))
    codes = np.empty_like(targets)
    for start in range(0, len(targets), _COLUMNS_AT_ONCE):
        some = slice(start, start + _COLUMNS_AT_ONCE)
        targets[some] += feedback[some, :start] @ errors[:start]
        for j in range(*some.indices(len(targets))):
            # This runs for every column of a model, so it works in place.
            targets[j] += feedback[j, start:j] @ errors[start:j]
            code = np.rint(targets[j], out=codes[j])
            np.minimum(np.maximum(code, low, out=code), high, out=code)
            errors[j] -= code
    targets -= codes
    losses = (harm @ np.square(targets, out=targets)).reshape(scales.shape) * np.square(scales)
    best = losses.argmin(axis=0)
    return codes[:, best * len(rows) + rows], scales[best, rows]
