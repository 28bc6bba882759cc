import click

from edgekit.cli.command import Command, print_json


@click.command(cls=Command)
def targets(as_json: bool) -> None:
    """List the targets, with their models and quantizations."""
    from edgekit.cli.terminal import print_table
    from edgekit_converters.targets import all_targets
    from edgekit_converters.targets.table import HEADER, described, row

    if as_json:
        print_json({"targets": list(map(described, all_targets()))})
        return
    rows = [(*row(t), "yes" if t.is_installed else f"extra: {t.name}") for t in all_targets()]
    print_table(rows, (*HEADER, "Installed"))
