"""What every verb shares: ``--json``, ``--debug``, one-message errors and exit codes."""

import json
import traceback
import warnings
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from threading import Event
from typing import Any

import click

from edgekit.errors import EdgekitError, with_flags

INTERRUPTED = 130

#: Set by Ctrl-C. A library that is being imported may turn that into any error, or swallow it.
interrupted = Event()

_PARTIAL = "edgekit.partial"


def print_json(value: dict[str, Any]) -> None:
    click.echo(json.dumps(value, indent=2, allow_nan=False))


def say(news: str) -> None:
    """Prints a line for people on standard error, which leaves standard output to the result."""
    click.echo(printable(news), err=True)


def keep_on_failure(keys: dict[str, Any]) -> None:
    """Makes ``--json`` print these keys beside ``error``, if the command fails from here on."""
    click.get_current_context().meta[_PARTIAL] = keys


class Command(click.Command):
    """A command with ``--json`` and ``--debug``. Its callback takes ``as_json``."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params += [
            click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON object."),
            click.Option(["--debug"], is_flag=True, help="Add the traceback to an error."),
        ]

    def invoke(self, ctx: click.Context) -> Any:
        debug = ctx.params.pop("debug") or ctx.find_root().params.get("debug")
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except (Exception, KeyboardInterrupt) as error:
            if debug:
                traceback.print_exc()
            message, exit_code = _explain(error)
            message = in_command_words(message)
            say(f"Error: {message}")
            if ctx.params["as_json"]:
                print_json({"error": message, **ctx.meta.get(_PARTIAL, {})})
            ctx.exit(exit_code)


def _explain(error: BaseException) -> tuple[str, int]:
    if isinstance(error, KeyboardInterrupt) or interrupted.is_set():
        return "Interrupted.", INTERRUPTED
    if isinstance(error, EdgekitError):
        return str(error), error.exit_code
    if isinstance(error, MemoryError):
        return "Out of memory. Use a smaller model or context.", 1
    if isinstance(error, OSError):
        return str(error), 1
    return f"Unexpected {type(error).__name__}: {error}. --debug shows where.", 1


def _show_warning(message: Warning | str, *details: Any, **named: Any) -> None:
    say(f"Warning: {in_command_words(str(message))}")


def in_command_words(message: str) -> str:
    """Respells the Python options in a message as the running command's flags."""
    context = click.get_current_context(silent=True)  # Other threads have none.
    options = context.command.params if context else []
    return with_flags(message, {flag for option in options for flag in option.opts})


def printable(text: str) -> str:
    """Returns text from a bundle or a model, without the control codes that would drive a
    terminal.
    """
    return text.translate(_CONTROL_CODES)


_CONTROL_CODES = dict.fromkeys((*range(9), *range(11, 32), *range(127, 160)), "�")
_CONTROL_CODES[ord("\r")] = ""

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def together(*options: Decorator) -> Decorator:
    return lambda callback: reduce(lambda inner, option: option(inner), options[::-1], callback)


PATH = click.Path(path_type=Path)
bundle_argument: Decorator = click.argument("bundle", type=PATH)
device_option: Decorator = click.option(
    "--device", default="local", help="Run on local, ssh://USER@HOST, adb://[SERIAL] or ios://UDID."
)
cores_option: Decorator = click.option("--cores", help="Run only on these cores, such as 4-7.")
fallback_option: Decorator = click.option(
    "--allow-fallback", is_flag=True, help="Use the CPU if the bundle's GPU or NPU is absent."
)
threads_option: Decorator = click.option(
    "--threads", type=int, help="CPU threads to use.  [default: one per core, at most 8]"
)
