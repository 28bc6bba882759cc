from dataclasses import asdict
from pathlib import Path

import click

from edgekit.cli.command import PATH, Command, keep_on_failure, print_json, printable
from edgekit.errors import EdgekitError, warn

_BASELINE = "Exit 3 if anything is worse than in these results, or may be twice as slow."
_TOLERANCE = "The share by which a cost or a KL may be above the baseline's.  [default: 0.03]"
_MAX_KL = "The answers name no model that is further from float than this.  [default: 0.1]"
_AGREEMENT = "Nor one with fewer top answers that match float (0 to 1)."


class RegressionError(EdgekitError):
    exit_code = 3


@click.command(cls=Command)
@click.argument("results", type=PATH)
@click.option("-o", "--output", type=PATH, help="Page to write.  [default: RESULTS/report.html]")
@click.option("--baseline", type=PATH, help=_BASELINE)
@click.option("--tolerance", type=click.FloatRange(0, 10), help=_TOLERANCE)
@click.option("--max-kl", type=click.FloatRange(0), default=0.1, help=_MAX_KL)
@click.option("--min-agreement", type=click.FloatRange(0, 1), default=0.0, help=_AGREEMENT)
def report(
    results: Path,
    output: Path | None,
    baseline: Path | None,
    tolerance: float | None,
    max_kl: float,
    min_agreement: float,
    as_json: bool,
) -> None:
    """Turn a campaign's results into one offline HTML page."""
    from edgekit.files.writing import check_writable
    from edgekit_agents.campaigns.store import REPORT, read_results
    from edgekit_agents.reports.answers import QualityBar, decisions
    from edgekit_agents.reports.baseline import TOLERANCE, compare
    from edgekit_agents.reports.cells import cells_of
    from edgekit_agents.reports.page import PAGE, write_page

    header, records = read_results(results.expanduser())
    check_writable(path := (output or results / REPORT).expanduser(), PAGE)
    cells, comparison = cells_of(records), None
    if baseline:
        _, earlier = read_results(baseline.expanduser())
        comparison = compare(
            cells, cells_of(earlier), TOLERANCE if tolerance is None else tolerance
        )
        stored = {record.id: record for record in earlier}
        if shared := [record for record in records if record == stored.get(record.id)]:
            warn(
                f"{len(shared)} of the {len(records)} trials are the baseline's own, so they show "
                "no change. `edgekit campaign --fresh` measures them again."
            )
    bar = QualityBar(max_kl, min_agreement)
    write_page(path, header, records, cells, comparison, bar=bar)
    summary: dict[str, object] = {"report": str(path), "cells": [cell.summary() for cell in cells]}
    summary["decisions"] = list(map(asdict, decisions(cells, bar)))
    summary |= asdict(comparison) | {"verdict": comparison.verdict} if comparison else {}
    if not as_json:
        lines = [
            str(path),
            *(f"Not usable: {c.label}: {c.disqualified}" for c in cells if c.disqualified),
        ]
        if comparison:
            lines += (f"Not compared: {text}" for text in comparison.not_compared)
            lines += [comparison.verdict] if comparison.passed else []
        click.echo(printable("\n".join(dict.fromkeys(lines))))
    if comparison and not comparison.passed:
        keep_on_failure(summary)
        raise RegressionError(comparison.verdict)
    if as_json:
        print_json(summary)
