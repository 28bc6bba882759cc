"""``tune`` on SmolLM2-135M and 360M with nothing cached, and a fresh ``bench`` of its winner.

    python -m benchmarks.devices.tuning

Run it on an idle Linux machine. Downloads are not timed.
"""

import json
import os
import tempfile
from pathlib import Path

import click

from benchmarks.harness.commands import EDGEKIT, measure
from edgekit_agents.tuning.limits import KINDS
from edgekit_zoo.origins.locate import locate

MODELS = ("smollm2-135m", "smollm2-360m")


@click.command(help=__doc__)
@click.option("--max-latency", default="3.5s")
@click.option("--max-memory", default="650MB")
@click.option("--max-kl", default="0.05")
@click.option("--output", type=click.Path(path_type=Path), help="A new folder to keep.")
def main(output: Path | None, **limits: str) -> None:
    for model in MODELS:
        locate(model)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in limits.items()]
    with tempfile.TemporaryDirectory() as work:
        os.environ["EDGEKIT_CACHE"] = f"{work}/cache"
        run = measure(
            EDGEKIT, "tune", *MODELS, *flags, "-o", str(output or f"{work}/out"), "--json"
        )
        found = json.loads(run.output)
        winner = found["winner"]
        threads = f"--threads={winner['threads']}"
        fresh = json.loads(measure(EDGEKIT, "bench", found["bundle"], threads, "--json").output)
    click.echo(
        f"{winner['name']} won after {run.seconds / 60:.1f} minutes. "
        f"{len(found['candidates'])} candidates were made, and {len(found['skipped'])} were not.\n"
    )
    click.echo("| Figure | Limit | In the search | In a fresh `bench` |\n|---|---|---|---|")
    for key, limit in found["limits"].items():
        cells = (KINDS[key].spelled(x) if x else "" for x in (limit, winner[key], fresh.get(key)))
        click.echo(f"| {KINDS[key].title} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
