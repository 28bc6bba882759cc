"""A figure from a device is that device's figure."""

import json
import sys
from pathlib import Path

import pytest

from tests.support.fake_adbd import LLAMA_BENCH, write_programs
from tests.support.tools import ROOT, cli_json, trials, wait_until

SAMPLES = ROOT / "tests/agents/samples"


def only_trial(arguments, exit_code=0):
    cli_json("campaign", *arguments, exit_code=exit_code)
    [trial] = trials(arguments[-1])
    return trial


@pytest.fixture
def with_app(phone, bundle, write_campaign, tmp_path):
    """A campaign whose app is this shell text."""

    def write(app, **keys):
        (tmp_path / "app.apk").write_text("an app")
        write_programs(phone.root / "bin", {"app": app})
        url = f"adb+tcp://{phone.address}?app_file={tmp_path}/app.apk"
        return write_campaign({"p": url}, models={"m": str(bundle)}, retries=0, **keys)

    return write


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and ") Z" not in stat.read_text()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_timeout_ends_the_whole_run_and_the_app(phone, with_app):
    trial = only_trial(with_app('sleep 40 & echo $! >"$ROOT/worker"; wait', timeout_s=1), 1)
    assert trial["status"] == "hang"
    wait_until(lambda: not is_running(int((phone.root / "worker").read_text())), timeout_s=5)
    assert (phone.root / "started").read_text().splitlines()[-1] == "force-stop dev.edgekit.app"


def events(cpuset, *readings):
    loaded = {"target": "cpu", "quant": "w8", "cpu": "SM0000", "threads": 2, "load_s": 1}
    times = {"start_s": 1, "first_token_s": 2, "end_s": 3, "prompt_tokens": 8, "new_tokens": 5}
    lines = [
        {"event": "started", "monotonic_s": 0, "unix_s": 9, "versions": {"cpuset": cpuset}},
        *({"event": "readings", "unix_s": 9, "values": {"top_cpuset": top}} for top in readings),
        {"event": "loaded", **loaded},
        {"event": "trial", "warmup": False, **times},
        {"event": "finished", "peak_rss_bytes": 1},
    ]
    return "\n".join(f"echo '{json.dumps(line)}'" for line in lines)


@pytest.mark.parametrize(
    ("app", "flagged"),
    [
        (events("/top-app", 1, 1), False),
        (events("/foreground"), True),
        (events("/top-app", 1, 0), True),
    ],
    ids=["inside", "outside", "leaves"],
)
def test_a_trial_outside_the_top_cpuset_is_flagged(phone, with_app, app, flagged):
    flags = only_trial(with_app(app))["result"]["flags"]
    assert any("cpuset" in flag for flag in flags) == flagged
    assert "--ez benchmark true --ez screen_on true" in (phone.root / "started").read_text()


def test_a_screen_that_went_dark_during_the_run_is_flagged(phone, write_campaign, tmp_path):
    arguments = write_campaign({"p": f"adb+tcp://{phone.address}"})
    write_programs(tmp_path, {"llama-bench": f"{LLAMA_BENCH}input keyevent KEYCODE_SLEEP\n"})
    flags = only_trial(arguments)["result"]["flags"]
    assert flags == ["screen was on at the start, and off at the end"]


@pytest.mark.parametrize(
    ("sample", "status"), [("vendor_tail_usb_full", "setting-refused"), ("unplugged", "ok")]
)
def test_battery_saver_is_refused_on_a_charger(phone, write_campaign, sample, status):
    phone.write("dumpsys-battery", (SAMPLES / f"dumpsys_battery/{sample}.txt").read_text())
    keys = {"settings": {"power_mode": 1}, "min_battery_pct": 0}
    arguments = write_campaign({"p": f"adb+tcp://{phone.address}"}, **keys)
    assert only_trial(arguments, exit_code=int(status != "ok"))["status"] == status
    assert len(phone.ran()) == int(status == "ok")


@pytest.mark.parametrize(("sample", "carrier"), [("thor_jp7_full", True), ("orin_nx_jp6", False)])
def test_thors_input_covers_its_carrier_board(sample, carrier):
    covers = cli_json("telemetry", SAMPLES / f"tegrastats/{sample}.txt")["covers"]
    assert ("carrier" in covers) == carrier
