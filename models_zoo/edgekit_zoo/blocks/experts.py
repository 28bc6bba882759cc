"""A mixture of experts: several gated MLPs, of which each token chooses a few."""

from collections.abc import Iterator, Set
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from edgekit.common.arrays import Array
from edgekit_zoo.blocks.block import Block, Read, Shape, weights
from edgekit_zoo.blocks.ops import Feature
from edgekit_zoo.blocks.residual import GatedMlp

#: How the chosen experts' logits become their shares, in the order of the CPU engine's numbers.
Sharing = Literal["softmax", "sigmoid", "normalised sigmoid"]
#: Is added to the sum that normalises sigmoids.
SUM_EPSILON = 1e-6


@dataclass(frozen=True)
class Router(Block):
    """A token chooses the experts with the highest scores: its logits, or else their sigmoids.

    It is never quantized, as a small error here changes a token's experts.
    """

    module: str
    inputs: int
    experts: int
    chosen: int
    sharing: Sharing
    #: Multiplies every share.
    factor: float = 1.0
    #: The tensor that is added to the scores. It counts for the choice, and not for the shares.
    bias_tensor: str | None = None
    weight: Array = weights()  # [experts, inputs]
    bias: Array = weights()

    def tensors(self) -> Iterator[tuple[str, Shape]]:
        yield f"{self.module}.weight", (self.experts, self.inputs)
        if self.bias_tensor:
            yield self.bias_tensor, (self.experts,)

    def loaded(self, read: Read) -> "Router":
        bias = read(self.bias_tensor) if self.bias_tensor else np.zeros(self.experts, np.float32)
        return replace(self, weight=read(f"{self.module}.weight"), bias=bias)


@dataclass(frozen=True)
class Experts(GatedMlp):
    """A gated MLP whose reader and writer each hold the rows of all experts.

    A target that has experts adds three operations. ``dispatch`` copies each token for each expert
    that it chose, ``project_chosen`` multiplies each copy by its expert's rows, and ``combine``
    adds up each token's copies by their experts' shares.
    """

    router: Router = field(kw_only=True)

    def __call__(self, ops: Any, x: Any) -> Any:
        copies, choice = ops.dispatch(x, self.router)
        inner = self._gated(ops, *ops.project_chosen(copies, self.reader, choice))
        [outputs] = ops.project_chosen(inner, self.writer, choice)
        return ops.combine(outputs, choice)

    @property
    def needs(self) -> Set[Feature]:
        return {"mixture of experts", *super().needs}
