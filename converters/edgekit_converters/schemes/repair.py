"""Finding the layers that hurt, and keeping the fewest of them wider."""

from edgekit.bundle.manifest import Harm
from edgekit.common.progress import report, track
from edgekit.tasks import Bar
from edgekit_converters.schemes.graph import GraphConversion, GraphScheme, QuantizedGraph
from edgekit_converters.schemes.placement import FLOAT_BITS

# Repair measures on other samples than the gate does, so it aims at this share of the bar.
_AIM = 0.6
_MACS_FOR_RANKING = 3e12
_FEWEST_SAMPLES, _MOST_SAMPLES = 4, 24


def rank(job: GraphConversion, scheme: GraphScheme) -> list[Harm]:
    """Measures what each layer does to the output when it alone is narrow. Worst first."""
    affordable = int(_MACS_FOR_RANKING / job.macs / max(len(job.layers), 1))
    count = min(max(affordable, _FEWEST_SAMPLES), _MOST_SAMPLES)
    harms = []
    for name in track(list(job.layers), "Ranking layers"):
        bits = dict.fromkeys(job.layers, FLOAT_BITS) | {name: scheme.narrow}
        model = scheme.write_one(name) if scheme.write_one else scheme.write(bits)
        figures = job.distance(model, count).figures
        harms.append(Harm(name=name, kl=figures["kl"], error=figures["relative_error"]))
    # The error of all outputs is far steadier on a few samples than KL is.
    return sorted(harms, key=lambda harm: -_squared_error(harm))


def _squared_error(harm: Harm) -> float:
    return float("inf") if harm.error is None else harm.error**2


def repair(
    job: GraphConversion, scheme: GraphScheme, bar: Bar, max_wide_share: float
) -> QuantizedGraph:
    """Widens the fewest layers that bring the graph within the bar.

    ``max_wide_share`` is a share of the multiply-accumulates.
    """
    aim = Bar(
        bar.max_kl and bar.max_kl * _AIM,
        bar.min_agreement and 1 - (1 - bar.min_agreement) * _AIM,
        bar.max_error and bar.max_error * _AIM**0.5,  # KL grows with its square.
    )

    def with_wide(names: list[str]) -> dict[str, int]:
        return dict.fromkeys(job.layers, scheme.narrow) | dict.fromkeys(names, scheme.wide)

    def holds(names: list[str]) -> bool:
        return not aim.faults(**job.distance(scheme.write(with_wide(names))).figures)

    if scheme.narrow == scheme.wide or not max_wide_share or holds([]):
        return QuantizedGraph(job, scheme, with_wide([]), [])
    harms = rank(job, scheme)

    def worth(harm: Harm) -> float:
        # Even a small layer costs a conversion on each side.
        return _squared_error(harm) / (job.layers[harm.name].macs + job.macs / len(harms))

    order, room = [], max_wide_share * job.macs
    for harm in sorted(harms, key=worth, reverse=True):
        if (macs := job.layers[harm.name].macs) <= room:
            order.append(harm.name)
            room -= macs
    too_few, enough = 0, len(order)
    while enough - too_few > 1:
        report("Repairing", len(order) - (enough - too_few), len(order))
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if holds(order[:middle]) else (middle, enough)
    report("Repairing", 1, 1)
    return QuantizedGraph(job, scheme, with_wide(order[:enough]), harms)
