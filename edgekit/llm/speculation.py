"""How many guesses to check in each step, from what they have gained and cost so far.

Times are counted in plain steps, which give one token. So a guess pays if its chance is above
the time that it adds.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from statistics import median, median_low
from time import perf_counter

from edgekit.llm.drafters import Drafter, DraftModel, Guess

MOST_GUESSES = 15

_SAMPLES = 7
_PRIOR_WEIGHT, _MEMORY = 6, 60
_FIRST_COST_OF_ROW = 0.25
#: Odds and costs are estimates, so guesses must promise to save this much of a step.
_LEAST_GAIN = 0.1
_LONGEST_REST = 128
#: A plain step takes longer as the cache fills, so it is timed again this often.
_STEPS_PER_PLAIN = 32
#: After this many plain steps in a row, checks get another chance: a busy moment may have hit them.
_STEPS_TO_FORGET = 256


@dataclass
class _Record:
    """Holds what is known of one drafter."""

    drafter: Drafter
    #: By prior: the share of guesses that were right, and how many there were.
    odds: dict[float, tuple[float, float]] = field(default_factory=dict)
    costs: deque[float] = field(default_factory=lambda: deque([0.0], _SAMPLES))
    #: Steps saved of late, and the steps to sit out if that is below nothing.
    gain: float = 1
    rest: int = 0
    next_rest: int = 2

    def chance(self, guess: Guess) -> float:
        return self.odds.get(guess.prior, (guess.prior,))[0]

    def learn(self, guess: Guess, right: bool) -> None:
        share, seen = self.odds.get(guess.prior, (guess.prior, _PRIOR_WEIGHT))
        seen = min(seen + 1, _MEMORY)
        self.odds[guess.prior] = share + ((1 if right else 0) - share) / seen, seen

    def settle(self, saved: float) -> None:
        self.gain += (saved - self.gain) / 16
        if self.gain < 0 and saved < 0:
            self.rest, self.next_rest = self.next_rest, min(2 * self.next_rest, _LONGEST_REST)
        elif self.gain > 0:
            self.next_rest = 2


@dataclass
class Round:
    """One step's guesses. The first ``tokens`` of them go to the model."""

    record: _Record | None = None
    guesses: list[Guess] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    cost: float = 0


class Speculator:
    def __init__(
        self, drafters: Sequence[Drafter], clock: Callable[[], float] = perf_counter
    ) -> None:
        self.clock, self.guesses = clock, bool(drafters)
        self._records = [_Record(drafter) for drafter in drafters]
        self._plain_s: deque[float] = deque(maxlen=_SAMPLES)
        #: Recent costs of a step, by the number of guesses that it checked.
        self._costs: dict[int, deque[float]] = {}
        self._since_plain, self._since_check = _STEPS_PER_PLAIN, 0

    def propose(self, ids: Sequence[int], most: int) -> Round:
        """Returns the guesses of the first drafter whose guesses seem to pay."""
        found = Round()
        if self._since_plain >= _STEPS_PER_PLAIN or most < 1:
            return found
        for record in self._records:
            if record.rest:
                record.rest -= 1
            elif (found := self._round(record, ids, min(most, MOST_GUESSES))).tokens:
                break
        return found

    def learn(self, step: Round, tokens: Sequence[int], seconds: float) -> None:
        """Updates the odds and the costs.

        ``tokens`` are those that the model gave in this step, which took it ``seconds``.
        """
        count = len(step.tokens)
        self._since_plain = self._since_plain + 1 if count else 0
        self._since_check = 0 if count else self._since_check + 1
        if self._since_check == _STEPS_TO_FORGET:
            self._costs.clear()
        if count:
            known = self._costs.setdefault(count, deque([self._cost(count)], _SAMPLES))
            known.append(seconds / median_low(self._plain_s))
        else:
            self._plain_s.append(seconds)
        if record := step.record:
            # The first guess that was not sent is judged for nothing.
            for guess, token in zip(step.guesses, tokens, strict=False):
                record.learn(guess, guess.token == token)
            if record.drafter.is_costly:
                record.settle(len(tokens) - self._cost(count) - step.cost)

    def forget(self, kept: int = 0) -> None:
        """Cuts the drafters' caches to ``kept`` tokens. What was learnt of odds and costs stays."""
        for record in self._records:
            if isinstance(record.drafter, DraftModel):
                record.drafter.cache.truncate(kept)

    def _cost(self, count: int) -> float:
        """Returns the cost of a step that checks this many guesses."""
        if count in self._costs:
            return median(self._costs[count])
        if not count or not self._costs:
            return 1 + _FIRST_COST_OF_ROW * count
        return 1 + count * min((self._cost(other) - 1) / other for other in self._costs)

    def _round(self, record: _Record, ids: Sequence[int], most: int) -> Round:
        step, plain_s = Round(record), median_low(self._plain_s)
        chance, expected, best, before_s = 1.0, 1.0, _LEAST_GAIN, self.clock()
        for count, guess in enumerate(islice(record.drafter.guesses(ids), most), 1):
            step.guesses.append(guess)
            chance *= record.chance(guess)
            expected += chance
            if (gain := expected - self._cost(count)) > best:
                best, step.tokens = gain, [guess.token for guess in step.guesses]
            record.costs.append(((now_s := self.clock()) - before_s) / plain_s)
            before_s = now_s
            each = median_low(record.costs)
            # The first guess may also have read a whole prompt, which says nothing of the next.
            step.cost += min(record.costs[-1], 3 * each)
            if 0.8 * chance < each + (self._cost(count + 1) - 1) / (count + 1):
                break
        return step
