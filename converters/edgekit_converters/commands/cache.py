import shutil
from datetime import datetime

import click

from edgekit.cli.command import Command, print_json

# The cache's other folders hold runs that may be under way.
_OTHERS = {"tensorrt": "TensorRT engines", "runner": "runners and libraries for boards"}


@click.command(cls=Command)
@click.option("--clear", is_flag=True, help="Remove all that is listed.")
def cache(clear: bool, as_json: bool) -> None:
    """Show or clear the work that is kept for later."""
    from edgekit.cli.terminal import megabytes, print_table
    from edgekit.common.cache import cache_root
    from edgekit_converters.pipeline.cache import SECTION, Entry, entries, size_of

    root = cache_root()
    found = entries(root / SECTION)
    for name, what in _OTHERS.items():
        if (folder := root / name).is_dir():
            found.append(Entry(folder, what, size_of(folder), folder.stat().st_mtime))
    total = sum(entry.size_bytes for entry in found)
    for name in (SECTION, *_OTHERS) if clear else ():
        if (root / name).exists():
            shutil.rmtree(root / name)
    if as_json:
        listed = [vars(entry) | {"folder": str(entry.folder)} for entry in found]
        print_json({"folder": str(root), "size_bytes": total, "entries": listed, "cleared": clear})
        return
    if found:
        used = (f"{datetime.fromtimestamp(entry.used_unix_s):%Y-%m-%d %H:%M}" for entry in found)
        rows = (
            (e.what, megabytes(e.size_bytes), when) for e, when in zip(found, used, strict=True)
        )
        print_table(rows, ("What", "Size", "Last used"))
    click.echo(f"{megabytes(total)} {'removed from' if clear else 'in'} {root}")
