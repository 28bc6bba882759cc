"""The harm that quantizing one matrix does at the model's output, for all matrices in one pass.

A small change ``d`` of a matrix's output costs a KL of half the mean of ``(g . d)**2``, where ``g``
is the gradient of the log-likelihood of tokens drawn from the model itself: the Fisher information.
One pass back through the model gives every matrix's ``g``, so the work is linear in the layers.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from edgekit.common.arrays import Array
from edgekit.common.progress import track
from edgekit.llm.quality import log_softmax
from edgekit_converters.models.float_decoder import FloatDecoder
from edgekit_converters.models.formats import Matrix, MatrixScheme, StaticMatrix
from edgekit_converters.models.reference.gradients import GradientOps, Traced
from edgekit_converters.models.reference.ops import ALL_ROWS, NumpyOps
from edgekit_zoo.blocks import Linear


def measure_harm(
    model: FloatDecoder,
    scheme: MatrixScheme,
    ids: Array,
    context: int,
    bands_of: Callable[[Linear], Sequence[slice]] = lambda linear: [ALL_ROWS],
) -> dict[str, Array]:
    """Estimates the KL from float on ``ids`` when one band of a matrix's rows is quantized alone.

    The result has each matrix's bands. A matrix with experts must have only one.
    """
    harm: dict[str, Array] = defaultdict(lambda: np.zeros(1))
    # Early positions have little context, so they are left out.
    unscored = ids.shape[1] // 4
    scored_tokens = ids[:, unscored:].size
    latest: dict[str, Matrix] = {}

    def add_harm(
        linear: Linear, inputs: Array, outputs: Array, gradient: Array, rows: slice | Array
    ) -> None:
        if linear.name not in latest:  # The head is asked for again with each window.
            latest.clear()
            latest[linear.name] = scheme(linear)
        matrix = latest[linear.name]
        if linear.experts > 1:
            assert not isinstance(matrix, StaticMatrix)
            matrix = matrix.part(rows)
        rounded = _outputs(linear, matrix, inputs).reshape(outputs.shape)
        terms = gradient * (rounded - outputs)
        if inputs.dtype.kind == "i":  # A table's rows are tokens here, and not channels.
            in_band = (
                (np.isin(inputs, np.arange(len(linear.weight))[band])) for band in bands_of(linear)
            )
            parts = [terms * mask[..., None] for mask in in_band]
        else:
            parts = [terms[..., band] for band in bands_of(linear)]
        harm[linear.name] = harm[linear.name] + np.array(list(map(_squared, parts))) / (
            2 * scored_tokens
        )

    forward, states = NumpyOps(model.spec, context), [ids]
    for block in model.body("Running the float model"):
        states.append(block(forward, states[-1]))

    ops = GradientOps(forward, add_harm)
    head, final, random = model.head(), states.pop(), np.random.RandomState(0)
    gradient = np.zeros_like(final)
    for window in range(len(ids)):  # One at a time, as logits are large.
        scored = np.s_[window : window + 1, unscored:]
        logits = head(ops, start := Traced(final[scored])).value
        gradient[scored] = ops.gradient(_of_drawn_tokens(logits, random), start)
    del head
    for block in track([model.spec.embedding, *model.spec.layers][::-1], "Measuring sensitivity"):
        model.load(block)(ops, start := Traced(states.pop()))
        gradient = ops.gradient(gradient, start)
    return harm


def _squared(terms: Array) -> float:
    """Many short sums are steadier than one long one.

    Rounded activations err alike along a token's channels, and rounded weights along a channel's
    tokens. The worse of both counts.
    """
    return max(float(np.square(terms.sum(axis), dtype=float).sum()) for axis in (1, 2))


def _outputs(linear: Linear, matrix: Matrix, inputs: Array) -> Array:
    """Returns what the stored matrix gives, as a table for token ids, or else in a product."""
    if inputs.dtype.kind == "i":
        assert not isinstance(matrix, StaticMatrix)
        return matrix.part(inputs.ravel()).weight
    products = matrix.apply(inputs.reshape(-1, linear.inputs))
    return products if linear.bias is None else products + linear.bias


def _of_drawn_tokens(logits: Array, random: np.random.RandomState) -> Array:
    """Draws a token at each position, and returns the gradient of its loss by the logits."""
    gradient = np.exp(log_softmax(logits[0])).astype(np.float32)
    for row in gradient:
        shares = np.cumsum(row, dtype=float)
        row[min(np.searchsorted(shares, random.rand() * shares[-1]), len(row) - 1)] -= 1
    return gradient[None]
