"""An integer graph as XNNPACK takes it, which LiteRT and ExecuTorch both run on."""

from collections.abc import Mapping

from edgekit_converters.quantizers.ranges import ActivationGrid
from edgekit_converters.schemes import placement
from edgekit_converters.schemes.qdq import QdqWriter

_OF_SHARES = ActivationGrid(1 / 256, 0, "uint8")


class XnnpackWriter(QdqWriter):
    place = staticmethod(placement.on_cpu)
    fixed_grids: Mapping[str, ActivationGrid] = {
        "Softmax": _OF_SHARES,
        "Sigmoid": _OF_SHARES,
        "Tanh": ActivationGrid(1 / 128, 128, "uint8"),
    }
