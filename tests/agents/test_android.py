"""The real adb server and adb-shell, against a fake adbd."""

import random
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from edgekit_agents.devices.knobs import core_mask
from tests.support.fake_adbd import write_programs
from tests.support.tools import cli, cli_json, trials, wait_until

SAMPLES = Path(__file__).with_name("samples")
UEVENT = "sys/class/power_supply/battery/uevent"
SHORT_PHASES = {"energy": True, "phase_s": 4, "gauge_updates": 10}


@pytest.fixture(params=["adb", "adb+tcp"])
def url(request, phone):
    if request.param == "adb":
        request.getfixturevalue("adb_server")
    return f"{request.param}://{phone.address}"


def battery(phone, milliamps=500, status="Discharging", level=80):
    values = {
        "STATUS": status,
        "VOLTAGE_NOW": 4_000_000,
        "CURRENT_NOW": -milliamps,
        "CAPACITY": level,
    }
    phone.write(UEVENT, "\n".join(f"POWER_SUPPLY_{key}={value}" for key, value in values.items()))


@contextmanager
def living_gauge(phone):
    """1 W when idle and 4 W when busy, in milliamperes."""
    stop = threading.Event()

    def refresh():
        while not stop.wait(0.05):
            battery(
                phone, (1000 if (phone.root / "busy").exists() else 250) + random.randint(-4, 4)
            )

    battery(phone)
    (thread := threading.Thread(target=refresh)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def only_trial(arguments, exit_code=0):
    cli_json("campaign", *arguments, exit_code=exit_code)
    [trial] = trials(arguments[-1])
    return trial


def test_devices_lists_the_chip_and_the_sensors_that_can_be_read(phone, url):
    battery(phone)
    thermal = SAMPLES / "dumpsys_thermalservice/stale_cache.txt"
    phone.write("dumpsys-thermalservice", thermal.read_text())
    [found] = cli_json("devices", url)["devices"]
    facts = found["facts"]
    assert (facts["system"], facts["soc"], facts["memory_bytes"] > 2**30) == (
        "Android 15",
        "SM0000",
        True,
    )
    assert (facts["sensors"], found["power_source"]) == (
        ["power_supply", "dumpsys_thermalservice"],
        "power_supply",
    )
    if url.startswith("adb:"):
        assert url in cli("devices").stdout


def test_a_peer_runs_with_fixed_settings_that_are_put_back(phone, url, write_campaign):
    before = phone.settings()
    device = {"url": url, "settings": {"brightness": 5, "cores": "0"}}
    arguments = write_campaign({"phone": device}, repeats=2)
    assert cli_json("campaign", *arguments)["statuses"] == {"ok": 2}
    result = trials(arguments[-1])[0]["result"]
    assert (result["prefill_tokens_per_s"], result["decode_tokens_per_s"]) == (160, 100)
    assert result["settings"].items() >= {"screen": "on", "brightness": "5", "cores": "0"}.items()
    assert (result["launch"], phone.settings()) == ("shell", before)
    assert not list(phone.root.glob("data/local/tmp/edgekit/runs/*"))

    phone.pushed.clear()
    next(phone.root.rglob("llama-bench")).chmod(0o644)  # As after a copy that was cut off.
    cli_json("campaign", *write_campaign({"phone": device}, "changed"))
    assert phone.pushed == ["m.gguf", "run.sh"]


def test_energy_from_the_battery(phone, write_campaign):
    with living_gauge(phone):
        trial = only_trial(
            write_campaign({"phone": f"adb+tcp://{phone.address}"}, "ok", **SHORT_PHASES)
        )
    energy = trial["result"]["energy"]
    watts = {name: phase["mean_power_w"] for name, phase in energy["phases"].items()}
    assert watts == pytest.approx({"idle": 1, "prefill": 4, "decode": 4}, rel=0.02)
    assert energy["phases"]["decode"]["above_idle_j_per_token"] == pytest.approx(0.03, rel=0.03)
    assert (energy["details"]["current_unit"], energy["details"]["discharge_sign"]) == (
        "mA",
        "negative",
    )
    notes = trial["notes"]
    assert abs(notes["clock_offset_s"] - 5) <= notes["clock_uncertainty_s"]


METER = """
import os, sys, time
print("Time (s),Main Avg Power (mW)")
start = time.time() - 100
while True:
    print(f"{time.time() - start:.4f},{6000 if os.path.exists(sys.argv[1]) else 2000}")
    time.sleep(0.01)
"""


def test_a_meter_on_the_host_is_aligned_with_the_phones_clock(phone, write_campaign, tmp_path):
    (tmp_path / "meter.py").write_text(METER)
    meter = f"{sys.executable} {tmp_path}/meter.py {phone.root}/busy"
    device = {"url": f"adb+tcp://{phone.address}", "meter": meter}
    energy = only_trial(write_campaign({"phone": device}, "ok", **SHORT_PHASES))["result"]["energy"]
    watts = {name: phase["mean_power_w"] for name, phase in energy["phases"].items()}
    assert watts == pytest.approx({"idle": 2, "prefill": 6, "decode": 6}, rel=0.02)


def test_benchmark_model(phone, write_campaign, tmp_path):
    write_programs(
        tmp_path, {"benchmark_model": f"cat {SAMPLES}/litert_benchmark/xnnpack_partial.txt >&2"}
    )
    keys = {"models": {"net": {"benchmark_model": "benchmark_model", "model": "m.gguf"}}}
    keys["workloads"] = {"latency": "latency"}
    result = only_trial(write_campaign({"phone": f"adb+tcp://{phone.address}"}, **keys))["result"]
    assert (result["latency_ms"], result["target"]) == (pytest.approx(650.918), "LiteRT XNNPACK")
    assert "only part of the graph" in result["flags"][0]


def test_an_unauthorized_phone(phone, url, write_campaign):
    phone.authorized = False
    trial = only_trial(write_campaign({"phone": url}), exit_code=1)
    assert (trial["status"], "allow debugging" in trial["message"]) == ("unauthorized", True)


def test_an_offline_phone(phone, url, write_campaign):
    phone.unplug()
    assert only_trial(write_campaign({"phone": url}), exit_code=1)["status"] == "offline"
    assert "missing" in cli("doctor", url).stdout.splitlines()[-1]


@pytest.mark.parametrize(
    ("prepare", "mood", "keys", "status", "cause"),
    [
        (lambda p: p.write("full", ""), "instant", {}, "disk-full", "0 MB free"),
        (lambda p: None, "oom", {}, "out-of-memory", "SIGKILL"),
        (lambda p: None, "hang", {"timeout_s": 2, "retries": 0}, "hang", "timeout"),
        (lambda p: battery(p, status="Full"), "instant", {"energy": True}, "charging", "Wi-Fi"),
        (lambda p: battery(p, level=4), "instant", {}, "low-battery", "4%"),
        (
            lambda p: p.write("settings/screen_brightness.locked", ""),
            "instant",
            {"settings": {"brightness": 3}},
            "setting-refused",
            "brightness is still 77",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_is_named_and_undone(phone, write_campaign, prepare, mood, keys, status, cause):
    prepare(phone)
    before = phone.settings()
    trial = only_trial(
        write_campaign({"p": f"adb+tcp://{phone.address}"}, mood, **keys), exit_code=1
    )
    assert (trial["status"], cause in trial["message"]) == (status, True), trial["message"]
    assert phone.settings() == before


@pytest.mark.parametrize("cools", [True, False])
def test_a_hot_phone_is_waited_for_but_not_for_ever(phone, write_campaign, cools):
    phone.write("sys/class/thermal/thermal_zone0/type", "cpu")
    phone.write(temp := "sys/class/thermal/thermal_zone0/temp", 61000)
    if cools:
        threading.Timer(2, phone.write, (temp, 35000)).start()
    keys = {"start_temp_c": 40, "cooldown_s": 30 if cools else 1}
    trial = only_trial(write_campaign({"p": f"adb+tcp://{phone.address}"}, **keys))
    assert trial["notes"]["start_temp_c"] == (35 if cools else 61)
    assert any("not cooled" in flag for flag in trial["result"]["flags"]) != cools


def test_a_run_outlives_its_link(phone, url, write_campaign):
    def drop():
        wait_until((phone.root / "busy").exists)
        phone.unplug()
        time.sleep(2)
        phone.plug_in()

    threading.Thread(target=drop, daemon=True).start()
    workloads = {"long": {"kind": "fixed", "new_tokens": 1, "runs": 20}}
    trial = only_trial(write_campaign({"p": url}, "ok", workloads=workloads, reconnect_s=60))
    assert (trial["status"], len(phone.ran())) == ("ok", 1)


def test_core_masks():
    assert [core_mask(cores) for cores in ("0", "4-7", "0,2-3")] == ["1", "f0", "d"]
