"""What a benchmark needs from a device."""

from collections.abc import Iterator
from typing import Protocol

from edgekit._plugins import load_plugin
from edgekit._runner.protocol import Event, Job


class Device(Protocol):
    def run(self, job: Job) -> Iterator[Event]:
        """Start a runner on the job, and yield its events until it ends."""


def open_device(url: str) -> Device:
    device: Device = load_plugin("device", url.partition("://")[0])(url)
    return device
