"""``Ops`` in NumPy. It is the float reference, and calibration listens to it.

Values are ``[windows, tokens, channels]``, and heads ``[windows, heads, tokens, head_dim]``.
It keeps no state, so every window starts at position 0.
"""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial

import numpy as np

from edgekit.bundle.text import Rope
from edgekit.common.arrays import Array
from edgekit.llm.decoders.arrays import rope_tables, turned
from edgekit_converters.models.float_decoder import FloatDecoder
from edgekit_converters.models.reference.experts import Choice, choose
from edgekit_converters.models.reference.recurrence import recur
from edgekit_zoo.blocks.attention import Attention
from edgekit_zoo.blocks.convolution import Convolution
from edgekit_zoo.blocks.experts import Router
from edgekit_zoo.blocks.linear import Linear
from edgekit_zoo.blocks.norms import GroupedNorm, LayerNorm, RmsNorm
from edgekit_zoo.blocks.ops import Activation
from edgekit_zoo.blocks.vocabulary import RotatedGain
from edgekit_zoo.language_model import LanguageModel

#: Multiplies inputs ``[rows, inputs]`` by some rows of a linear's weight, without its bias.
Product = Callable[[Linear, Array, slice | Array], Array]
ALL_ROWS = slice(None)

_QUERIES_AT_ONCE = 128
#: NumPy has no error function. Between these points, straight lines are within 1e-7 of it.
_ERF_POINTS = np.linspace(-4, 4, 1 << 14)
_erf = partial(np.interp, xp=_ERF_POINTS, fp=list(map(math.erf, _ERF_POINTS)))
_TOKENS_AT_ONCE = 16_384


def exact(linear: Linear, inputs: Array, rows: slice | Array = ALL_ROWS) -> Array:
    return np.asarray(inputs @ linear.weight[rows].T)


def expert_rows(linear: Linear, expert: int) -> Array:
    return np.asarray(np.r_[tuple(linear.rows_of(expert))])


def attention_weights(queries: Array, keys: Array, attention: Attention, first: int) -> Array:
    """Returns the softmax, not yet divided by its sum, for scaled queries from slot ``first``."""
    scores = queries @ keys.swapaxes(-1, -2)
    if cap := attention.softcap:
        scores = cap * np.tanh(scores / cap)
    if attention.causal:
        count, slots = scores.shape[-2:]
        distance = np.arange(first, first + count)[:, None] - np.arange(slots)
        seen = (distance >= 0) & (distance < (attention.window or slots))
        scores += np.where(seen, np.float32(0), np.float32(-np.inf))
    scores -= scores.max(axis=-1, keepdims=True)
    return np.asarray(np.exp(scores, out=scores))


class NumpyOps:
    add = staticmethod(operator.add)
    multiply = scale = staticmethod(operator.mul)
    recur = staticmethod(recur)

    def __init__(
        self, spec: LanguageModel | None = None, context: int = 1, product: Product = exact
    ) -> None:
        """Only rotary positions need ``spec`` and ``context``."""
        self._ropes, self._product = spec.ropes if spec else [], product
        self._tables = [rope_tables(rope, context) for rope in self._ropes]
        #: Whoever runs several windows in turns gives each its own.
        self.shared: dict[str, Array] = {}

    def look_up(self, ids: Array, table: Linear) -> Array:
        return np.asarray(table.weight[ids])

    def linear(self, x: Array, linear: Linear) -> Array:
        outputs = self._product(linear, x.reshape(-1, x.shape[-1]), ALL_ROWS)
        if linear.bias is not None:
            outputs += linear.bias
        return outputs.reshape(*x.shape[:-1], -1)

    def project(self, x: Array, linear: Linear) -> list[Array]:
        outputs = self.linear(x, linear)
        return [outputs[..., piece] for piece in linear.pieces]

    def rms_norm(self, x: Array, norm: RmsNorm) -> Array:
        mean_square = np.einsum("...i,...i", x, x)[..., None] / x.shape[-1]
        return np.asarray(x / np.sqrt(mean_square + norm.epsilon) * norm.gain)

    def layer_norm(self, x: Array, norm: LayerNorm) -> Array:
        return np.asarray(self.rms_norm(x - x.mean(axis=-1, keepdims=True), norm) + norm.bias)

    def activate(self, x: Array, activation: Activation) -> Array:
        if activation == "tanh":
            return np.asarray(np.tanh(x))
        if activation == "gelu":
            return np.asarray(x * (1 + _erf(x * 0.5**0.5)) / 2, np.float32)
        if activation == "relu2":
            return np.asarray(np.square(np.maximum(x, 0)))
        # Both of the others are x * (1 + tanh(u)) / 2, which cannot overflow.
        u = x * 0.5 if activation == "silu" else x * (0.7978845608 + 0.0356774081 * x * x)
        np.tanh(u, out=u)
        u += 1
        u *= x
        u *= 0.5
        return np.asarray(u)

    def mix(self, x: Array, matrix: Array, width: int) -> Array:
        return np.asarray((x.reshape(-1, len(matrix)) @ matrix).reshape(x.shape))

    def apply_gain(self, x: Array, gain: RotatedGain) -> Array:
        return gain(x)

    def split_heads(self, x: Array, heads: int, head_dim: int) -> Array:
        return x.reshape(len(x), -1, heads, head_dim).swapaxes(1, 2)

    def rotate(self, heads: Array, rope: Rope, direction: int = 1) -> Array:
        cos, sin = (table[: heads.shape[2]] for table in self._tables[self._ropes.index(rope)])
        return turned(heads, cos, direction * sin)

    def attend(self, queries: Array, keys: Array, values: Array, attention: Attention) -> Array:
        windows, kv_heads, tokens, head_dim = keys.shape
        queries = (queries * attention.scale).reshape(windows, kv_heads, -1, tokens, head_dim)
        mixed = np.empty_like(queries)
        for start in range(0, tokens, _QUERIES_AT_ONCE):
            rows = np.s_[..., start : start + _QUERIES_AT_ONCE, :]
            seen = np.s_[:, :, None, : start + _QUERIES_AT_ONCE if attention.causal else tokens]
            weights = attention_weights(queries[rows], keys[seen], attention, start)
            mixed[rows] = weights @ values[seen] / weights.sum(axis=-1, keepdims=True)
        return np.asarray(mixed.transpose(0, 3, 1, 2, 4).reshape(windows, tokens, -1))

    def convolve(self, x: Array, convolution: Convolution) -> Array:
        padded = np.pad(x, [(0, 0), (convolution.length - 1, 0), (0, 0)])
        terms = (padded[:, n : n + x.shape[1]] * tap for n, tap in enumerate(convolution.taps))
        return np.asarray(sum(terms, start=0 if convolution.bias is None else convolution.bias))

    def grouped_norm(self, x: Array, norm: GroupedNorm) -> Array:
        runs = self.rms_norm(x.reshape(-1, norm.size), norm.of_one_run)
        return np.asarray(runs.reshape(x.shape) * norm.gain)

    def dispatch(self, x: Array, router: Router) -> tuple[Array, Choice]:
        return x.repeat(router.chosen, axis=1), choose(x, router)

    def project_chosen(self, x: Array, linear: Linear, choice: Choice) -> list[Array]:
        inputs = x.reshape(-1, linear.inputs)
        outputs = np.empty((len(inputs), len(linear.weight) // linear.experts), np.float32)
        for expert, copies in choice.copies_by_expert().items():
            outputs[copies] = self._product(linear, inputs[copies], expert_rows(linear, expert))
        return np.split(outputs.reshape(*x.shape[:2], -1), len(linear.widths), axis=-1)

    def combine(self, x: Array, choice: Choice) -> Array:
        by_token = x.reshape(*choice.shares.shape, -1)
        return np.asarray(np.einsum("wtc,wtci->wti", choice.shares, by_token))

    def add_positions(self, x: Array, table: Array) -> Array:
        return np.asarray(x + table[: x.shape[1]])

    def select_rows(self, x: Array) -> Array:
        return x

    def crop(self, tile: Array, side: int) -> Array:
        return tile[..., :side, :side]

    def regroup(self, x: Array, shape: Sequence[int], order: Sequence[int], rows: int) -> Array:
        return x.reshape(shape).transpose(order).reshape(1, rows, -1)


def final_states(model: FloatDecoder, windows: Sequence[Array], ops: NumpyOps) -> Iterator[Array]:
    """Yields what each window gives the head, with one layer's weights in memory at a time."""
    group = max(1, _TOKENS_AT_ONCE // max(map(len, windows)))
    for start in range(0, len(windows), group):
        states = [window[None] for window in windows[start : start + group]]
        shared: list[dict[str, Array]] = [{} for _ in states]
        for block in model.body("Running the float model"):
            for number, hidden in enumerate(states):
                ops.shared = shared[number]
                states[number] = block(ops, hidden)
        yield from states


def logits_from(model: FloatDecoder, states: Iterable[Array]) -> Iterator[Array]:
    ops, head = NumpyOps(model.spec, 1), cache(model.head)
    return (head()(ops, hidden)[0] for hidden in states)


def float_logits(model: FloatDecoder, windows: Sequence[Array], context: int) -> Iterator[Array]:
    """Returns each window's logits ``[tokens, vocab]``."""
    return logits_from(model, final_states(model, windows, NumpyOps(model.spec, context)))
