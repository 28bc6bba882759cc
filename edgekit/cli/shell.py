"""The ``edgekit`` command. Verbs import their work when called, so that ``--help`` is instant."""

import io
import signal
import sys
from types import FrameType

import click

from edgekit.cli.command import INTERRUPTED, interrupted
from edgekit.common.plugins import load_plugin, registered
from edgekit.version import __version__


class _Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(registered("command"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return load_plugin("command", cmd_name) if cmd_name in registered("command") else None


@click.group(cls=_Verbs, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="edgekit")
@click.option("--debug", is_flag=True, hidden=True)
def shell(debug: bool) -> None:
    """Quantize, compile, verify and run models for phones and edge boards."""


def main() -> None:
    # A polite kill unwinds like Ctrl-C, so that half-written folders are removed.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A model can say what a console cannot show.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)
    try:
        shell(prog_name="edgekit")
    except (Exception, SystemExit) as error:
        # click makes status 1 of a Ctrl-C that comes before the verb has begun.
        if interrupted.is_set() and not (isinstance(error, SystemExit) and not error.code):
            sys.exit(INTERRUPTED)
        raise


def _interrupt(number: int, frame: FrameType | None) -> None:
    interrupted.set()
    raise KeyboardInterrupt
