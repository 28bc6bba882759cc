"""Ways to reach a device's shell. Each connects when first used, and again after a failure."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from edgekit_agents.status import DeviceError

CONNECT_S = 15
#: A command may be silent for this long, as it is when it hashes a large bundle.
COMMAND_S = 600

ALLOW_DEBUGGING = "Unlock it, and allow debugging from this computer."
_MARKER = "edgekit-exit:"


@dataclass(frozen=True)
class Completed:
    code: int
    #: Standard output and standard error together.
    output: str


class Transport(Protocol):
    """A way to a device's shell. Its failures are ``DeviceError``."""

    def shell(self, script: str) -> Completed:
        """Runs a script with ``sh``."""

    def push(self, local: Path, remote: str) -> None: ...

    def close(self) -> None:
        """Ends the connection, if there is one."""
        return


def adb_error(message: str) -> DeviceError:
    return DeviceError("disk-full" if "No space left" in message else "offline", message)


def with_exit_marker(script: str) -> str:
    """Makes a script print its exit status.

    adb's plain shell gives no exit status, and a dropped link looks like the end.
    """
    return f'(\n{script}\n) 2>&1; echo "{_MARKER}$?"'


def from_exit_marker(output: bytes, serial: str) -> Completed:
    text, _, code = output.decode(errors="replace").replace("\r\n", "\n").rpartition(_MARKER)
    if not (code.endswith("\n") and code.strip().isdecimal()):
        raise DeviceError("offline", f"The link to {serial} dropped.")
    return Completed(int(code), text)
