"""Speeds as ratios of runs that are next to each other in time."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median, quantiles
from typing import TypeVar

from edgekit.llm.session import Session
from edgekit.runner.text_trials import time_reply

_Runner = TypeVar("_Runner")
_Figure = TypeVar("_Figure")


def settle() -> None:
    """Wait until the last runner's threads have stopped spinning, as they would slow the next."""
    while True:
        before = time.process_time()
        time.sleep(0.02)
        if time.process_time() - before < 0.002:
            return


@dataclass(frozen=True)
class Workload:
    prompt_tokens: int
    decoded_tokens: int = 0

    def tokens_per_s(self, session: Session) -> float:
        """The rate of decode if there is any, and otherwise that of prefill."""
        settle()
        prompt = list(range(100, 100 + self.prompt_tokens))
        if not self.decoded_tokens:  # Decode keeps its prompt in the cache from round to round.
            session.reset()
        trial, _ = time_reply(session, prompt, self.decoded_tokens + 1)
        if self.decoded_tokens:
            return self.decoded_tokens / (trial.end_s - trial.first_token_s)
        return self.prompt_tokens / (trial.first_token_s - trial.start_s)


def interleaved(
    runners: Mapping[str, _Runner], measure: Callable[[_Runner], _Figure], rounds: int
) -> dict[str, list[_Figure]]:
    """Each one's figure in every round. The order alternates, and a first round is dropped."""
    figures: dict[str, list[_Figure]] = {name: [] for name in runners}
    for number in range(rounds + 1):
        for name in list(runners)[:: -1 if number % 2 else 1]:
            figures[name].append(measure(runners[name]))
    return {name: values[1:] for name, values in figures.items()}


def ratio(ours: list[float], theirs: list[float]) -> str:
    """The median of the rounds' ratios, with their quartiles."""
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    low, _, high = quantiles(ratios, n=4)
    return f"{median(ratios):.2f}\u00d7 ({low:.2f} to {high:.2f})"
