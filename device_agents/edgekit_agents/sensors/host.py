"""Sensors that a program on the host prints: an external meter, or an iPhone's battery."""

import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from edgekit_agents.sensors.gauge import Hints
from edgekit_agents.sensors.parsers.meters import read_capture
from edgekit_agents.sensors.telemetry import Telemetry, from_capture
from edgekit_agents.status import DeviceError

_GRACE_S = 5


class HostSensor:
    """Runs a sensor's command, and keeps what it prints and when each piece arrived."""

    def __init__(self, command: Sequence[str]) -> None:
        self._pieces: list[tuple[float, bytes]] = []
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONUNBUFFERED": "1"},
                start_new_session=True,
            )
        except OSError as error:
            raise DeviceError("bad-input", f"Cannot run {command[0]}: {error.strerror}.") from error
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as pipe:
            while piece := os.read(pipe.fileno(), 1 << 16):
                self._pieces.append((time.time(), piece))

    def wait_for_lines(self, count: int, timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        while self.text().count("\n") < count and self._reader.is_alive():
            if time.monotonic() > deadline:
                return
            time.sleep(0.05)

    def __enter__(self) -> "HostSensor":
        return self

    def __exit__(self, *_: object) -> None:
        for number in (signal.SIGINT, signal.SIGKILL):
            if self._process.poll() is None:
                with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(self._process.pid, number)
                    self._process.wait(_GRACE_S)
        self._reader.join(_GRACE_S)

    def text(self) -> str:
        text = b"".join(piece for _, piece in self._pieces).decode(errors="replace")
        return text[: text.rfind("\n") + 1]

    def stamped(self, offset_s: float) -> str:
        """Returns each line after the time of its arrival, moved to another clock."""
        lines, rest = [], b""
        for arrival_s, piece in self._pieces:
            *whole, rest = (rest + piece).split(b"\n")
            stamp = f"@ {arrival_s + offset_s:.6f}"
            lines += [f"{stamp}\n{line.decode(errors='replace')}\n" for line in whole]
        return "".join(lines)

    def capture(self, hints: Hints, offset_s: float) -> Telemetry:
        """Reads what a meter printed.

        No row arrives before it was measured, so the promptest one places the meter's clock.
        """
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "meter.csv")).write_text(self.text(), encoding="utf-8")
            log = from_capture(read_capture(path, hints.decimal), hints)
        assert log.times_s is not None
        arrivals = np.array([arrival_s for arrival_s, _ in self._pieces])
        lines = np.cumsum([piece.count(b"\n") for _, piece in self._pieces])
        rows = lines - 1 - (lines[-1] - len(log.times_s))
        start_s = (arrivals[rows >= 0] - log.times_s[rows[rows >= 0]]).min()
        log.times_s = log.times_s + start_s + offset_s
        return log
