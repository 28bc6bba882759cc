"""How often ``report --baseline`` is right, on simulated nights.

Each trial of each figure is its true time by a factor of its own, whose logarithm is normal. On a
slow night one figure takes twice as long, which is the hardest to notice.

    python -m benchmarks.devices.regressions
"""

import numpy as np

from edgekit_agents.reports.baseline import TOLERANCE, ruling_on
from edgekit_agents.reports.ratios import growths

_NIGHTS, _NOISE = 2000, 0.2


def passes(random: np.random.Generator, figures: int, trials: int, slowdown: float) -> bool:
    times = np.exp(random.normal(0, _NOISE, (figures, 2, trials)))
    times[0, 1] *= slowdown
    found = growths([(before, after) for before, after in times])
    return all(ruling_on(growth, TOLERANCE) == "within" for growth in found)


def main() -> None:
    print("| Trials | Figures | Catches 2\u00d7 | Passes unchanged |\n|---|---|---|---|")
    for trials, counts in ((5, (1, 4, 12, 48)), (3, (1, 2, 4, 12, 24))):
        for figures in counts:
            random = np.random.default_rng([trials, figures])
            slow, same = (
                np.mean([passes(random, figures, trials, slowdown) for _ in range(_NIGHTS)])
                for slowdown in (2, 1)
            )
            print(f"| {trials} | {figures} | {1 - slow:.1%} | {same:.1%} |")


if __name__ == "__main__":
    main()
