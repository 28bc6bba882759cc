"""The harm that quantizing one matrix does, measured at the model's output."""

from collections.abc import Callable

import numpy as np

from edgekit._arrays import Array
from edgekit._progress import track
from edgekit._text.self_check import log_softmax
from edgekit_converters.quantizers.formats import Matrix, StaticMatrix
from edgekit_converters.text.float_model import FloatModel, Linear
from edgekit_converters.text.forward import Forward, Product, exact

#: How each linear is stored.
Scheme = Callable[[Linear], Matrix]


def measure_harm(model: FloatModel, scheme: Scheme, ids: Array, context: int) -> dict[str, float]:
    """For each matrix, the KL from float on ``ids`` when it alone is quantized.

    One copy of the hidden states branches off at each matrix, and all copies go through the
    later layers together, so the weights are read once.
    """
    forward = Forward(model.spec, context)
    embedding = model.embedding()
    clean = forward.embed(embedding.weight, ids)
    table = scheme(embedding)
    assert not isinstance(table, StaticMatrix)
    branches = {embedding.name: forward.embed(table.weight, ids)}
    del embedding, table

    def with_only(quantized: Linear) -> Product:
        matrix = scheme(quantized)
        return lambda linear, x: matrix.apply(x) if linear is quantized else exact(linear, x)

    for index in track(range(len(model.spec.layers)), "Measuring sensitivity"):
        layer = model.layer(index)
        for name, hidden in branches.items():
            branches[name] = forward.layer(layer, hidden)
        for linear in layer.linears:
            branches[linear.name] = forward.layer(layer, clean, with_only(linear))
        clean = forward.layer(layer, clean)

    head = model.head()
    branches.setdefault(head.linear.name, clean)  # A tied head has its embedding's branch.
    # Early positions have little context, so they are left out.
    scored = slice(ids.shape[1] // 4, None)
    truth = log_softmax(np.concatenate(forward.logits(head, clean[:, scored])))
    likelihood = np.exp(truth)
    harm = {}
    for name in track(list(branches), "Scoring sensitivity"):
        product = with_only(head.linear) if name == head.linear.name else exact
        logits = forward.logits(head, branches[name][:, scored], product).reshape(truth.shape)
        # One row at a time stays in the processor's cache.
        rows = zip(likelihood, truth, logits, strict=True)
        kls = [np.einsum("v,v", p, log_p - log_softmax(ours)) for p, log_p, ours in rows]
        harm[name] = max(float(np.mean(kls)), 0.0)
    return harm
