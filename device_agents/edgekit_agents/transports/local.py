"""This machine."""

import shutil
import subprocess
from pathlib import Path

from edgekit.errors import InputError
from edgekit_agents.transports import Completed, Transport


class LocalTransport(Transport):
    def shell(self, script: str) -> Completed:
        if shutil.which("sh") is None:
            raise InputError("The local device needs Linux or macOS. On Windows, use WSL.")
        done = subprocess.run(
            ["sh", "-c", script],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        return Completed(done.returncode, done.stdout.decode(errors="replace"))

    def push(self, local: Path, remote: str) -> None:
        shutil.copyfile(local, remote)
