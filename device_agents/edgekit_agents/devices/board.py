"""A Jetson, a Raspberry Pi, a Mac or any other machine with sshd and Python."""

import json
import shlex
from pathlib import Path

from edgekit.files.text import sha256_of
from edgekit_agents.devices import DeviceSpec, Settings, python_runner
from edgekit_agents.devices.shell import ShellDevice
from edgekit_agents.status import DeviceError
from edgekit_agents.transports.ssh import SshTransport


class SshDevice(ShellDevice):
    runtimes = frozenset(python_runner.ENGINES)

    def __init__(self, spec: DeviceSpec) -> None:
        super().__init__(spec, SshTransport(spec.address))
        self._import_path: list[str] = []

    @property
    def _python(self) -> str:
        python = self._spec.python
        return f"{self._probed[0].get('home')}/{python[2:]}" if python[:2] == "~/" else python

    def install_runner(self) -> None:
        """Installs the runner beside the board's own packages, and changes none of those."""
        if self._import_path:
            return
        done = self._transport.shell(shlex.join([self._python, "-c", python_runner.PROBE]))
        said = next((line for line in done.output.split("\n") if line.startswith('{"')), None)
        if done.code or not said:
            raise DeviceError(
                "no-runner",
                f"{self._spec.url} has no working {self._python}. Install Python 3.10 or later, "
                f"or name it: {self._spec.url}?python=PATH.",
            )
        board = json.loads(said)
        libraries = python_runner.zipped_libraries(board, self._spec.url)
        archives = filter(None, (python_runner.zipped_runner(board), libraries))
        self._import_path = list(map(self._unpacked, archives))

    def _unpacked(self, zipped: Path) -> str:
        """Unpacks an archive on the board, once. A native library cannot be loaded from a zip."""
        folder = f"{self._home}/runner/{zipped.name.partition('-')[0]}-{sha256_of(zipped)[:16]}"
        place, new = shlex.quote(folder), shlex.quote(f"{folder}.new")
        if self._transport.shell(f"[ -d {place} ]").code:
            archive = f"{self.put({zipped.name: zipped}, 'runner')}/{zipped.name}"
            unzip = shlex.join([self._python, "-m", "zipfile", "-e", archive, f"{folder}.new"])
            moves = f"mv {new} {place} && rm {shlex.quote(archive)}"
            self._sh(f"rm -rf {new} && {unzip} && {moves}", "unpack the runner")
        return folder

    def _runner(self, job_file: str, settings: Settings) -> list[str]:
        start = (
            "import sys, runpy; sys.path[:0] = {!r}; runpy.run_module({!r}, run_name='__main__')"
        )
        return [self._python, "-c", start.format(self._import_path, "edgekit._runner"), job_file]
