"""Spending a budget of extra precision where it removes the most harm."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Rung:
    """One way to store a matrix. A ladder of them is ordered by rising cost."""

    cost: float
    kl: float


def allocate(
    ladders: Mapping[str, Sequence[Rung]], *, budget: float, target_kl: float
) -> dict[str, int]:
    """Chooses a rung for each matrix.

    It climbs by best gain per cost, until the target or the budget is reached.
    """
    chosen = dict.fromkeys(ladders, 0)
    while sum(ladders[name][rung].kl for name, rung in chosen.items()) > target_kl:
        left = budget - sum(ladders[name][rung].cost for name, rung in chosen.items())
        moves = [
            ((now.kl - higher.kl) / (higher.cost - now.cost), name, index)
            for name, rung in chosen.items()
            for now in [ladders[name][rung]]
            for index, higher in enumerate(ladders[name])
            if 0 < higher.cost - now.cost <= left and higher.kl < now.kl
        ]
        if not moves:
            break
        _, best, rung = max(moves)
        chosen[best] = rung
    return chosen
