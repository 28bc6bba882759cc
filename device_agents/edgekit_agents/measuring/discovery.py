"""Finding the devices that are attached, and asking each what it is."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

from pydantic import BaseModel

from edgekit.errors import EdgekitError
from edgekit_agents.devices import DeviceSpec, Facts, open_device
from edgekit_agents.devices.iphone_tools import installed_tool
from edgekit_agents.measuring.readiness import power_source
from edgekit_agents.status import DeviceError, Status
from edgekit_agents.transports.adb_server import list_devices


class Found(BaseModel):
    url: str
    status: Status
    message: str | None = None
    facts: Facts | None = None
    #: The sensor that energy would come from, or why there is none.
    power_source: str | None = None
    no_power: str | None = None


def attached() -> list[str]:
    """Lists this machine and the attached phones.

    What is missing on the host is left to ``edgekit doctor``.
    """
    urls = ["local"]
    with suppress(EdgekitError):
        urls += [f"adb://{row.serial}" for row in list_devices()]
    with suppress(EdgekitError):
        urls += [f"ios://{phone.identity}" for phone in installed_tool().phones()]
    return urls


def describe(url: str) -> Found:
    spec = DeviceSpec.from_url(url)
    with closing(open_device(spec)) as device:
        found = Found(url=url, status="ok")
        try:
            found.facts = device.facts()
            logs = device.read_sensors(found.facts.sensors)
            source, reason = power_source(logs, spec, wanted=True)
            found.power_source, found.no_power = source, reason or None
        except DeviceError as error:
            if error.status == "charging":
                found.no_power = str(error)
            else:
                found.status, found.message = error.status, str(error)
        return found


def describe_all(urls: Sequence[str]) -> list[Found]:
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(describe, urls))
