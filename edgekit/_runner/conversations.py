"""Timing whole conversations, which keep their KV cache and end replies at a stop id."""

from time import perf_counter

from edgekit._errors import InputError
from edgekit._runner.protocol import Job, Trial
from edgekit._text.model import TextModel


class Talker:
    def __init__(self, model: TextModel, job: Job) -> None:
        if not any(job.conversations):
            raise InputError("The job has no conversations.")
        self._model, self._job = model, job

    def repeat(self, number: int) -> list[Trial]:
        trials = []
        for turns in self._job.conversations:
            self._model.reset()
            messages: list[dict[str, str]] = []
            for turn in turns:
                messages.append({"role": "user", "content": turn})
                trials.append(self._turn(messages, number))
        return trials

    def step(self) -> int:
        return sum(trial.new_tokens for trial in self.repeat(0))

    def _turn(self, messages: list[dict[str, str]], number: int) -> Trial:
        """Its prompt tokens are those that were not in the cache. A stop id counts as new."""
        model, cache = self._model, self._model._cache
        ids = model._chat_ids(messages)
        model._check_ids(ids, room=1)
        first = len(ids)
        end = min(first + self._job.new_tokens, model.context_length)
        prompt_tokens, start_s = max(first - cache.shared_length(ids), 1), perf_counter()
        ids.append(int(cache.logits(ids).argmax()))
        first_token_s = perf_counter()
        while len(ids) < end and ids[-1] not in model._stop_ids:
            ids.append(int(cache.logits(ids).argmax()))
        end_s = perf_counter()
        reply = [token for token in ids[first:] if token not in model._stop_ids]
        messages.append({"role": "assistant", "content": model._tokenizer.decode(reply)})
        return Trial(
            warmup=False,
            prompt_tokens=prompt_tokens,
            new_tokens=len(ids) - first,
            start_s=start_s,
            first_token_s=first_token_s,
            end_s=end_s,
            repeat=number,
        )
