"""The order in which candidates are tried, and which are never made."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Protocol

from edgekit_agents.tuning.candidates import LADDER, Candidate, Family, Finding
from edgekit_agents.tuning.limits import Limits

_SAME_QUALITY = 0.005
#: The most that other kernels, and another chunk, have been seen to gain, with room to spare.
_GAIN_OF_KERNELS = {"latency_ms": 2.5, "energy_j": 2.5, "peak_rss_bytes": 1.2, "size_bytes": 1.1}
_GAIN_OF_CHUNK = {"latency_ms": 1.15, "energy_j": 1.15, "peak_rss_bytes": 1.05}


class Prover(Protocol):
    def examine(self, candidate: Candidate) -> Finding:
        """Converts a candidate, and measures it briefly if its size and quality may do."""

    def confirm(self, finding: Finding) -> None:
        """Measures a candidate in full, and replaces its figures."""


class Search:
    def __init__(
        self, families: Sequence[Family], chunks: Sequence[int], limits: Limits, exhaustive: bool
    ) -> None:
        self._families, self._chunks, self._exhaustive = families, chunks, exhaustive
        self.limits = limits
        self.findings: dict[Candidate, Finding] = {}
        #: A confirmation keeps the worse of two figures, so beside it every rival would look fast.
        self._brief_ms: dict[Candidate, float] = {}

    def run(self, prover: Prover) -> None:
        while True:
            if candidate := next((c for c in self._wanted() if c not in self.findings), None):
                self.findings[candidate] = prover.examine(candidate)
            elif (best := self.winner) and not best.confirmed:
                self._brief_ms[best.candidate] = best.figures["latency_ms"]
                prover.confirm(best)
                best.confirmed = True
            else:
                return

    def fits(self, finding: Finding) -> bool:
        return not (finding.fault or self.limits.misses(finding.figures))

    @property
    def winner(self) -> Finding | None:
        """The fastest of the best that fit. A quality that is unknown counts as the worst."""
        fitting = [
            (math.inf if f.loss is None else f.loss, f)
            for f in filter(self.fits, self.findings.values())
        ]
        best = [f for loss, f in fitting if loss <= min(x for x, _ in fitting) + _SAME_QUALITY]
        return min(best, key=self._latency_ms, default=None)

    def _latency_ms(self, finding: Finding) -> float:
        return self._brief_ms.get(finding.candidate, finding.figures["latency_ms"])

    @property
    def nearest(self) -> Finding | None:
        sound = (finding for finding in self.findings.values() if not finding.fault)
        return min(sound, key=lambda finding: self.limits.worst_miss(finding.figures), default=None)

    @property
    def skipped(self) -> list[Candidate]:
        rungs = (Candidate(family, quant) for family in self._families for quant in family.quants)
        return [candidate for candidate in rungs if candidate not in self.findings]

    def _wanted(self) -> Iterator[Candidate]:
        """Yields the candidates to try, the most promising first. Some may have been tried."""
        for family in self._families:
            yield Candidate(family, family.first)
        if self._exhaustive:
            yield from self.skipped
        winner = self.winner
        for finding in sorted(self.findings.values(), key=lambda finding: finding.loss or 0):
            candidate, misses = finding.candidate, self.limits.misses(finding.figures)
            if candidate.chunk:
                continue
            may_win = not winner or (finding.loss or 0) < (winner.loss or 0) - _SAME_QUALITY
            rung = candidate.family.quants.index(candidate.quant)
            if finding.below_its_gate or "kl" in misses:
                yield from self._wider(finding, rung)
            elif may_win or finding is winner:
                yield from self._other_chunks(finding, misses)
                if may_win:
                    yield from self._narrower(candidate, rung, misses)

    def _other_chunks(self, finding: Finding, misses: dict[str, float]) -> Iterator[Candidate]:
        """Yields other chunks for a candidate that fits, or nearly fits.

        Only a shorter chunk saves memory.
        """
        if finding.fault or any(r > _GAIN_OF_CHUNK.get(key, 1) for key, r in misses.items()):
            return
        for chunk in self._chunks:
            own = finding.chunk or 0
            if chunk < own or (chunk > own and "peak_rss_bytes" not in misses):
                yield replace(finding.candidate, chunk=chunk)

    def _wider(self, finding: Finding, rung: int) -> Iterator[Candidate]:
        """Yields the next wider quantization, if this one is too far from float and not too large
        already.
        """
        family = finding.candidate.family
        if rung and self.limits.misses(finding.figures).keys() <= {"kl"}:
            yield Candidate(family, family.quants[rung - 1])

    def _narrower(
        self, candidate: Candidate, rung: int, misses: dict[str, float]
    ) -> Iterator[Candidate]:
        """Yields the next narrower quantization that could make up for the misses."""
        for quant in candidate.family.quants[rung + 1 :]:
            fewer_bits = LADDER[candidate.quant] / LADDER[quant]
            bounds = {key: gain * fewer_bits for key, gain in _GAIN_OF_KERNELS.items()}
            if all(ratio <= bounds[key] for key, ratio in misses.items()):
                yield Candidate(candidate.family, quant)
                return
