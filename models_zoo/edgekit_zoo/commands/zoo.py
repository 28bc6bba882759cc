import click

from edgekit.cli.command import Command, print_json
from edgekit.cli.terminal import print_table


@click.command(cls=Command)
def zoo(as_json: bool) -> None:
    """List the models that have a short name."""
    from edgekit_zoo.catalog import catalog

    entries = catalog().values()
    if as_json:
        print_json({"models": [entry.model_dump() for entry in entries]})
        return
    print_table(
        (
            (
                entry.name,
                entry.task,
                f"{entry.million_parameters:,g}M",
                entry.license + (", gated" if entry.gated else ""),
                entry.hub_id or entry.architecture,
            )
            for entry in entries
        ),
        header=("Name", "Task", "Size", "Licence", "Source"),
    )
