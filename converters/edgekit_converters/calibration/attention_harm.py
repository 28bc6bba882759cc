"""What attention in integers costs one model. Outliers in its keys can make that much."""

import numpy as np

from edgekit.common.arrays import Array
from edgekit.llm.quality import log_softmax
from edgekit_converters.models.float_decoder import FloatDecoder
from edgekit_converters.models.reference.integer_attention import IntegerAttentionOps
from edgekit_converters.models.reference.ops import NumpyOps


def attention_kl(model: FloatDecoder, ids: Array, context: int) -> float:
    """Returns the KL from the float model over the later half of one window."""
    exact, rounding = NumpyOps(model.spec, context), IntegerAttentionOps(model.spec, context)
    ours = truth = ids[None]
    for block in model.body("Trying attention in integers"):
        truth, ours = block(exact, truth), block(rounding, ours)
    head = model.head()
    p, q = (log_softmax(head(exact, states[:, len(ids) // 2 :])[0]) for states in (truth, ours))
    return float((np.exp(p) * (p - q)).sum(axis=1).mean())
