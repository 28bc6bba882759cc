"""int8 weights with one scale for each output channel."""

import numpy as np

from edgekit.common.arrays import Array
from edgekit_converters.quantizers.compensation import round_compensated
from edgekit_converters.quantizers.formats import BlockMatrix

EIGHT_BITS = 127
#: An x86 CPU without VNNI adds two products with uint8 in 16 bits. With this limit, they fit.
SEVEN_BITS = 64

_SMALLEST_SCALE = 1e-20


def round_rows(
    weight: Array,
    limit: int,
    least_scales: Array | float = 0,
    gram: Array | None = None,
    rows_seen: int = 0,
) -> tuple[Array, Array]:
    """Codes and scales. With the inputs' Gram matrix, later columns make up for earlier errors."""
    scales = np.maximum(np.abs(weight).max(axis=1) / limit, least_scales)
    scales = np.maximum(scales, _SMALLEST_SCALE).astype(np.float32)
    if gram is None:
        return np.rint(weight / scales[:, None]).astype(np.int8), scales
    one_group = np.zeros(weight.shape[1], int)
    limits = -limit, limit
    return round_compensated(weight, scales[:, None], one_group, limits, gram, rows_seen), scales


def row_matrix(weight: Array) -> BlockMatrix:
    codes, scales = round_rows(weight, EIGHT_BITS)
    return BlockMatrix(codes[:, None], scales[:, None], 8, weight.shape[1], per_row=True)
