"""The harm that quantizing one matrix does, measured at the model's output."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from edgekit.blocks import Linear
from edgekit.common.arrays import Array
from edgekit.common.progress import track
from edgekit.llm.quality import log_softmax
from edgekit_converters.emitters.numpy import NumpyOps, exact
from edgekit_converters.models.float_decoder import FloatDecoder
from edgekit_converters.quantizers.formats import Matrix, StaticMatrix

#: How each linear is stored.
MatrixScheme = Callable[[Linear], Matrix]


def measure_harm(
    model: FloatDecoder, scheme: MatrixScheme, ids: Array, context: int
) -> dict[str, float]:
    """Returns, for each matrix, the KL from float on ``ids`` when it alone is quantized.

    One copy of the hidden states branches off at each matrix, and all copies go through the
    later layers together, so the weights are read once.
    """
    ops, embedding = NumpyOps(model.spec, context), model.embedding()
    clean, table = embedding(ops, ids), scheme(embedding.table)
    assert not isinstance(table, StaticMatrix)
    rounded = embedding.rewritten(Linear, partial(replace, weight=table.weight.astype("f4")))
    branches = {embedding.table.name: rounded(ops, ids)}
    del embedding, table, rounded

    def with_only(quantized: Linear) -> NumpyOps:
        matrix = scheme(quantized)

        def product(linear: Linear, x: Array) -> Array:
            return matrix.apply(x) if linear is quantized else exact(linear, x)

        return NumpyOps(model.spec, context, product)

    for layer in model.layers("Measuring sensitivity"):
        for name, hidden in branches.items():
            branches[name] = layer(ops, hidden)
        for linear in layer.find(Linear):
            branches[linear.name] = layer(with_only(linear), clean)
        clean = layer(ops, clean)

    head = model.head()
    branches.setdefault(head.linear.name, clean)  # A tied head has its embedding's branch.
    # Early positions have little context, so they are left out.
    scored = slice(ids.shape[1] // 4, None)
    truth = log_softmax(np.concatenate(head(ops, clean[:, scored])))
    likelihood = np.exp(truth)
    harm = {}
    for name in track(list(branches), "Scoring sensitivity"):
        head_ops = with_only(head.linear) if name == head.linear.name else ops
        logits = head(head_ops, branches[name][:, scored]).reshape(truth.shape)
        # One row at a time stays in the processor's cache.
        rows = zip(likelihood, truth, logits, strict=True)
        kls = [np.einsum("v,v", p, log_p - log_softmax(ours)) for p, log_p, ours in rows]
        harm[name] = max(float(np.mean(kls)), 0.0)
    return harm
