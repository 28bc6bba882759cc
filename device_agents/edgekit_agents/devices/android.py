"""An Android phone. Its shell runs the native runner and other programs, and the app the rest."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from edgekit import version
from edgekit.errors import InputError
from edgekit.files.text import sha256_of
from edgekit_agents.devices import DeviceSpec, Run, Runner, Settings
from edgekit_agents.devices.shell import ShellDevice
from edgekit_agents.sensors.parsers.android import APP
from edgekit_agents.status import DeviceError
from edgekit_agents.transports.adb_server import AdbServerTransport
from edgekit_agents.transports.adb_tcp import AdbTcpTransport

PACKAGE = "dev.edgekit.app"

_PLATFORMS = {"arm64-v8a": "android-arm64", "x86_64": "android-x86_64"}
_BUILT = "android_app/app/build/outputs/apk/release/app-release.apk"
# The activity makes it the top app, which may use every core, also over the lock screen. `content`
# exits with 0 whatever happens, so the system is asked whether it has killed the app for memory.
_RUN = f"""chmod a+rx . .. && chmod a+r job.json
am start -S -W -n {PACKAGE}/.MainActivity --ez benchmark true --ez screen_on "$1" >/dev/null
content read --uri "$0"
pidof {PACKAGE} >/dev/null && exit
dumpsys activity exit-info {PACKAGE} | grep -m1 reason= | grep -q LOW_MEMORY && exit 137
exit 0"""


class AndroidDevice(ShellDevice):
    fixable = frozenset(
        {"threads", "cores", "screen", "brightness", "power_mode", "performance_mode"}
    )
    runtimes = frozenset({"edgekit", "onnxruntime", "onnxruntime-reference", "onnxruntime-qnn"})
    _end_app = f"am force-stop {PACKAGE}"

    def __init__(self, spec: DeviceSpec) -> None:
        direct = spec.url.lower().startswith("adb+tcp")
        if direct and not spec.address:
            raise InputError("Name the phone: adb+tcp://HOST.")
        super().__init__(spec, (AdbTcpTransport if direct else AdbServerTransport)(spec.address))

    def _default_folder(self) -> str:
        return "/data/local/tmp/edgekit"

    def put(self, files: Mapping[str, Path], name: str) -> str:
        """Copies the files and makes them readable, as the app runs as another user."""
        folder = super().put(files, name)
        parents = shlex.join([self._home, folder.rpartition("/")[0]])
        self._sh(f"chmod a+rx {parents} && chmod -R a+rX {shlex.quote(folder)}", "share files")
        return folder

    def choose_runner(self, native_suits: bool) -> Runner:
        spec = self._spec
        if spec.launch == "shell" and not native_suits:
            raise DeviceError(
                "no-runner",
                "A shell runs only language models and graphs on the cpu target's engine. "
                "For this one, leave out launch=shell.",
            )
        names_the_app = spec.app_file or spec.power_source == APP
        in_shell = spec.launch == "shell" if spec.launch else not names_the_app
        return "native" if native_suits and in_shell else "app"

    def install_runner(self, runner: Runner) -> None:
        # An emulator lists its own ABI before those that it translates.
        abis = self._probed[0].get("product.cpu.abilist", "arm64-v8a").split(",")
        if not (platform := next((_PLATFORMS[abi] for abi in abis if abi in _PLATFORMS), None)):
            raise DeviceError(
                "no-runner",
                f"{self._spec.url} runs only 32-bit programs ({', '.join(abis)}), and edgekit "
                "needs arm64-v8a or x86_64. Use a phone with a 64-bit Android.",
            )
        if runner == "native":
            self._install_native_runner(platform)
        else:
            self._install_app()

    def _install_app(self) -> None:
        """Installs the app. With no APK at hand, the app that is on the phone serves."""
        hashed = f'p=$(pm path {PACKAGE}) && sha256sum <"${{p#package:}}"; true'
        installed = self._sh(hashed, "look for the app")
        if (apk := self._apk()) is None:
            if re.search(r"\b[0-9a-f]{64}\b", installed):
                return
            raise DeviceError(
                "no-runner",
                f"{self._spec.url} lacks edgekit's app, which this needs. In edgekit's folder, run "
                "`gradle -p android_app assembleRelease`, or name an APK: URL?app_file=FILE.",
            )
        if sha256_of(apk) in installed:
            return
        there = shlex.quote(f"{self.put({'app.apk': apk}, 'runner')}/app.apk")
        said = self._sh(f"pm install -r {there} 2>&1; rm {there}", "install the app")
        if "Success" not in said:
            uninstall = f" It has another signature, so run: adb uninstall {PACKAGE}"
            advice = uninstall if "UPDATE_INCOMPATIBLE" in said else ""
            raise DeviceError(
                "disk-full" if "INSUFFICIENT_STORAGE" in said else "no-runner",
                f"{self._spec.url} refused {apk}: {' '.join(said.split())[-300:]}.{advice}",
            )

    def _apk(self) -> Path | None:
        if named := self._spec.app_file:
            if not named.expanduser().is_file():
                raise InputError(f"The app's file {named} does not exist.")
            return named.expanduser()
        built = (root / _BUILT for root in (Path.cwd(), Path(version.__file__).parents[1]))
        return next(filter(Path.is_file, built), None)

    def _runner(self, job_file: str, settings: Settings) -> list[str]:
        screen_on = "false" if settings.screen == "off" else "true"
        return ["sh", "-c", _RUN, f"content://{PACKAGE}.runner{quote(job_file)}", screen_on]

    def start(self, run: Run) -> bool:
        if run.runner == "app" and run.settings.cores:
            raise DeviceError("setting-refused", "Android cannot pin an app. Leave out cores.")
        if run.settings.power_mode not in (None, 0, 1):
            raise DeviceError(
                "setting-refused", "On Android, power_mode is 0, or 1 for Battery Saver."
            )
        return super().start(run)

    def collect(self, run_id: str) -> dict[str, str]:
        """The app's own readings are among its events."""
        files = super().collect(run_id)
        if readings := re.findall(r'(?m)^\{"event":"readings".*\n', files.get("out.0", "")):
            files[f"{APP}.log"] = f"# edgekit {APP}\n{''.join(readings)}"
        return files
