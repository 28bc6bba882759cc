from pathlib import Path

import click

from edgekit.cli.command import PATH, Command, print_json
from edgekit.cli.terminal import print_table, progress_bars
from edgekit.native.build import LIBRARY_PLATFORMS


@click.command(cls=Command)
@click.option(
    "--platform",
    default="host",
    help=f"One of {', '.join(LIBRARY_PLATFORMS)}.",
    show_default=True,
)
@click.option(
    "--text",
    is_flag=True,
    help="Add the tokenizer, chat templates, JSON and tools. This needs Rust, which is fetched if "
    "it is missing.",
)
@click.option("-o", "--output", type=PATH, required=True, help="The folder to write into.")
def library(platform: str, text: bool, output: Path, as_json: bool) -> None:
    """Write the C header and the engine's library, for an app in any language."""
    from edgekit.native.build.folder import write_library

    with progress_bars():
        paths = write_library(platform.strip().lower(), output.expanduser(), text=text)
    if as_json:
        print_json({"folder": str(output), "files": list(map(str, paths))})
    else:
        print_table((str(path), f"{path.stat().st_size / 1e3:,.1f} kB") for path in paths)
