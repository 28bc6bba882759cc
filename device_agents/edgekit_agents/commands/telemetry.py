from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from edgekit.cli.command import Command, print_json

_GAPS_NAMED = 10


@click.command(cls=Command)
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--current-unit", type=click.Choice(["uA", "mA"]), help="Of a battery gauge.")
@click.option("--voltage", type=float, help="Volts, for a capture that has only current.")
@click.option(
    "--decimal",
    type=click.Choice(["point", "comma"]),
    help="A capture's decimal mark.  [default: the one that its numbers show]",
)
@click.option("--power-multiplier", default=1.0, help="2 for two cells that report as one.")
@click.option("--interval", type=click.FloatRange(0, 1e6, min_open=True), help="Seconds a sample.")
def telemetry(file: Path, interval: float | None, as_json: bool, **hints: Any) -> None:
    """Read a power or thermal log of any known kind."""
    import numpy as np

    from edgekit.cli.terminal import print_table
    from edgekit.files.schema import validate
    from edgekit_agents.sensors.gauge import Hints
    from edgekit_agents.sensors.telemetry import read_log

    log = read_log(file.expanduser(), validate(Hints, hints, "An option"))
    if interval:
        log.spans_s = np.full(log.watts.size, interval)
    no_time = "it does not say how long its samples took. Give --interval"
    figures = {
        "mean_power_w": ("Mean power", "{:.3f} W", log.no_power),
        "energy_j": ("Energy", "{:.4g} J", no_time if log.watts.size else log.no_power),
        "max_temp_c": ("Hottest", "{:.1f} C", "it has no live temperature"),
        "throttled": ("Throttled", "{}", "it has no signal of throttling"),
    }
    values = {key: getattr(log, key) for key in figures}
    unmeasured = {key: figures[key][2] for key, value in values.items() if value is None}
    details = {key: v for r in log.readings for key, v in r.details.items()} | log.details
    gaps = log.gaps
    longest_gaps = sorted(gaps, key=lambda gap: -gap.seconds)[:_GAPS_NAMED]
    if as_json:
        last = asdict(log.readings[-1]) if log.readings else None
        described: dict[str, Any] = {"covers": log.covers, "details": details, "last_reading": last}
        described |= {"gap_count": len(gaps), "gaps": list(map(asdict, longest_gaps))}
        print_json({"kind": log.kind, **values, "unmeasured": unmeasured, **described})
        return
    rows = [
        (title, f"unknown: {reason}" if key in unmeasured else style.format(values[key]))
        for key, (title, style, reason) in figures.items()
    ]
    covers = [("Covers", log.covers)] if log.watts.size else []
    rows += [("Left out", str(gap)) for gap in longest_gaps]
    if shorter := len(gaps) - len(longest_gaps):
        rows.append(("Left out", f"{shorter:,} shorter gaps"))
    print_table([("Kind", log.kind), *rows, *covers, *details.items()])
