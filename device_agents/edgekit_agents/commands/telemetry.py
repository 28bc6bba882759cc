from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from edgekit.cli.command import PATH, Command, in_command_words, print_json
from edgekit.cli.terminal import print_table

_GAPS_NAMED = 10


@click.command(cls=Command)
@click.argument("file", type=PATH)
@click.option("--current-unit", type=click.Choice(["uA", "mA"]), help="The unit of a battery log.")
@click.option("--voltage", type=float, help="The supply voltage, if the log has only current.")
@click.option("--decimal", type=click.Choice(["point", "comma"]), help="The log's decimal mark.")
@click.option(
    "--power-multiplier", default=1.0, help="Give 2 if a battery reports one of two cells."
)
@click.option(
    "--interval", type=click.FloatRange(0, 1e6, min_open=True), help="Sample period, in s."
)
def telemetry(file: Path, interval: float | None, as_json: bool, **hints: Any) -> None:
    """Work out power, energy and temperature from the log of a sensor or a meter."""
    import numpy as np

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
    unmeasured = {k: in_command_words(figures[k][2]) for k in values if values[k] is None}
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
        (title, f"unknown: {unmeasured[key]}" if key in unmeasured else style.format(values[key]))
        for key, (title, style, _) in figures.items()
    ]
    covers = [("Covers", log.covers)] if log.watts.size else []
    rows += [("Left out", str(gap)) for gap in longest_gaps]
    if shorter := len(gaps) - len(longest_gaps):
        rows.append(("Left out", f"{shorter:,} shorter gaps"))
    print_table([("Kind", log.kind), *rows, *covers, *details.items()])
