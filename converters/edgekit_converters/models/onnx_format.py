"""The versions and settings of every ONNX graph that edgekit writes."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from edgekit.bundle.manifest import Port
from edgekit_converters.models import nodes
from edgekit_zoo.vision.open_sizes import marked

CONTRIB = "com.microsoft"
# Pinned, so that a bundle loads in the older runtimes that boards ship with.
IR_VERSION = 10
OPSETS = {"": 21, CONTRIB: 1}
MIN_RUNTIME_VERSION = "1.23"
#: The settings of a part whose integer sums are exact on every CPU.
CANNOT_SATURATE = {"saturation": "impossible"}
INLINE_BYTES = 1024


def ports(values: Sequence[ir.Value], role: str, *, fixed: bool = True) -> list[Port]:
    found = []
    for index, value in enumerate(values):
        opened = marked(value) if role == "input" else {}
        sizes = (
            opened[n].name if n in opened else size for n, size in enumerate(nodes.shape_of(value))
        )
        port = Port(
            name=str(value.name),
            role=role,
            index=index,
            dtype=np.dtype(value.dtype.numpy() if value.dtype else None).name,
            shape=[size if fixed else "any" for size in sizes],
            limits={size.name: (size.least, size.most) for size in opened.values()},
        )
        found.append(port)
    return found
