"""Android over plain TCP (``adb tcpip 5555``), with no SDK and no server."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from edgekit.common.plugins import need
from edgekit.errors import InputError
from edgekit_agents.status import DeviceError
from edgekit_agents.transports import (
    ALLOW_DEBUGGING,
    COMMAND_S,
    CONNECT_S,
    Completed,
    adb_error,
    from_exit_marker,
    with_exit_marker,
)

# An overall timeout does not lift these, and their defaults are ten seconds.
_PATIENCE = {"transport_timeout_s": COMMAND_S, "read_timeout_s": COMMAND_S}


def _signer() -> Any:
    """Returns adb's own key, so that a phone that trusts this computer trusts this too."""
    key = Path("~/.android/adbkey").expanduser()
    if not key.exists():
        key.parent.mkdir(exist_ok=True)
        need("adb_shell.auth.keygen", "devices").keygen(str(key))
        key.chmod(0o600)
    return need("adb_shell.auth.sign_cryptography", "devices").CryptographySigner(str(key))


def _new_link(host: str, port: int) -> Any:
    """adb-shell takes a closed socket for a slow one, and would spin until its timeout."""
    socket = need("adb_shell.transport.tcp_transport", "devices").TcpTransport(host, port)
    read = socket.bulk_read

    def read_or_fail(count: int, timeout_s: float | None) -> Any:
        if not (data := read(count, timeout_s)):
            raise ConnectionResetError("the link dropped")
        return data

    socket.bulk_read = read_or_fail
    device = need("adb_shell.adb_device", "devices").AdbDevice
    return device(socket, default_transport_timeout_s=CONNECT_S)


class AdbTcpTransport:
    def __init__(self, address: str) -> None:
        parts = re.fullmatch(r"([\w.-]+)(?::(\d{1,5}))?", address)
        if not parts or int(parts[2] or 0) > 65535:
            raise InputError(f"adb+tcp://{address} is not adb+tcp://HOST[:PORT].")
        self._address, self._place = address, (parts[1], int(parts[2] or 5555))
        need("adb_shell", "devices")
        self._link: Any = None

    @contextmanager
    def _device(self) -> Iterator[Any]:
        asked: list[object] = []
        try:
            if self._link is None:
                self._link = _new_link(*self._place)
                self._link.connect([_signer()], auth_callback=asked.append)
            yield self._link
        except Exception as error:  # adb-shell's exceptions share no base.
            self.close()
            if isinstance(error, DeviceError):
                raise
            if asked:
                message = f"{self._address} is unauthorized. {ALLOW_DEBUGGING}"
                raise DeviceError("unauthorized", message) from error
            advice = " Wireless debugging needs adb://." if "STLS" in str(error) else ""
            raise adb_error(f"Cannot reach {self._address}: {error}.{advice}") from error

    def shell(self, script: str) -> Completed:
        with self._device() as device:
            output = device.shell(with_exit_marker(script), decode=False, **_PATIENCE)
            return from_exit_marker(output, self._address)

    def push(self, local: Path, remote: str) -> None:
        with self._device() as device:
            device.push(str(local), remote, **_PATIENCE)

    def close(self) -> None:
        if self._link:
            with suppress(OSError):
                self._link.close()
        self._link = None
