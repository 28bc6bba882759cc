"""``edgekit serve`` in a process of its own."""

import os
import re
import subprocess
from contextlib import contextmanager

from tests.support.tools import EDGEKIT


@contextmanager
def served(bundle, *flags, **environment):
    """Serves a bundle, and gives the URL."""
    command = [*EDGEKIT, "serve", bundle, "--port", "0", "--threads", "1", *map(str, flags)]
    options = {"stdout": subprocess.PIPE, "text": True, "env": os.environ | environment}
    with subprocess.Popen(command, **options) as server:
        try:
            yield re.search(r"http\S+/v1", server.stdout.readline())[0]
            assert server.poll() is None
        finally:
            server.kill()
