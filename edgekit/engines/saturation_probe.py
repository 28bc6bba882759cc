"""A one-operator ONNX model that shows whether this CPU's integer product saturates.

On x86 without VNNI, pairs of uint8 x int8 products are added in 16 bits. ONNX Runtime has an
exact mode, but once asked for, it also takes that mode on CPUs with VNNI, at half the speed.
"""

import numpy as np

from edgekit.common.arrays import Array
from edgekit.engines.probe_model import one_operator

_DEPTH = 64

INPUTS: dict[str, Array] = {
    "a": np.full((2, _DEPTH), 255, np.uint8),
    "b": np.full((_DEPTH, 16), 127, np.int8),
}
EXACT_SUM = 255 * 127 * _DEPTH
MODEL = one_operator("MatMulInteger", [("a", "uint8"), ("b", "int8")], [("y", "int32")])
