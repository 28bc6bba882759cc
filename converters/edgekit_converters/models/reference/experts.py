"""A router's choice in NumPy, and its gradient."""

from dataclasses import dataclass

import numpy as np

from edgekit.common.arrays import Array
from edgekit_zoo.blocks.experts import SUM_EPSILON, Router


@dataclass(frozen=True)
class Choice:
    """A token's copies follow each other. Both arrays are ``[windows, tokens, chosen]``."""

    experts: Array
    shares: Array

    def copies_by_expert(self) -> dict[int, Array]:
        """Returns, for each expert that was chosen, the indices of its copies."""
        return {int(e): np.flatnonzero(self.experts == e) for e in np.unique(self.experts)}


def _sigmoid(x: Array) -> Array:
    return np.asarray((1 + np.tanh(x / 2)) / 2)


def choose(x: Array, router: Router) -> Choice:
    logits = x @ router.weight.T
    scores = logits if router.sharing == "softmax" else _sigmoid(logits)
    experts = np.argsort(-(scores + router.bias), axis=-1, kind="stable")[..., : router.chosen]
    shares = np.take_along_axis(scores, experts, axis=-1)
    if router.sharing == "softmax":
        shares = np.exp(shares - shares[..., :1])
    if router.sharing != "sigmoid":
        shares /= shares.sum(axis=-1, keepdims=True) + SUM_EPSILON * (router.sharing != "softmax")
    return Choice(experts, shares * np.float32(router.factor))


def shares_backward(x: Array, router: Router, choice: Choice, of_shares: Array) -> Array:
    """Returns the gradient that reaches the tokens through their shares."""
    rows, of_logs = router.weight[choice.experts], of_shares * choice.shares
    if router.sharing != "sigmoid":
        of_logs -= choice.shares / router.factor * of_logs.sum(axis=-1, keepdims=True)
    if router.sharing != "softmax":
        of_logs *= 1 - _sigmoid(np.einsum("wti,wtci->wtc", x, rows))
    return np.asarray(np.einsum("wtc,wtci->wti", of_logs, rows))
