"""The two programs that can drive an iPhone. pymobiledevice3 is GPL, so it is never imported."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from edgekit.errors import InputError
from edgekit_agents.devices import Facts
from edgekit_agents.status import DeviceError
from edgekit_agents.transports import COMMAND_S

PYMOBILEDEVICE = "pymobiledevice3"

_MOUNTING = {
    PYMOBILEDEVICE: f"{PYMOBILEDEVICE} mounter auto-mount",
    "xcrun": "xcrun devicectl device info ddiServices --device UDID",
}


def call(*command: str | Path) -> str:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=COMMAND_S
        )
    except subprocess.TimeoutExpired as error:
        raise DeviceError("offline", f"{command[0]} got no answer from the iPhone.") from error
    # pymobiledevice3 may exit with 0 after saying this.
    if re.search(r"(?i)developer ?disk ?image", done.stderr) and (
        done.returncode or "Failed to start service" in done.stderr
    ):
        raise DeviceError(
            "no-runner",
            "The iPhone's developer disk image is not mounted, as after each restart. Unlock the "
            f"phone, turn on Developer Mode, and run: {_MOUNTING[str(command[0])]}",
        )
    if done.returncode:
        error_ = DeviceError.of_output(f"{command[0]} failed", done.stderr or done.stdout)
        said = str(error_).lower()
        if any(word in said for word in ("pair", "trust", "locked", "developer mode")):
            raise DeviceError(
                "unauthorized", f"{error_} Unlock the iPhone, and trust this computer."
            )
        raise error_
    return done.stdout


class Devicectl:
    def _device(self, udid: str, verb: str, *rest: str | Path) -> None:
        call("xcrun", "devicectl", "device", *verb.split(), "--device", udid, *rest)

    def phones(self) -> list[Facts]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "devices.json")
            call("xcrun", "devicectl", "list", "devices", "--json-output", path)
            devices = json.loads(path.read_bytes())["result"]["devices"]
        return [
            Facts(
                identity=device["hardwareProperties"]["udid"],
                system=f"iOS {device.get('deviceProperties', {}).get('osVersionNumber')}",
                model=device["hardwareProperties"].get("productType"),
            )
            for device in devices
            if "udid" in device.get("hardwareProperties", {})
            and device.get("connectionProperties", {}).get("tunnelState") != "unavailable"
        ]

    def install(self, udid: str, file: Path) -> None:
        self._device(udid, "install app", file)

    def _copy(self, udid: str, app: str, way: str, source: str | Path, to: str | Path) -> None:
        domain = "--domain-type", "appDataContainer", "--domain-identifier", app
        self._device(udid, f"copy {way}", *domain, "--source", source, "--destination", to)

    def push_folder(self, udid: str, app: str, folder: Path) -> None:
        self._copy(udid, app, "to", folder, f"Documents/{folder.name}")

    def pull(self, udid: str, app: str, remote: str, local: Path) -> None:
        self._copy(udid, app, "from", remote, local)

    def launch(self, udid: str, app: str, *arguments: str) -> None:
        self._device(udid, "process launch", "--terminate-existing", app, *arguments)


class Pymobiledevice:
    def phones(self) -> list[Facts]:
        found = {
            phone["Identifier"]: Facts(
                identity=phone["Identifier"],
                system=f"iOS {phone.get('ProductVersion')}",
                model=phone.get("ProductType"),
            )
            for phone in json.loads(call(PYMOBILEDEVICE, "usbmux", "list"))
        }
        return list(found.values())

    def install(self, udid: str, file: Path) -> None:
        call(PYMOBILEDEVICE, "apps", "install", "--udid", udid, file)

    def push_folder(self, udid: str, app: str, folder: Path) -> None:
        call(PYMOBILEDEVICE, "apps", "push", "--udid", udid, app, folder, "Documents")

    def pull(self, udid: str, app: str, remote: str, local: Path) -> None:
        call(PYMOBILEDEVICE, "apps", "pull", "--udid", udid, app, remote, local)

    def launch(self, udid: str, app: str, *arguments: str) -> None:
        line = shlex.join([app, *arguments])
        call(PYMOBILEDEVICE, "developer", "dvt", "launch", "--udid", udid, line)


#: Paths on the phone are inside the app's container. ``push_folder`` adds files to the folder of
#: the same name in ``Documents``, and ``launch`` first ends the app if that is running.
Tool = Devicectl | Pymobiledevice


def installed_tool() -> Tool:
    """Returns the tool to drive iPhones with.

    Every Mac has an xcrun, also without Xcode, so it comes second.
    """
    if shutil.which(PYMOBILEDEVICE):
        return Pymobiledevice()
    if shutil.which("xcrun"):
        return Devicectl()
    xcode = "install Xcode 15 or later, or " if sys.platform == "darwin" else ""
    raise InputError(f"To reach an iPhone, {xcode}run: pipx install {PYMOBILEDEVICE}")
