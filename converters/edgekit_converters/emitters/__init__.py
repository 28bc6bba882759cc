"""Implementations of ``Ops``, which write a model's blocks in one framework each."""

from collections import Counter
from collections.abc import Iterable
from typing import Any


def tally(operators: Iterable[str]) -> dict[str, int]:
    """Counts operators by name, the commonest first."""
    return dict(Counter(operators).most_common())


def placement_fields(
    operators: Iterable[str], outside: Iterable[str], partitions: int | None = None
) -> dict[str, Any]:
    """Returns the fields of a part that say what its accelerator takes."""
    return {"ops": tally(operators), "ops_outside": tally(outside), "partitions": partitions}
