"""Devices that are a little different still get their figures, or the cause and the way out."""

import json
import subprocess
import sys

import pytest

from edgekit.runner.protocol import Phase
from edgekit_agents.devices import DeviceSpec, Settings, knobs
from edgekit_agents.measuring.figures.energy import measure_energy
from edgekit_agents.measuring.readiness import power_source
from edgekit_agents.sensors.gauge import Hints
from edgekit_agents.sensors.kinds import KINDS
from edgekit_agents.sensors.telemetry import parse_log
from edgekit_agents.status import DeviceError
from tests.agents.conftest import board, home
from tests.support.fake_adbd import write_programs
from tests.support.tools import cli_json

__all__ = ["board", "home"]

SMALL = "--prompt-tokens", 8, "--new-tokens", 4, "--repeats", 2
PHONE = DeviceSpec(url="adb://a")


def dump(microamp_hours, status=3, usb="false", current="Unknown get option: current_now"):
    lines = "AC powered: false", f"USB powered: {usb}", f"Charge counter: {microamp_hours}"
    lines += f"status: {status}", "level: 80", "voltage: 4000"
    return "\n  ".join(["Current Battery Service state:", *lines]) + f"\ncurrent_now: {current}\n"


def logs_of(text):
    return {"dumpsys_battery": parse_log(text, KINDS["dumpsys_battery"], Hints(), loaded=True)}


def test_without_a_current_the_charge_counter_gives_energy():
    """The counter counts whole milliampere-hours, at 1 W for 500 s and then at 6 W."""
    joules = (min(second, 500) + 6 * max(second - 500, 0) for second in range(1000))
    counts = (1000 * round(3000 - spent / 4 / 3.6) for spent in joules)
    logs = logs_of("".join(f"@ {second}\n{dump(count)}" for second, count in enumerate(counts)))
    assert power_source(logs, PHONE, wanted=True)[0] == "dumpsys_battery"
    assert power_source(logs, PHONE, wanted=True, in_app=True)[0] == "android_app"
    phases = [
        Phase(name="idle", start_s=0, end_s=500),
        Phase(name="decode", start_s=500, end_s=999),
    ]
    energy = measure_energy(
        logs["dumpsys_battery"], phases, shift_s=0, uncertainty_s=0, least_updates=20
    )
    watts = {name: phase.mean_power_w for name, phase in energy.phases.items()}
    assert watts == pytest.approx({"idle": 1, "decode": 6}, rel=0.02)
    assert energy.details["power_from"] == "the charge counter"


def test_not_charging_is_measured_unless_something_is_plugged_in():
    unplugged = logs_of(dump(3_000_000, status=4, current=-500_000))
    assert power_source(unplugged, PHONE, wanted=True)[0] == "dumpsys_battery"
    assert unplugged["dumpsys_battery"].mean_power_w == 2
    with pytest.raises(DeviceError, match="Unplug it"):
        power_source(logs_of(dump(3_000_000, 4, "true", -500_000)), PHONE, wanted=True)


def python_that(tmp_path, script):
    write_programs(tmp_path, {"python": script.replace("$REAL", sys.executable)})
    return tmp_path / "python"


@pytest.mark.slow
def test_a_runner_that_aborts_after_it_has_finished_keeps_its_figures(board, bundle, tmp_path):
    python = python_that(tmp_path, '$REAL "$@"; [ $1 = -m ] || kill -ABRT $$')
    result = cli_json("bench", bundle, *SMALL, "--device", board.url(python))
    assert result["decode_tokens_per_s"] > 0
    assert "the runner ended with status 134 after it had finished" in result["flags"]


@pytest.mark.slow
def test_a_library_that_aborts_at_import_is_named(board, bundle, tmp_path):
    (tmp_path / "onnxruntime.py").write_text("import os; os.write(2, b'unknown CPU'); os.abort()")
    python = python_that(tmp_path, f'PYTHONPATH={tmp_path} exec $REAL "$@"')
    error = cli_json("verify", bundle, "--device", board.url(python), exit_code=2)["error"]
    assert "Importing onnxruntime" in error and "unknown CPU" in error


def test_a_device_that_slept_gives_no_figures(bundle, tmp_path):
    python = python_that(tmp_path, '$REAL "$@" | sed \'s/"slept_s":[0-9.]*/"slept_s":12/\'')
    failure = cli_json("bench", bundle, *SMALL, "--device", f"local?python={python}", exit_code=1)
    assert "slept for 12.0 s" in failure["error"]


def settings_of_a_run(folder, system, wanted, state):
    """Runs the scripts that fix and restore. It returns the record, and the state in between."""
    fixing = knobs.fixing(system, wanted).replace("/sys/", f"{folder}/sys/")
    script = f"home=$PWD; finish() {{ exit $1; }}\n{fixing}\ncat {state}; {knobs.RESTORE}"
    (folder / "settings").unlink(missing_ok=True)
    env = {"PATH": f"{folder}/bin:/usr/bin:/bin", "STATE": str(state)}
    during = subprocess.check_output(["sh", "-c", script], cwd=folder, env=env, text=True)
    return (folder / "settings").read_text().split(), during.strip()


def test_a_jetsons_clocks_are_recorded_set_and_put_back(tmp_path):
    (policy := tmp_path / "sys/devices/system/cpu/cpu0/cpufreq").mkdir(parents=True)
    (policy / "scaling_max_freq").write_text("1510400\n")
    (lowest := policy / "scaling_min_freq").write_text("729600\n")
    tool = """case $1 in
  --store) cp $STATE "$2";; --restore) cp "$2" $STATE;; *) echo 1510400 >$STATE;; esac"""
    write_programs(tmp_path / "bin", {"jetson_clocks": tool})
    for wanted, recorded, during in ((None, "false", "729600"), (True, "true", "1510400")):
        found = settings_of_a_run(tmp_path, "Linux", Settings(jetson_clocks=wanted), lowest)
        assert found == ([f"jetson_clocks={recorded}"], during)
        assert lowest.read_text() == "729600\n"


@pytest.mark.parametrize("name", ["lowpowermode", "powermode"])
def test_a_macs_power_mode_has_two_names(name, tmp_path):
    (mode := tmp_path / "mode").write_text("0\n")
    tool = f"""[ $1 = -g ] && printf ' powernap 1\\n {name}      %s\\n' $(cat $STATE) && exit
[ $1 = {name} ] && echo $2 >$STATE"""
    write_programs(tmp_path / "bin", {"pmset": tool})
    found = settings_of_a_run(tmp_path, "macOS 15", Settings(power_mode=1), mode)
    assert (found, mode.read_text()) == ((["power_mode=1"], "1"), "0\n")


@pytest.mark.parametrize("exit_code", [0, 1])
def test_an_iphone_without_its_disk_image(bundle, exit_code, tmp_path, monkeypatch):
    tool = f"""[ $1 = usbmux ] && echo '{json.dumps([{"Identifier": "00-AB"}])}'
[ $1 = diagnostics ] && echo '{{"InstantAmperage": -500, "Voltage": 4000}}'
[ $1 = developer ] || exit 0
echo "Failed to start service. Mount the DeveloperDiskImage.
Or it is a bug.
Report it." >&2; exit {exit_code}"""
    write_programs(tmp_path / "bin", {"pymobiledevice3": tool})
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    error = cli_json("verify", bundle, "--device", "ios://00-AB?app=a", exit_code=2)["error"]
    assert "not mounted" in error and "mounter auto-mount" in error
