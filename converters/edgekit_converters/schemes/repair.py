"""Finding the layers that hurt, and keeping the cheapest of them wider."""

from collections.abc import Iterable

from edgekit.bundle.verification import Harm
from edgekit.common.progress import report, track
from edgekit_converters.models.placement import FLOAT_BITS
from edgekit_converters.schemes.graph import GraphConversion, GraphScheme, QuantizedGraph
from edgekit_converters.tasks.bars import Bar

# Repair measures on other samples than the gate does, so it aims at this share of the bar.
_AIM = 0.6
_MACS_FOR_RANKING = 3e12
_FEWEST_SAMPLES, _MOST_SAMPLES = 4, 24
_FEWEST_TRIALS = 24
_LONGEST_RUN = 6


def rank(job: GraphConversion, scheme: GraphScheme) -> list[Harm]:
    """Measures what each layer does to the output when it alone is narrow. Worst first.

    In a model too large for that, neighbours are measured together, and share their harm evenly.
    """
    names = [name for name in job.layers if name not in scheme.kept_float]
    affordable = _MACS_FOR_RANKING / job.macs
    count = min(max(int(affordable / max(len(names), 1)), _FEWEST_SAMPLES), _MOST_SAMPLES)
    trials = max(int(affordable / count), _FEWEST_TRIALS)
    size, harms = -(-len(names) // trials) or 1, []
    for start in track(range(0, len(names), size), "Ranking layers"):
        group = names[start : start + size]
        bits = dict.fromkeys(job.layers, FLOAT_BITS) | dict.fromkeys(group, scheme.narrow)
        model = scheme.write_only(set(group)) if scheme.write_only else scheme.candidate(bits)
        figures = job.distance(model, count).figures
        kl, error = figures["kl"], figures["relative_error"]
        shares = {"kl": kl and kl / len(group), "error": error and error / len(group) ** 0.5}
        harms += [Harm(name=name, **shares) for name in group]
    # The error of all outputs is far steadier on a few samples than KL is.
    return sorted(harms, key=lambda harm: -_squared_error(harm))


def _squared_error(harm: Harm) -> float:
    return float("inf") if harm.error is None else harm.error**2


def repair(
    job: GraphConversion, scheme: GraphScheme, bar: Bar, max_wide_share: float
) -> QuantizedGraph:
    """Widens the layers that bring the graph within the bar in the least time.

    ``max_wide_share`` is a share of the multiply-accumulates. Layers that are faster when wide do
    not count toward it.
    """
    aim = bar.tightened(_AIM)

    def with_wide(names: Iterable[str]) -> dict[str, int]:
        bits = dict.fromkeys(job.layers, scheme.narrow) | dict.fromkeys(names, scheme.wide)
        return bits | dict.fromkeys(scheme.kept_float, FLOAT_BITS)

    def holds(names: Iterable[str]) -> bool:
        return not aim.faults(job.distance(scheme.candidate(with_wide(names))).figures)

    if scheme.narrow == scheme.wide or not max_wide_share:
        return QuantizedGraph(job, scheme, with_wide([]), [])
    # The nodes that a scheme has added may cost more than narrow layers save.
    if (is_good := holds([])) and not scheme.leaner:
        return QuantizedGraph(job, scheme, with_wide([]), [])
    harms = [] if is_good else rank(job, scheme)
    choices = _choices(job, scheme, harms, max_wide_share)
    too_few, enough = -1, 0 if is_good else len(choices) - 1
    most_trials = enough.bit_length()
    while enough - too_few > 1:
        report("Repairing", most_trials - (enough - too_few - 1).bit_length(), most_trials)
        middle = (too_few + enough) // 2
        is_enough = choices[middle] != scheme.kept_float and holds(choices[middle])
        too_few, enough = (too_few, middle) if is_enough else (middle, enough)
    report("Repairing", most_trials, most_trials)
    wide = choices[enough]
    final = scheme.leaner(wide) if scheme.leaner and wide else scheme
    return QuantizedGraph(job, final, with_wide(wide), harms)


def _choices(
    job: GraphConversion, scheme: GraphScheme, harms: list[Harm], max_wide_share: float
) -> list[frozenset[str]]:
    """Returns growing sets of layers to widen.

    Each step adds the run of neighbours that removes the most error for its time. A run has changes
    of type only at its ends. Runs that save time are part of the step before them.
    """
    errors = dict.fromkeys(job.layers, 0.0) | {harm.name: _squared_error(harm) for harm in harms}
    choices: list[frozenset[str]] = [frozenset(scheme.kept_float)]
    room = max_wide_share * job.macs

    def macs_of(run: Iterable[str]) -> int:
        return sum(job.layers[name].macs for name in run)

    def cost_of(run: list[str]) -> float:
        if scheme.costs:
            return scheme.costs.of_widening(run, choices[-1])
        return macs_of(run) + len(run) * job.macs / len(job.layers)

    while True:
        narrow = [name for name in job.layers if name not in choices[-1]]
        lengths = range(1, _LONGEST_RUN + 1 if scheme.costs else 2)
        runs = [narrow[at : at + n] for n in lengths for at in range(len(narrow) - n + 1)]
        # Something stays narrow, or the bundle would not be what its name says.
        priced = [(cost_of(run), run) for run in runs if len(run) < len(narrow)]
        fitting = [(cost, run) for cost, run in priced if macs_of(run) <= room]
        if free := [(cost, run) for cost, run in priced if cost <= 0]:
            choices[-1] = choices[-1].union(min(free)[1])
        elif fitting:
            run = max(fitting, key=lambda pair: sum(map(errors.__getitem__, pair[1])) / pair[0])[1]
            choices.append(choices[-1].union(run))
            room -= macs_of(run)
        else:
            return choices
