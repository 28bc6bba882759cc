"""``Ops`` that compute in NumPy, and can then pass a gradient back through what they computed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgekit.bundle.text import Rope
from edgekit.common.arrays import Array
from edgekit_converters.models.reference.experts import Choice, shares_backward
from edgekit_converters.models.reference.ops import (
    ALL_ROWS,
    NumpyOps,
    attention_weights,
    expert_rows,
)
from edgekit_converters.models.reference.recurrence import recur_backward
from edgekit_zoo.blocks import (
    Activation,
    Attention,
    Convolution,
    GroupedNorm,
    Linear,
    Recurrence,
    RmsNorm,
    RotatedGain,
    Router,
)
from edgekit_zoo.blocks.linear import side_by_side

#: Is told of each matrix on the way back: its inputs, which are ids for a look-up, its outputs,
#: their gradient, and the rows of the matrix that gave them.
Listener = Callable[[Linear, Array, Array, Array, slice | Array], None]
_Backward = Callable[[Array], Sequence[Array]]

_SLOPE_STEP = np.float32(0.01)


@dataclass(eq=False)
class Traced:
    value: Array


class GradientOps:
    def __init__(self, forward: NumpyOps, listener: Listener) -> None:
        self._forward, self._listener = forward, listener
        self._tape: list[tuple[Traced, Sequence[Traced], _Backward]] = []
        #: Blocks may come one at a time and the last first, if ``forward`` has run them all.
        self._given = {name: Traced(value) for name, value in forward.shared.items()}
        self.shared = dict(self._given)
        self._of_given: dict[Traced, Array] = {}

    def gradient(self, of_output: Array, start: Traced) -> Array:
        """Goes back from the latest result to ``start``, and forgets all that was computed."""
        gradients = {self._tape[-1][0]: of_output} | self._of_given
        for name, given in self._given.items():
            if self.shared[name] is not given and given in gradients:  # This block has made it.
                gradients[self.shared[name]] = gradients.pop(given)
        while self._tape:
            output, inputs, backward = self._tape.pop()
            for x, share in zip(inputs, backward(gradients.pop(output)), strict=True):
                gradients[x] = gradients[x] + share if x in gradients else share
        self._of_given = {x: gradients[x] for x in self._given.values() if x in gradients}
        return gradients.get(start, np.empty(0))  # Token ids have none.

    def _traced(self, value: Array, inputs: Sequence[Traced], backward: _Backward) -> Traced:
        self._tape.append((output := Traced(value), inputs, backward))
        return output

    def look_up(self, ids: Traced, table: Linear) -> Traced:
        def backward(gradient: Array) -> list[Array]:
            self._listener(table, ids.value, rows, gradient, ALL_ROWS)
            return []

        rows = self._forward.look_up(ids.value, table)
        return self._traced(rows, [], backward)

    def linear(self, x: Traced, linear: Linear) -> Traced:
        def backward(gradient: Array) -> list[Array]:
            self._listener(linear, x.value, outputs, gradient, ALL_ROWS)
            return [
                (gradient.reshape(-1, len(linear.weight)) @ linear.weight).reshape(x.value.shape)
            ]

        outputs = self._forward.linear(x.value, linear)
        return self._traced(outputs, [x], backward)

    def project(self, x: Traced, linear: Linear) -> list[Traced]:
        whole = self.linear(x, linear)
        return [self._cut(whole, piece) for piece in linear.pieces]

    def _cut(self, whole: Traced, piece: slice) -> Traced:
        padding = (0, 0), (0, 0), (piece.start, whole.value.shape[-1] - piece.stop)
        return self._traced(whole.value[..., piece], [whole], lambda g: [np.pad(g, padding)])

    def rms_norm(self, x: Traced, norm: RmsNorm) -> Traced:
        def backward(gradient: Array) -> list[Array]:
            mean_square = np.square(x.value).mean(axis=-1, keepdims=True) + norm.epsilon
            of_unit = gradient * norm.gain
            along = (of_unit * x.value).mean(axis=-1, keepdims=True) / mean_square
            return [(of_unit - along * x.value) / np.sqrt(mean_square)]

        return self._traced(self._forward.rms_norm(x.value, norm), [x], backward)

    def add(self, x: Traced, y: Traced) -> Traced:
        return self._traced(x.value + y.value, [x, y], lambda g: [g, g])

    def multiply(self, x: Traced, y: Traced) -> Traced:
        return self._traced(x.value * y.value, [x, y], lambda g: [g * y.value, g * x.value])

    def scale(self, x: Traced, factor: float) -> Traced:
        return self._traced(x.value * factor, [x], lambda g: [g * factor])

    def activate(self, x: Traced, activation: Activation) -> Traced:
        value = self._forward.activate(x.value, activation)
        rise = self._forward.activate(x.value + _SLOPE_STEP, activation) - value
        return self._traced(value, [x], lambda g: [g * rise / _SLOPE_STEP])

    def mix(self, x: Traced, matrix: Array, width: int) -> Traced:
        mix = self._forward.mix
        return self._traced(mix(x.value, matrix, width), [x], lambda g: [mix(g, matrix.T, width)])

    def apply_gain(self, x: Traced, gain: RotatedGain) -> Traced:
        # The gain's matrix is symmetric.
        return self._traced(gain(x.value), [x], lambda g: [gain(g)])

    def split_heads(self, x: Traced, heads: int, head_dim: int) -> Traced:
        value = self._forward.split_heads(x.value, heads, head_dim)
        return self._traced(value, [x], lambda g: [g.swapaxes(1, 2).reshape(x.value.shape)])

    def rotate(self, heads: Traced, rope: Rope) -> Traced:
        rotate = self._forward.rotate
        return self._traced(rotate(heads.value, rope), [heads], lambda g: [rotate(g, rope, -1)])

    def attend(self, queries: Traced, keys: Traced, values: Traced, attention: Attention) -> Traced:
        def backward(gradient: Array) -> list[Array]:
            k, v = keys.value[:, :, None], values.value[:, :, None]
            q = queries.value.reshape(*k.shape[:2], -1, *k.shape[3:]) * attention.scale
            of_mixed = self._forward.split_heads(gradient, attention.heads, attention.head_dim)
            of_mixed, weights = of_mixed.reshape(q.shape), attention_weights(q, k, attention, 0)
            weights /= weights.sum(axis=-1, keepdims=True)
            of_weights = of_mixed @ v.swapaxes(-1, -2)
            of_scores = weights * (of_weights - (weights * of_weights).sum(axis=-1, keepdims=True))
            if cap := attention.softcap:
                of_scores *= 1 - np.square(np.tanh(q @ k.swapaxes(-1, -2) / cap))
            return [
                (of_scores @ k).reshape(queries.value.shape) * attention.scale,
                (of_scores.swapaxes(-1, -2) @ q).sum(axis=2),
                (weights.swapaxes(-1, -2) @ of_mixed).sum(axis=2),
            ]

        value = self._forward.attend(queries.value, keys.value, values.value, attention)
        return self._traced(value, [queries, keys, values], backward)

    def convolve(self, x: Traced, convolution: Convolution) -> Traced:
        def backward(gradient: Array) -> list[Array]:
            return [
                self._forward.convolve(gradient[:, ::-1], replace(convolution, bias=None))[:, ::-1]
            ]

        return self._traced(self._forward.convolve(x.value, convolution), [x], backward)

    def recur(self, x: Traced, controls: Traced, recurrence: Recurrence) -> Traced:
        given = x.value, controls.value, recurrence
        return self._traced(
            self._forward.recur(*given), [x, controls], lambda g: recur_backward(*given, g)
        )

    def grouped_norm(self, x: Traced, norm: GroupedNorm) -> Traced:
        shape, by_run = x.value.shape, (-1, norm.size)
        runs = self._traced(x.value.reshape(by_run), [x], lambda g: [g.reshape(shape)])
        unit = self.rms_norm(runs, norm.of_one_run)
        value = unit.value.reshape(shape) * norm.gain
        return self._traced(value, [unit], lambda g: [(g * norm.gain).reshape(by_run)])

    def dispatch(self, x: Traced, router: Router) -> tuple[Traced, tuple[Choice, Traced]]:
        copies, choice = self._forward.dispatch(x.value, router)
        by_token = *choice.shares.shape, -1
        shares = self._traced(
            choice.shares, [x], lambda g: [shares_backward(x.value, router, choice, g)]
        )
        return self._traced(copies, [x], lambda g: [g.reshape(by_token).sum(2)]), (choice, shares)

    def project_chosen(
        self, x: Traced, linear: Linear, choice: tuple[Choice, Traced]
    ) -> list[Traced]:
        def backward(gradient: Array) -> list[Array]:
            flat = [a.reshape(1, -1, a.shape[-1]) for a in (x.value, outputs, gradient)]
            of_inputs = np.empty_like(flat[0])
            for expert, copies in choice[0].copies_by_expert().items():
                rows = expert_rows(linear, expert)
                given, made, of_made = (array[:, copies] for array in flat)
                self._listener(linear, given, made, of_made, rows)
                of_inputs[:, copies] = of_made @ linear.weight[rows]
            return [of_inputs.reshape(x.value.shape)]

        outputs = np.concatenate(self._forward.project_chosen(x.value, linear, choice[0]), axis=-1)
        whole = self._traced(outputs, [x], backward)
        pieces = side_by_side(width // linear.experts for width in linear.widths)
        return [self._cut(whole, piece) for piece in pieces]

    def combine(self, x: Traced, choice: tuple[Choice, Traced]) -> Traced:
        def backward(gradient: Array) -> list[Array]:
            each, by_token = gradient[:, :, None], x.value.reshape(*shares.value.shape, -1)
            return [
                (each * shares.value[..., None]).reshape(x.value.shape),
                (each * by_token).sum(-1),
            ]

        shares = choice[1]
        return self._traced(self._forward.combine(x.value, choice[0]), [x, shares], backward)

    def select_rows(self, x: Traced) -> Traced:
        return x
