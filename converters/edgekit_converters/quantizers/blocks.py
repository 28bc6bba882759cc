"""Block-wise weights, for ``w8`` and ``w4``."""

import numpy as np

from edgekit._arrays import Array
from edgekit_converters.quantizers.compensation import round_compensated
from edgekit_converters.quantizers.formats import BlockMatrix, Grid, in_blocks, safe_divisor
from edgekit_converters.quantizers.statistics import InputStatistics

_ROWS_AT_ONCE = 1024  # Keeps temporary arrays small beside a large vocabulary.
# Where a block's largest weight may land, as a share of the grid's long side.
_REACHES = np.linspace(0.95, 1.25, 7, dtype=np.float32)


def round_to_nearest(weight: Array, grid: Grid) -> BlockMatrix:
    grid = grid.fitted(weight.shape[1])
    blocks = in_blocks(weight, grid.block_size)
    codes, scales = np.empty(blocks.shape, np.int8), np.empty(blocks.shape[:2], np.float32)
    for start in range(0, len(blocks), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        scales[rows] = _scales(blocks[rows], grid)
        codes[rows] = _codes(blocks[rows], scales[rows], grid)
    return BlockMatrix(codes, scales, grid.bits, weight.shape[1], grid.per_row)


def round_calibrated(weight: Array, grid: Grid, statistics: InputStatistics) -> BlockMatrix:
    grid = grid.fitted(weight.shape[1])
    scales = round_to_nearest(weight, grid).scales
    block_of = np.arange(weight.shape[1]) // grid.block_size
    codes = round_compensated(
        weight, scales, block_of, grid.limits, statistics.gram, statistics.tokens
    )
    return BlockMatrix(
        in_blocks(codes, grid.block_size), scales, grid.bits, weight.shape[1], grid.per_row
    )


def _codes(blocks: Array, scales: Array, grid: Grid) -> Array:
    return np.asarray(np.rint(blocks / safe_divisor(scales)[..., None]).clip(*grid.limits))


def _storable(scales: Array) -> Array:
    """Rounded away from zero to bfloat16, which has float32's range in half the bytes."""
    low_bits = np.uint32(0xFFFF)
    return np.asarray(((scales.view(np.uint32) + low_bits) & ~low_bits).view(np.float32))


def _scales(blocks: Array, grid: Grid) -> Array:
    lowest, highest = grid.limits
    largest_at = np.abs(blocks).argmax(axis=2, keepdims=True)
    largest = np.take_along_axis(blocks, largest_at, axis=2)[..., 0]
    if grid.per_row:
        largest = np.broadcast_to(np.abs(largest).max(axis=1, keepdims=True), largest.shape)
    if not grid.signed_scales:
        largest = -np.abs(largest)
    if grid.bits == 8:
        return _storable(np.abs(largest) / highest)
    # A narrow grid has one more code below zero, and a signed scale turns that side to the
    # largest weight. Clipping that weight a little often pays for finer steps.
    tried = np.stack([_storable(largest / (lowest * reach)) for reach in _REACHES])
    errors = []
    for scales in tried:
        error = _codes(blocks, scales, grid) * scales[..., None] - blocks
        errors.append(np.einsum("...i,...i", error, error))
    return np.asarray(np.take_along_axis(tried, np.argmin(errors, axis=0)[None], axis=0)[0])
