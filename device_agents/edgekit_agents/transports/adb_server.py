"""Android through the adb server, which also serves USB and wireless debugging."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from subprocess import SubprocessError
from typing import Any

from edgekit.common.plugins import need
from edgekit.errors import InputError
from edgekit_agents.status import DeviceError, Status
from edgekit_agents.transports import (
    ALLOW_DEBUGGING,
    COMMAND_S,
    CONNECT_S,
    Completed,
    adb_error,
    from_exit_marker,
    with_exit_marker,
)

_STATES = "device|offline|unauthorized|authorizing|connecting|no permissions|recovery|sideload"
_ROW = re.compile(
    rf"(?m)^([^*\s].*?)\s+({_STATES}|bootloader|rescue|host|detached|unknown)(?!\S)(.*)$"
)
_ADVICE = {
    "unauthorized": ALLOW_DEBUGGING,
    "authorizing": ALLOW_DEBUGGING,
    "no permissions": "Add a udev rule for it, or join the plugdev group.",
}


@dataclass(frozen=True)
class Listed:
    serial: str
    state: str
    model: str | None


def parse_devices(text: str) -> list[Listed]:
    """Reads what ``adb devices -l`` prints."""
    rows = []
    for serial, state, rest in _ROW.findall(text.replace("\r", "")):
        model = re.search(r"\bmodel:(\S+)", rest)
        rows.append(Listed(serial, state, model[1] if model else None))
    return rows


@contextmanager
def _client() -> Iterator[Any]:
    """Gives a client of the server at ANDROID_ADB_SERVER_PORT, and starts one if there is none."""
    adbutils = need("adbutils", "devices")
    try:
        yield adbutils.AdbClient(socket_timeout=COMMAND_S)
    except (adbutils.AdbError, OSError, EOFError, RuntimeError, SubprocessError) as error:
        raise adb_error(f"adb failed: {error}.") from error


def list_devices() -> list[Listed]:
    with _client() as client, client.make_connection(timeout=CONNECT_S) as connection:
        connection.send_command("host:devices-l")
        connection.check_okay()
        return parse_devices(connection.read_string_block())


def only_phone() -> str:
    serials = [row.serial for row in list_devices()]
    if not serials:
        raise InputError("No phone is attached. Plug one in, and turn on USB debugging.")
    if len(serials) > 1:
        urls = ", ".join(f"adb://{serial}" for serial in serials)
        raise InputError(f"Several phones are attached. Choose one with `device=`: {urls}.")
    return serials[0]


class AdbServerTransport:
    def __init__(self, serial: str) -> None:
        """An empty serial stands for the only phone that is attached."""
        self._given, self._checked = serial, False

    @cached_property
    def _serial(self) -> str:
        return self._given or only_phone()

    def _state(self) -> str:
        return next((row.state for row in list_devices() if row.serial == self._serial), "absent")

    @contextmanager
    def _device(self) -> Iterator[Any]:
        checked, self._checked = self._checked, False
        with _client() as client:
            state = "device" if checked else self._state()
            if state in ("absent", "offline") and re.fullmatch(r"[\w.-]+:\d+", self._serial):
                if state == "offline":
                    client.disconnect(self._serial)
                client.connect(self._serial, timeout=CONNECT_S)
                state = self._state()
            if state != "device":
                advice = _ADVICE.get(state, "Check its cable or its network.")
                status: Status = "unauthorized" if state in _ADVICE else "offline"
                raise DeviceError(status, f"adb says that {self._serial} is {state}. {advice}")
            yield client.device(self._serial)
        self._checked = True

    def shell(self, script: str) -> Completed:
        with self._device() as device:
            output = device.shell(with_exit_marker(script), encoding=None, rstrip=False)
            return from_exit_marker(output, self._serial)

    def push(self, local: Path, remote: str) -> None:
        with self._device() as device:
            device.sync.push(local, remote)

    def close(self) -> None:
        self._checked = False
