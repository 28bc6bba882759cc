"""The operations that blocks are written in. Each framework implements them once.

They are coarse, so that an implementation can choose its runtime's fused operator. A value holds
one row of channels for each token, in whichever layout suits the implementation.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Protocol, TypeVar

from edgekit.bundle.text import Rope
from edgekit.common.arrays import Array

if TYPE_CHECKING:
    from edgekit_zoo.blocks.attention import Attention
    from edgekit_zoo.blocks.convolution import Convolution
    from edgekit_zoo.blocks.linear import Linear
    from edgekit_zoo.blocks.norms import GroupedNorm, LayerNorm, RmsNorm
    from edgekit_zoo.blocks.recurrence import Recurrence
    from edgekit_zoo.blocks.vocabulary import RotatedGain

T = TypeVar("T")
Activation = Literal["silu", "gelu", "gelu_tanh", "tanh", "relu2"]
#: What only some targets have, as messages name it.
Feature = Literal[
    "cap on attention's scores",
    "squared ReLU",
    "mixture of experts",
    "values that layers share",
    "KV caches of several shapes",
]


class Ops(Protocol[T]):
    """Lists what a transformer decoder needs."""

    def look_up(self, ids: T, table: "Linear") -> T:
        """Returns the table's row for each token id."""

    def linear(self, x: T, linear: "Linear") -> T:
        """Multiplies by the matrix, and adds its bias."""

    def project(self, x: T, linear: "Linear") -> list[T]:
        """Does what ``linear`` does, and cuts the result into the ``widths`` of the matrix."""

    def rms_norm(self, x: T, norm: "RmsNorm") -> T:
        """Normalises each row, or each head if ``x`` was split into heads."""

    def add(self, residual: T, update: T, /) -> T: ...

    def multiply(self, x: T, y: T, /) -> T: ...

    def scale(self, x: T, factor: float, /) -> T: ...

    def activate(self, x: T, activation: Activation) -> T: ...

    def mix(self, x: T, matrix: Array, width: int) -> T:
        """Cuts the ``width`` channels into runs, and multiplies each by a small square matrix."""

    def apply_gain(self, x: T, gain: "RotatedGain") -> T: ...

    def split_heads(self, x: T, heads: int, head_dim: int) -> T: ...

    def rotate(self, heads: T, rope: Rope) -> T:
        """Applies rotary positions. Channel ``i`` pairs with ``i + len(rope.frequencies)``."""

    def attend(self, queries: T, keys: T, values: T, attention: "Attention") -> T:
        """Adds the keys and values to the block's cache, attends to it, and joins the heads.

        A block that borrows its cache is given the keys and values that its lender has added.
        """

    def select_rows(self, x: T) -> T:
        """Keeps the tokens whose logits the caller asked for."""


class RecurrentOps(Ops[T], Protocol[T]):
    """Lists what a target adds if it declares that it keeps a recurrent state."""

    def convolve(self, x: T, convolution: "Convolution") -> T:
        """Convolves each channel over the latest tokens, and updates the block's state."""

    def recur(self, x: T, controls: T, recurrence: "Recurrence") -> T:
        """Takes the block's state through the tokens, and joins the heads' outputs.

        ``controls`` has a step for each head. For the delta rule, their strengths come first.
        """

    def grouped_norm(self, x: T, norm: "GroupedNorm") -> T: ...


class SharingOps(Ops[T], Protocol[T]):
    """Lists what a target adds if it has values that layers share."""

    #: What earlier blocks have left for later ones, by name.
    shared: dict[str, T]


class EncoderOps(Ops[T], Protocol[T]):
    """Lists what a target adds if it has a text encoder."""

    def layer_norm(self, x: T, norm: "LayerNorm") -> T: ...

    def add_positions(self, x: T, table: Array) -> T:
        """Adds the table's first row to the first token, and so on."""


class PictureOps(Ops[T], Protocol[T]):
    """Lists what a target adds if it has a picture encoder."""

    def layer_norm(self, x: T, norm: "LayerNorm") -> T: ...

    def crop(self, tile: T, side: int) -> T:
        """Keeps the top left square of ``[1, 3, height, width]``."""

    def regroup(self, x: T, shape: Sequence[int], order: Sequence[int], rows: int) -> T:
        """Reshapes, transposes to ``order``, and reshapes to ``[rows, -1]``."""
