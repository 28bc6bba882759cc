"""An Android phone."""

from edgekit._errors import InputError
from edgekit_agents.devices import DeviceSpec
from edgekit_agents.devices.shell import ShellDevice
from edgekit_agents.transports.adb_server import AdbServerTransport
from edgekit_agents.transports.adb_tcp import AdbTcpTransport


class AndroidDevice(ShellDevice):
    fixable = frozenset({"threads", "cores", "screen", "brightness", "power_mode"})

    def __init__(self, spec: DeviceSpec) -> None:
        if not spec.address:
            raise InputError("Name the phone: adb://SERIAL. `edgekit devices` lists them.")
        direct = spec.url.lower().startswith("adb+tcp")
        super().__init__(spec, (AdbTcpTransport if direct else AdbServerTransport)(spec.address))

    def _default_folder(self) -> str:
        return "/data/local/tmp/edgekit"
