"""A profile's steps, added up for people."""

import re
from collections.abc import Sequence

from edgekit.runner.protocol import ProfiledStep

#: By a row's name, and then by phase.
Milliseconds = dict[str, dict[str, float]]

_BLOCK = re.compile(r"^\D*\d+")


def by_layer(steps: Sequence[ProfiledStep], is_text: bool) -> Milliseconds:
    """Keeps the program's order. A language model's layer is a whole block, such as layers.3."""
    blocks = (_BLOCK.match(step.layer) if is_text else None for step in steps)
    return _sums(steps, [b[0] if b else s.layer for s, b in zip(steps, blocks, strict=True)])


def by_operation(steps: Sequence[ProfiledStep], is_text: bool) -> Milliseconds:
    """Puts the slowest first. A language model's products are told apart by their matrix."""

    def operation(step: ProfiledStep) -> str:
        matrix = _BLOCK.sub("", step.layer).lstrip(".")
        return f"product {matrix}".strip() if is_text and step.kind == "product" else step.kind

    sums = _sums(steps, list(map(operation, steps)))
    return dict(sorted(sums.items(), key=lambda row: -list(row[1].values())[-1]))


def _sums(steps: Sequence[ProfiledStep], names: Sequence[str]) -> Milliseconds:
    sums: Milliseconds = {}
    for step, name in zip(steps, names, strict=True):
        before = sums.get(name, {})
        sums[name] = {phase: before.get(phase, 0) + ms for phase, ms in step.ms.items()}
    return sums
