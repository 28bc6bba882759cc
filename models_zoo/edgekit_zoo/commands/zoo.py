import click

from edgekit.cli.command import Command, print_json
from edgekit.cli.terminal import print_table


@click.command(cls=Command)
def zoo(as_json: bool) -> None:
    """List the models that have a short name, and the targets of each language architecture."""
    from edgekit_zoo.catalog import catalog
    from edgekit_zoo.catalog.targets import TARGETS_OF

    entries = catalog().values()
    if as_json:
        print_json({"models": [entry.model_dump() for entry in entries], "targets": TARGETS_OF})
        return
    print_table(
        (
            (
                entry.name,
                entry.task,
                f"{entry.million_parameters:,g}M",
                entry.license + (", gated" if entry.gated else ""),
                entry.hub_id or entry.architecture,
                entry.draft or "",
            )
            for entry in entries
        ),
        header=("Name", "Task", "Size", "Licence", "Source", "Draft"),
    )
    click.echo()
    targets = list(dict.fromkeys(name for names in TARGETS_OF.values() for name in names))
    print_table(
        (
            (architecture, *("yes" if name in able else "-" for name in targets))
            for architecture, able in sorted(TARGETS_OF.items())
        ),
        header=("Architecture", *targets),
    )
