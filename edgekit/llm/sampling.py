"""From logits to the next token."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from edgekit.bundle.text import LogitBias
from edgekit.common.arrays import Array
from edgekit.errors import EdgekitError
from edgekit.files.schema import Strict
from edgekit.llm.quality import log_softmax

if TYPE_CHECKING:
    from edgekit.llm.constraints.matching import Constraint

# Sorting a whole vocabulary takes as long as a decode step, and a nucleus is rarely this large.
_LIKELY_NUCLEUS = 512


class Sampling(Strict):
    temperature: float = Field(default=0.0, ge=0)
    top_k: int | None = Field(default=None, ge=0)
    top_p: float = Field(default=1.0, gt=0, le=1)
    min_p: float = Field(default=0.0, ge=0, le=1)
    #: The limits are far past any use, and far from where a logit would overflow.
    repetition_penalty: float = Field(default=1.0, ge=1e-6, le=1e6)
    presence_penalty: float = Field(default=0.0, ge=-2, le=2)
    frequency_penalty: float = Field(default=0.0, ge=-2, le=2)
    seed: int | None = Field(default=None, ge=0)
    logit_bias: LogitBias = Field(default={})


GREEDY = Sampling()


def distribution(
    logits: Array, seen: Sequence[int], settings: Sampling, prompt_length: int = 0
) -> tuple[Array, Array]:
    """Returns the ids that may come next, and their probabilities.

    The order is that of transformers: bias, penalties, temperature, top-k, top-p, min-p.
    """
    logits, best = _penalised(logits, seen, settings, prompt_length)
    if settings.temperature == 0:
        return np.array([best]), np.ones(1)

    ids = _largest(logits, settings.top_k) if settings.top_k else np.arange(len(logits))
    with np.errstate(over="ignore"):
        weights = np.exp((logits[ids] - logits[best]).astype(np.float64) / settings.temperature)
    if settings.top_p < 1:
        mass = settings.top_p * weights.sum()
        order = _largest(weights, _LIKELY_NUCLEUS)
        if weights[order].sum() < mass:
            order = _largest(weights, len(weights))
        order = order[: np.searchsorted(np.cumsum(weights[order]), mass) + 1]
        ids, weights = ids[order], weights[order]
    likely = weights >= settings.min_p  # The best token's weight is 1.
    return ids[likely], weights[likely] / weights[likely].sum()


def _penalised(
    logits: Array, seen: Sequence[int], settings: Sampling, prompt_length: int
) -> tuple[Array, int]:
    """Returns the logits, and the id of the best.

    As in OpenAI's API, presence and frequency count only the tokens of the reply.
    """
    if settings.logit_bias:
        logits = logits.copy()
        logits[list(settings.logit_bias)] += np.array(list(settings.logit_bias.values()), "f4")
    if (penalty := settings.repetition_penalty) != 1:
        logits, repeated = logits.copy(), np.array(seen)
        scores = logits[repeated]
        logits[repeated] = np.where(scores > 0, scores / penalty, scores * penalty)
    if settings.presence_penalty or settings.frequency_penalty:
        said, counts = np.unique(np.array(seen[prompt_length:], int), return_counts=True)
        logits = logits.copy()
        logits[said] -= np.float32(settings.presence_penalty + settings.frequency_penalty * counts)
    best = int(logits.argmax())  # A NaN wins argmax, so the next line sees any that there is.
    if not math.isfinite(logits.item(best)):
        raise EdgekitError("The model's output is not finite. Convert it again with more bits.")
    return logits, best


def _largest(values: Array, count: int) -> Array:
    """Returns indices of the ``count`` largest values, largest first."""
    count = min(count, len(values))
    top = np.argpartition(-values, count - 1)[:count]
    return top[np.argsort(-values[top], kind="stable")]


@dataclass(frozen=True)
class LogProbs:
    """What the model itself gave at one position, before any penalty, grammar or temperature."""

    chosen: float
    #: By token id, the likeliest first.
    top: dict[int, float]


class Sampler:
    def __init__(
        self,
        settings: Sampling,
        prompt_length: int = 0,
        constraint: "Constraint | None" = None,
        top_logprobs: int | None = None,
    ) -> None:
        self._settings, self._prompt_length = settings, prompt_length
        self._constraint, self._top_logprobs = constraint, top_logprobs
        #: With ``top_logprobs``, the log probabilities at each token that was picked.
        self.logprobs: list[LogProbs] = []

    @cached_property
    def _random(self) -> np.random.Generator:
        return np.random.default_rng(self._settings.seed)

    @property
    def has_ended(self) -> bool:
        return self._constraint is not None and self._constraint.has_ended

    def pick(self, logits: Array, seen: Sequence[int]) -> int:
        if (constraint := self._constraint) is None:
            token = self._drawn(logits, seen)
        elif forced := constraint.forced(1):
            [token] = forced
        else:
            constraint.advance(token := self._drawn_within(constraint, logits, seen))
        if self._top_logprobs is not None:
            [scores] = log_softmax(logits[None])
            top = _largest(scores, self._top_logprobs or 1)[: self._top_logprobs]
            self.logprobs.append(
                LogProbs(scores.item(token), {int(n): scores.item(n) for n in top})
            )
        return token

    def forced(self, most: int) -> list[int]:
        """Takes the tokens that a grammar leaves no choice in, unless their logits are wanted."""
        return (
            self._constraint.forced(most) if self._constraint and self._top_logprobs is None else []
        )

    def _drawn_within(self, constraint: "Constraint", logits: Array, seen: Sequence[int]) -> int:
        """Draws again for a token that the constraint refuses, as long as there is another."""
        allowed = constraint.masked(logits)
        while constraint.refuses(token := self._drawn(allowed, seen)):
            allowed[token] = -np.inf
            if not np.isfinite(allowed).any():
                break
        return token

    def _drawn(self, logits: Array, seen: Sequence[int]) -> int:
        if self._settings.temperature == 0:
            return _penalised(logits, seen, self._settings, self._prompt_length)[1]
        ids, probabilities = distribution(logits, seen, self._settings, self._prompt_length)
        return int(ids[0] if len(ids) == 1 else self._random.choice(ids, p=probabilities))
