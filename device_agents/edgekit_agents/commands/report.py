from dataclasses import asdict
from pathlib import Path

import click

from edgekit.cli.command import PATH, Command, keep_on_failure, print_json, printable
from edgekit.errors import EdgekitError

_TOLERANCE = "The share by which a figure may be worse than the baseline.  [default: 0.03]"
_MAX_KL = "The answers name no model that is further from float than this.  [default: 0.1]"
_AGREEMENT = "Nor one with fewer top answers that match float (0 to 1)."


class RegressionError(EdgekitError):
    exit_code = 3


@click.command(cls=Command)
@click.argument("results", type=PATH)
@click.option("-o", "--output", type=PATH, help="Page to write.  [default: RESULTS/report.html]")
@click.option("--baseline", type=PATH, help="Compare with these results, and exit 3 if worse.")
@click.option("--tolerance", type=click.FloatRange(0, 10), default=0.03, help=_TOLERANCE)
@click.option("--max-kl", type=click.FloatRange(0), default=0.1, help=_MAX_KL)
@click.option("--min-agreement", type=click.FloatRange(0, 1), default=0.0, help=_AGREEMENT)
def report(
    results: Path,
    output: Path | None,
    baseline: Path | None,
    tolerance: float,
    max_kl: float,
    min_agreement: float,
    as_json: bool,
) -> None:
    """Turn a campaign's results into one offline HTML page."""
    from edgekit.files.writing import check_writable
    from edgekit_agents.campaigns.store import read_results
    from edgekit_agents.reports.answers import QualityBar, decisions
    from edgekit_agents.reports.baseline import compare
    from edgekit_agents.reports.cells import cells_of
    from edgekit_agents.reports.page import PAGE, write_page

    header, records = read_results(results.expanduser())
    check_writable(path := (output or results / "report.html").expanduser(), PAGE)
    cells, comparison = cells_of(records), None
    if baseline:
        comparison = compare(cells, cells_of(read_results(baseline.expanduser())[1]), tolerance)
    bar = QualityBar(max_kl, min_agreement)
    write_page(path, header, records, cells, comparison, bar=bar)
    summary: dict[str, object] = {"report": str(path), "cells": [cell.summary() for cell in cells]}
    summary["decisions"] = list(map(asdict, decisions(cells, bar)))
    summary |= asdict(comparison) if comparison else {}
    if not as_json:
        skipped = comparison.not_compared if comparison else []
        click.echo(printable("\n".join([str(path), *(f"Not compared: {x}" for x in skipped)])))
    if comparison and comparison.regressions:
        keep_on_failure(summary)
        raise RegressionError(f"Worse than the baseline: {'; '.join(comparison.regressions)}.")
    if as_json:
        print_json(summary)
