"""A finished search, for people and for scripts."""

from collections.abc import Mapping
from typing import Any

from edgekit_agents.reports import charts
from edgekit_agents.reports.cells import pareto_front
from edgekit_agents.reports.charts import Axis, Point
from edgekit_agents.tuning.candidates import Finding
from edgekit_agents.tuning.limits import KINDS
from edgekit_agents.tuning.search import Search

FORMAT_VERSION = 1

#: The first of these that all candidates have is drawn.
_QUALITIES = {
    "bits_per_byte": (Axis("Bits per byte"), ".4f"),
    "accuracy": (Axis("Accuracy", higher_is_better=True), ".1%"),
    "map": (Axis("mAP", higher_is_better=True), ".3f"),
    "psnr_db": (Axis("PSNR, dB", higher_is_better=True), ".2f"),
    "relative_error": (Axis("Error to float"), ".2%"),
}


def _outcome(search: Search, finding: Finding) -> str:
    if finding is search.winner:
        return "the winner"
    outcome = finding.fault or search.limits.explain(finding.figures) or "fits"
    return f"{outcome}, even as a sketch" if finding.sketched else outcome


def verdict(search: Search) -> str:
    if winner := search.winner:
        return f"The best that fits is {winner.candidate.name}, with --threads {winner.threads}."
    if nearest := search.nearest:
        why = _outcome(search, nearest)
        return f"Nothing fits. The nearest is {nearest.candidate.name}: {why}."
    first = next(iter(search.findings.values()))
    return f"No candidate can be chosen. For {first.candidate.name}: {first.fault}"


def note(search: Search) -> str:
    notes = []
    if search.winner:
        notes.append(
            "The winner's figures are the worse of two full measurements, "
            "so a rival's brief ones may look better."
        )
    if any(finding.sketched for finding in search.findings.values()):
        notes.append(
            "A sketch is a quick conversion, no slower and no larger than the real one. "
            "Its quality says nothing of the real one's."
        )
    return " ".join(notes)


def _measured(search: Search) -> list[Finding]:
    """Returns those with both a speed and a quality."""
    real = (f for f in search.findings.values() if not (f.fault or f.sketched))
    return [finding for finding in real if "latency_ms" in finding.figures]


def as_json(search: Search) -> dict[str, Any]:
    measured = _measured(search)
    costs = [(finding.figures["latency_ms"], finding.loss or 0) for finding in measured]
    front = [measured[n] for n in pareto_front(costs)]

    def described(finding: Finding | None) -> dict[str, Any] | None:
        if finding is None:
            return None
        return {
            "name": finding.candidate.name,
            "source": finding.candidate.family.source,
            "recipe": finding.recipe,
            "threads": finding.threads,
            **dict.fromkeys(KINDS),
            **finding.figures,
            "fits": search.fits(finding),
            "outcome": _outcome(search, finding),
            "on_pareto_front": finding in front,
        }

    return {
        "format_version": FORMAT_VERSION,
        "limits": search.limits.most,
        "winner": described(search.winner),
        "earlier_winner": None,
        "nearest": None if search.winner else described(search.nearest),
        "candidates": list(map(described, search.findings.values())),
        "skipped": [candidate.name for candidate in search.skipped],
    }


def as_table(search: Search) -> tuple[list[str], list[list[str]]]:
    findings = search.findings.values()
    styles = {key: (kind.title, kind.spelled) for key, kind in KINDS.items()}
    for key, (axis, style) in _QUALITIES.items():
        styles[key] = axis.title, f"{{:{style}}}".format
    keys = [key for key in styles if any(key in finding.figures for finding in findings)]
    rows = []
    for f in findings:
        figures = (styles[key][1](f.figures[key]) if key in f.figures else "" for key in keys)
        rows.append([f.candidate.name, str(f.threads or ""), *figures, _outcome(search, f)])
    for candidate in search.skipped:
        rows.append([candidate.name, "", *("" for _ in keys), "not made: it could not win"])
    return ["Candidate", "Threads", *(styles[key][0] for key in keys), "Outcome"], rows


def for_page(search: Search, colours: Mapping[str, str]) -> dict[str, Any]:
    measured, fronts = _measured(search), []
    axes = {key: axis for key, (axis, _) in _QUALITIES.items()} | {"kl": Axis("KL from float")}
    quality = next((key for key in axes if all(key in f.figures for f in measured)), None)
    for key, kind in KINDS.items():
        drawn = key == "latency_ms" or (key in search.limits.most and key != "kl")
        if not (measured and quality and drawn):
            continue
        unit = kind.units[kind.shown[0]]
        named = ((finding.candidate.name, finding.figures) for finding in measured)
        points = [Point(name, colours[name], f[key] / unit, f[quality]) for name, f in named]
        across, limit = Axis(f"{kind.title}, {kind.shown[0]}"), search.limits.most.get(key)
        title = "Pareto front, and the limit" if limit else "Pareto front"
        line = limit and limit / unit
        with charts.style():
            fronts.append(charts.pareto(title, across, axes[quality], points, line))
    header, rows = as_table(search)
    page = {"verdict": verdict(search), "header": header, "rows": rows, "fronts": fronts}
    return page | {"note": note(search)}
