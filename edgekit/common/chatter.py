"""Runtimes that talk on stderr as they load, and have no switch for it."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from edgekit.common.locks import ForkSafeLock

_STDERR = 2
_lock = ForkSafeLock()


@contextmanager
def without_chatter(pattern: bytes) -> Iterator[None]:
    """Drops the lines that match. All others, such as another thread's, follow at the end."""
    if sys.__stderr__ is None:
        yield
        return
    with _lock, tempfile.TemporaryFile() as held:
        real = os.dup(_STDERR)
        os.dup2(held.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(real, _STDERR)
            held.seek(0)
            with suppress(OSError), os.fdopen(real, "wb") as stderr:
                stderr.writelines(line for line in held if not re.search(pattern, line))
