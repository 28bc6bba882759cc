"""How near a model's logits are to the float model's: perplexity, KL divergence and agreement."""

import math

import numpy as np

from edgekit.common.arrays import Array
from edgekit.llm.quality import log_softmax

_ROWS_AT_ONCE = 32


class Quality:
    def __init__(self) -> None:
        self.tokens = 0
        self._loss = self._float_loss = self._kl = 0.0
        self._agreed = 0

    def add(self, logits: Array, float_logits: Array | None, next_ids: Array) -> None:
        """Scores some positions. Row ``i`` of both sets of logits predicts ``next_ids[i]``."""
        self.tokens += len(next_ids)
        for start in range(0, len(next_ids), _ROWS_AT_ONCE):
            rows = slice(start, min(start + _ROWS_AT_ONCE, len(next_ids)))
            right = np.arange(rows.stop - start), next_ids[rows]
            with np.errstate(invalid="ignore"):  # NaN goes through to the totals.
                ours = log_softmax(logits[rows])
                self._loss -= float(ours[right].sum())
                if float_logits is not None:
                    truth = log_softmax(float_logits[rows])
                    self._float_loss -= float(truth[right].sum())
                    self._kl += float((np.exp(truth) * (truth - ours)).sum(dtype=np.float64))
                    self._agreed += int((ours.argmax(axis=1) == truth.argmax(axis=1)).sum())

    @property
    def perplexity(self) -> float | None:
        return self._exp_of_mean(self._loss)

    @property
    def float_perplexity(self) -> float | None:
        return self._exp_of_mean(self._float_loss)

    @property
    def kl(self) -> float | None:
        """The mean KL divergence from the float model, or ``None`` if an output was not finite."""
        return max(self._kl / self.tokens, 0.0) if math.isfinite(self._kl) else None

    @property
    def top1_agreement(self) -> float:
        return self._agreed / self.tokens

    def bits_per_byte(self, size_bytes: int) -> float | None:
        """Returns the model's loss for each byte of text.

        ``size_bytes`` is that of the text that was predicted.
        """
        return self._loss / math.log(2) / size_bytes if size_bytes and self.perplexity else None

    def _exp_of_mean(self, loss: float) -> float | None:
        return math.exp(loss / self.tokens) if loss / self.tokens < 700 else None
