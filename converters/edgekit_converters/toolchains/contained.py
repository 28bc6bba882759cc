"""Calling a vendor's toolchain in another process, where it may crash or talk without harm.

No pool of processes fits. ``multiprocessing`` runs the user's script again, and loky starts with
``-m``, which would import from the working folder, and that may be an untrusted checkpoint's.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from edgekit.common.progress import report
from edgekit.errors import EdgekitError

# With -m, a file in the working folder could take the place of a vendor's module.
_START = "import sys; sys.path = [*filter(None, sys.path)]; import {0}; {0}.main()"
#: A function, or its name as ``module:name`` if only the worker may import its module.
_Function = str | Callable[..., Any]
WORKER = [sys.executable, "-c", _START.format("edgekit_converters.toolchains.worker")]

_workers: ContextVar[dict[str, "_Worker"] | None] = ContextVar("workers", default=None)


class ToolchainError(EdgekitError):
    def __init__(self, message: str, log: Path) -> None:
        super().__init__(f"{message} Its log is {log}.")
        self.log = log


class _Worker:
    def __init__(self, modules: Sequence[str] = ()) -> None:
        self._litter = tempfile.TemporaryDirectory(prefix="edgekit-", ignore_cleanup_errors=True)
        env = os.environ | dict.fromkeys(("TMPDIR", "TEMP"), self._litter.name)
        # Outside the work folder, so that it is still there when an error names it.
        with tempfile.NamedTemporaryFile(prefix="edgekit-", suffix=".log", delete=False) as log:
            self.log, pipe = Path(log.name), subprocess.PIPE
            self._process = subprocess.Popen(
                [*WORKER, *modules], stdin=pipe, stdout=pipe, stderr=log, env=env
            )
        self.busy = self.failed = False

    def items(self, vendor: str, function: _Function, arguments: tuple[Any, ...]) -> Iterator[Any]:
        process, doing = self._process, "starting"
        assert process.stdin is not None and process.stdout is not None
        self.busy = True
        try:
            pickle.dump((function, arguments), process.stdin)
            process.stdin.flush()
            while True:
                kind, content = pickle.load(process.stdout)  # From our own process.
                if kind == "progress":
                    doing = content[0][0].lower() + content[0][1:]
                    report(*content)
                elif kind == "item":
                    yield content
                else:
                    break
        except (EOFError, OSError, pickle.UnpicklingError):
            code, self.failed = process.wait(), True
            end = f"crashed with {signal.Signals(-code).name}" if code < 0 else "ended"
            raise ToolchainError(f"{vendor} {end} while {doing}.", self.log) from None
        self.busy = False
        if kind == "refused":
            raise content
        if kind == "failed":
            self.failed = True
            raise ToolchainError(f"{vendor} failed while {doing}: {content}", self.log)

    def close(self) -> None:
        self._process.kill()
        with suppress(OSError):
            self._process.__exit__(None, None, None)
        self._litter.cleanup()
        if not self.failed:
            self.log.unlink(missing_ok=True)


@contextmanager
def reused_workers() -> Iterator[None]:
    """Toolchains take many seconds to import, so within this, each starts once."""
    if _workers.get() is not None:
        yield
        return
    started: dict[str, _Worker] = {}
    token = _workers.set(started)
    try:
        yield
    finally:
        _workers.reset(token)
        for worker in started.values():
            worker.close()


def start_early(vendor: str, modules: Sequence[str]) -> None:
    """Within ``reused_workers``, has a worker import its modules while this process goes on."""
    if (started := _workers.get()) is not None and vendor not in started:
        started[vendor] = _Worker(modules)


def stream(vendor: str, function: _Function, *arguments: Any) -> Iterator[Any]:
    """Calls ``function`` in a worker, and yields what it yields. Its progress is reported here."""
    with ExitStack() as stack:
        if (started := _workers.get()) is None:
            stack.callback((worker := _Worker()).close)
        else:
            if (earlier := started.get(vendor)) and (earlier.busy or earlier.failed):
                started.pop(vendor).close()
            worker = started[vendor] = started.get(vendor) or _Worker()
        yield from worker.items(vendor, function, arguments)


def call(vendor: str, function: _Function, *arguments: Any) -> Any:
    [result] = stream(vendor, function, *arguments)
    return result
