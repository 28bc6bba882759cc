"""Using the library that wrote a checkpoint: in silence, offline, and with none of its code."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from io import StringIO
from typing import Any

from edgekit.errors import InputError, without_warnings
from edgekit.version import installed_versions

#: The arguments of every ``from_pretrained``.
SAFELY: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}


def installed(distribution: str) -> str | None:
    """Returns a library's name and version, as ``LibraryCheck`` has them, with no import."""
    version = installed_versions([distribution]).get(distribution)
    return version and f"{distribution} {version}"


@contextmanager
def quiet() -> Iterator[None]:
    """Hides logs, warnings and progress bars."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with without_warnings(), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(before)


@contextmanager
def loading(library: str, source: str) -> Iterator[None]:
    """Silences a library while it reads a source, and turns its failure into an ``InputError``."""
    try:
        with quiet():
            yield
    except InputError:
        raise
    except Exception as error:  # These libraries have no base class of their own.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{library} cannot load {source}: {cause}") from error
