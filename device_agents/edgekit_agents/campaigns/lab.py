"""Stations on other hosts. A Dask worker holds a device as the resource ``device-NAME``."""

import asyncio
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from edgekit.common.host import cache_folder
from edgekit.common.plugins import need
from edgekit.errors import EdgekitError
from edgekit.files.schema import changed
from edgekit.files.text import sha256_of
from edgekit_agents.devices import DeviceSpec, Facts
from edgekit_agents.measuring.measurement import Measurement, Subject
from edgekit_agents.measuring.outcomes import Outcome
from edgekit_agents.measuring.station import Station
from edgekit_agents.status import DeviceError

_PIECE = 32 << 20
_LOOK_S = 2

#: The stations that are open in this Dask worker.
_stations: dict[str, Station] = {}


def _at_station(key: str, spec: DeviceSpec, method: str, *arguments: Any) -> Any:
    if key not in _stations:
        _stations[key] = Station(spec)
    return getattr(_stations.pop(key) if method == "close" else _stations[key], method)(*arguments)


def _copy_of(relative: str, digest: str) -> tuple[Path, bool]:
    """Returns a file's place on the worker, and whether it is there already."""
    path = cache_folder("lab") / relative
    return path, path.is_file() and sha256_of(path) == digest


def _write_piece(path: Path, offset: int, piece: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("r+b" if offset else "wb") as file:
        file.seek(offset)
        file.write(piece)
    path.chmod(0o755)


class RemoteStation:
    """The hosts share no disk: files go to the worker, and results come back."""

    def __init__(self, client: Any, name: str, spec: DeviceSpec) -> None:
        self._client, self._name, self._spec = client, name, spec
        self._resource, self._key = f"device-{name}", secrets.token_hex(8)
        self._shipped: dict[str, Subject] = {}

    def _check_worker(self) -> None:
        workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
        if not any(self._resource in worker["resources"] for worker in workers):
            self._shipped.clear()
            advice = f"Start one: dask worker ADDRESS --resources {self._resource}=1"
            raise DeviceError("offline", f"No worker holds {self._name}. {advice}")

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self._check_worker()
        holder = {self._resource: 1}
        future = self._client.submit(function, *arguments, resources=holder, pure=False)
        try:
            while True:
                with suppress(TimeoutError, asyncio.TimeoutError):
                    return future.result(_LOOK_S)
                self._check_worker()
        except need("distributed", "lab").KilledWorker as error:
            raise DeviceError("offline", f"The worker that holds {self._name} died.") from error
        finally:
            future.cancel()

    def _ship(self, subject: Subject) -> Subject:
        files = {}
        for name, path in subject.files.items():
            relative = f"{self._key_of_device}/{subject.place}/{name}"
            files[name], present = self._call(_copy_of, relative, sha256_of(path))
            with path.open("rb") as file:
                for offset in () if present else range(0, path.stat().st_size or 1, _PIECE):
                    self._call(_write_piece, files[name], offset, file.read(_PIECE))
        return changed(subject, files=files)

    @property
    def _key_of_device(self) -> str:
        """Two workers on one host must not write the same file."""
        return self._name.encode().hex()[:64]

    def present_facts(self) -> Facts | None:
        with suppress(DeviceError):
            facts: Facts | None = self._call(_at_station, self._key, self._spec, "present_facts")
            return facts
        return None

    def run(self, measurement: Measurement) -> Outcome:
        try:
            if measurement.subject.sha256 not in self._shipped:
                self._shipped[measurement.subject.sha256] = self._ship(measurement.subject)
            measurement = changed(measurement, subject=self._shipped[measurement.subject.sha256])
            outcome: Outcome = self._call(_at_station, self._key, self._spec, "run", measurement)
            return outcome
        except DeviceError as error:
            return Outcome(error.status, str(error))

    def release(self, run_id: str) -> None:
        with suppress(DeviceError):
            self._call(_at_station, self._key, self._spec, "release", run_id)

    def close(self) -> None:
        with suppress(DeviceError):
            self._call(_at_station, self._key, self._spec, "close")


@contextmanager
def connected(address: str) -> Iterator[Any]:
    try:
        client = need("distributed", "lab").Client(address, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        if isinstance(error, EdgekitError):
            raise
        raise EdgekitError(f"Cannot reach the Dask scheduler at {address}: {error}") from error
    with client:
        yield client
