"""The named ways in which a trial can end."""

from typing import Literal

from edgekit.errors import EdgekitError

Status = Literal[
    "ok",
    "unauthorized",
    "offline",
    "host-key",
    "disk-full",
    "out-of-memory",
    "hang",
    "charging",
    "low-battery",
    "no-runner",
    "wrong-results",
    "bad-input",
    "setting-refused",
    "failed",
]

#: After one of these, the device's other trials would fare no better. The model is not at fault.
DEVICE_IS_LOST = ("offline", "unauthorized", "host-key", "charging", "low-battery")


class DeviceError(EdgekitError):
    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.exit_code = 3 if status == "wrong-results" else 1

    @staticmethod
    def of_output(what: str, output: str) -> "DeviceError":
        full = "No space left" in output or "quota exceeded" in output
        last_lines = " ".join(output.strip().split("\n")[-2:])[-400:]
        return DeviceError("disk-full" if full else "failed", f"{what}: {last_lines}")
