"""Every kind of log, against the values that come with the samples."""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgekit import InputError
from edgekit_agents.measuring import peers
from edgekit_agents.sensors.gauge import Hints
from edgekit_agents.sensors.telemetry import read_log
from edgekit_agents.transports.adb_server import parse_devices
from tests.support.tools import cli, cli_json

SAMPLES = Path(__file__).with_name("samples")
EXPECTED = json.loads((SAMPLES / "expected.json").read_text("utf-8"))
LOGS = [name for name, values in EXPECTED.items() if "throttled" in values and "/" in name]


def of_kind(*kinds):
    return pytest.mark.parametrize("name", [n for n in EXPECTED if n.startswith(kinds)])


def near(value):
    return pytest.approx(value, rel=1e-6) if isinstance(value, float | dict) else value


def read(name, **hints):
    return read_log(SAMPLES / name, Hints(**hints)), EXPECTED[name]


def telemetry(tmp_path, text, *flags, exit_code=0):
    (tmp_path / "log").write_text(text, "utf-8")
    return cli_json("telemetry", tmp_path / "log", *flags, exit_code=exit_code)


@pytest.mark.parametrize("name", LOGS)
@pytest.mark.parametrize("saved", ["as it is", "by Windows"])
def test_the_common_figures(name, saved, tmp_path):
    path = SAMPLES / name
    if saved == "by Windows":
        (tmp_path / "log").write_text(f"{path.read_text()}\n\n", "utf-16", newline="\r\n")
        path = tmp_path / "log"
    found = cli_json("telemetry", path)
    assert found["kind"] == name.partition("/")[0]
    for key in ("mean_power_w", "max_temp_c", "throttled"):
        assert found[key] == near(EXPECTED[name][key])
        assert (found[key] is None) == (key in found["unmeasured"])
    assert cli("telemetry", path).exit_code == 0


@of_kind("tegrastats")
def test_tegrastats(name):
    log, expected = read(name)
    for reading, line in zip(log.readings, expected["lines"], strict=True):
        assert (reading.rails_w, reading.temps_c) == (near(line["rails_w"]), line["temps_c"])
        assert reading.details.items() <= line.items()
        assert (reading.time_s is None) == (line["local_time"] is None)
    timed = log.readings[0].time_s and log.mean_power_w
    assert log.energy_j == near(timed and log.mean_power_w * len(log.readings))


@of_kind("ina3221", "rpi_pmic")
def test_rails(name):
    log, expected = read(name)
    assert log.readings[0].rails_w == near({n: rail["w"] for n, rail in expected["rails"].items()})


@of_kind("dumpsys_battery", "power_supply")
def test_batteries(name):
    unit = EXPECTED[name].get("raw_current_unit")
    log, expected = read(name, current_unit=unit)
    [reading] = log.readings
    found = vars(reading.battery) | {"usable_for_energy": reading.battery.drains}
    for key in found.keys() & expected.keys():
        assert found[key] == near(expected[key])
    assert log.mean_power_w == near(expected.get("device_power_w"))
    if "current_magnitude_a" in expected:
        amps = abs(found["raw_current"]) * (1e-6 if unit == "uA" else 1e-3)
        assert amps == near(expected["current_magnitude_a"])


@of_kind("dumpsys_thermalservice")
def test_the_thermal_service(name):
    log, expected = read(name)
    assert log.readings[0].temps_c == {n: sensor["c"] for n, sensor in expected["sensors"].items()}
    keys = ("global_status", "worst_of_global_and_current_skin", "skin_c")
    assert list(log.readings[0].details.values()) == [expected[key] for key in keys]


@of_kind("thermal_zones")
def test_thermal_zones(name):
    log, expected = read(name)
    found = log.readings[0].temps_c
    if "zones" in expected:
        assert found == near({f"{z['type']} ({n})": z["c"] for n, z in expected["zones"].items()})
    else:
        assert {name.split()[0]: c for name, c in found.items()} == near(expected["temps_c"])


@of_kind("odpm")
def test_odpm(name):
    log, expected = read(name)
    rails = {n: w for device in expected["devices"] for n, w in device["power_w"].items()}
    assert log.readings[-1].rails_w == near(rails)
    assert log.energy_j == pytest.approx(
        expected["sum_w"] * expected["devices"][0]["interval_s"], 0.01
    )


@of_kind("powermetrics")
def test_powermetrics(name):
    log, expected = read(name)
    for reading, sample in zip(log.readings, expected.get("samples", [expected]), strict=True):
        assert reading.elapsed_s == near(sample["elapsed_s"])
        parts = {n: sample[f"{n}_w"] for n in ("cpu", "gpu", "ane", "dram") if f"{n}_w" in sample}
        assert reading.rails_w == near(parts)


@of_kind("monsoon", "ppk2")
def test_meters(name):
    log, expected = read(name, voltage=3)
    assert log.details["rows"] == expected["rows"]
    assert log.details["period_s"] == pytest.approx(expected["period_s"], 0.01)
    assert log.times_s[0] == near(expected["first"]["t_s"])
    if "mean_a" in expected:
        assert log.mean_power_w == near(3 * expected["mean_a"])
        assert log.details["missing_rows"] == expected["missing_rows"]
    else:
        assert log.energy_j == pytest.approx(expected["energy_j_sum_of_rows_times_period"], 0.005)


@of_kind("nvpmodel", "rpi_throttled")
def test_modes_and_flags(name):
    details = cli_json("telemetry", SAMPLES / name)["details"]
    assert len(details) > 1
    assert details.items() <= EXPECTED[name].items()


@of_kind("adb_devices")
def test_adb_devices(name):
    text = f"* daemon started successfully\n{(SAMPLES / name).read_text()}".replace("\n", "\r\n")
    rows = [vars(row) | {"usable": row.state == "device"} for row in parse_devices(text)]
    assert rows == EXPECTED[name]["devices"]


@of_kind("litert_benchmark")
def test_benchmark_model(name):
    for key, value in vars(peers.parse_benchmark_model((SAMPLES / name).read_text())).items():
        assert value == near(EXPECTED[name][key])


@of_kind("llama_bench")
def test_llama_bench(name):
    tests = peers.parse_llama_bench(f"[warning] no GPU\n{(SAMPLES / name).read_text()}")
    found = [(t.n_prompt + t.n_gen, t.avg_ts, len(t.samples_ns)) for t in tests]
    assert found == [
        (t["tokens"], t["tokens_per_s"], t["repeats"]) for t in EXPECTED[name]["tests"]
    ]


def test_parts_of_a_total_are_not_added_to_it(tmp_path):
    line = "RAM 1/2MB GPU@-256C CPU@40C POM_5V_IN 3000/9 POM_5V_GPU 1000/9 POM_5V_CPU 800/9\n"
    found = telemetry(tmp_path, line * 4, "--interval", 0.5)
    assert (found["mean_power_w"], found["energy_j"]) == (3, 6)
    assert found["last_reading"]["temps_c"] == {"CPU": 40}


@pytest.mark.parametrize(
    ("raw", "counts", "unit", "sign"),
    [(500_000, False, "uA", "positive"), (-500, True, "mA", "negative"), (-500, False, None, None)],
)
def test_the_unit_and_the_sign_of_a_gauge(tmp_path, raw, counts, unit, sign):
    sample = "@ {}\nSTATUS=Discharging\nVOLTAGE_NOW=4000000\nCURRENT_NOW={}\nCHARGE_COUNTER={}\n"
    text = "".join(sample.format(t, raw, (3_000_000 - 139 * t) * counts) for t in range(60))
    found = telemetry(tmp_path, text)
    assert (found["details"].get("current_unit"), found["details"].get("discharge_sign")) == (
        unit,
        sign,
    )
    if unit is None:
        assert "could be mA or uA" in found["unmeasured"]["mean_power_w"]
        found = telemetry(tmp_path, text, "--current-unit", "mA")
    assert (found["mean_power_w"], found["energy_j"]) == (near(2.0), near(120.0))


RAPL = "@ {}\n/s/intel-rapl:0/name:package-0\n/s/intel-rapl:0/energy_uj:{}\n"
RAPL += "/s/intel-rapl:0/max_energy_range_uj:100000000\n/s/intel-rapl:0:0/name:core\n"
IPHONE = '{"InstantAmperage": -500, "Temperature": 3150, "Voltage": 4000, "IsCharging": false}\n'
NVML = "index, power.draw [W], temperature.gpu\n"
NVML += "0, 50.5 W, 61\n1, 9.5 W, 40\n0, 70 W, 62\n1, 10 W, 40\n"


@pytest.mark.parametrize(
    ("text", "kind", "watts", "hottest"),
    [
        (RAPL.format(1, 95_000_000) + RAPL.format(3, 5_000_000), "rapl", 5, None),
        (IPHONE, "iphone_battery", 2, 31.5),
        (IPHONE.replace("false", "true"), "iphone_battery", None, 31.5),
        ("Main Avg Power (mW),Time (s)\n1000,0\n3000,1\n", "monsoon", 2, None),
        (NVML, "nvml", 70, 62),
        (
            "iio:device0/rail_name_0:POM_5V_IN\niio:device0/in_power0_input:2500",
            "ina3221",
            2.5,
            None,
        ),
        (
            "My phone\nTime (s);Main Avg Power (mW)\n0,0;1500,5\n\n0,1;2499,5\n0,",
            "monsoon",
            2,
            None,
        ),
        (
            (SAMPLES / "powermetrics/apple_macos13.plist").read_text() * 2 + "\0",
            "powermetrics",
            8.94076,
            None,
        ),
    ],
    ids=lambda value: str(value)[:14],
)
def test_other_logs(tmp_path, text, kind, watts, hottest):
    found = telemetry(tmp_path, text)
    assert (found["kind"], found["mean_power_w"], found["max_temp_c"]) == (
        kind,
        near(watts),
        hottest,
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no samples of a known kind"),
        ("Timestamp(ms),Current(uA)\n", "no samples"),
        ("Timestamp(ms),Current(uA)\n0,1\n1,x\n2,1\n", "line 3"),
        ("Timestamp(ms),Current(uA)\n5,1\n1,1\n", "time goes back"),
        ("# cat */temp\n40000\n# cat */type\ncpu\ngpu\n", "cannot be paired"),
    ],
)
def test_bad_logs(tmp_path, text, cause):
    assert cause in telemetry(tmp_path, text, exit_code=2)["error"]


@settings(max_examples=400)
@given(st.sampled_from(sorted(set(EXPECTED) - {"_about"})), st.data())
def test_a_damaged_log_gives_finite_figures_or_an_input_error(tmp_path, name, data):
    text = (SAMPLES / name).read_text()
    start = data.draw(st.integers(0, len(text)))
    text = (
        text[:start]
        + data.draw(st.text("0-e.,:\n @", max_size=5))
        + text[start + data.draw(st.integers(0, 40)) :]
    )
    (tmp_path / "log").write_text(text)
    for parse in (parse_devices, peers.parse_benchmark_model, peers.parse_llama_bench):
        parse(text)
    with suppress(InputError):
        log = read_log(tmp_path / "log", Hints())
        assert np.isfinite([x or 0 for x in (log.mean_power_w, log.energy_j, log.max_temp_c)]).all()
