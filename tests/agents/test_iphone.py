"""Both tools are faked as programs. The app is the Python runner, in a folder as its container."""

import sys

import pytest

from edgekit.files.schema import changed
from edgekit_agents.devices import DeviceSpec, open_device
from edgekit_agents.measuring.measurement import Workload, bundle_subject
from edgekit_agents.measuring.programs import obstacle
from tests.support.fake_adbd import write_programs
from tests.support.tools import cli_json

TOOL = f"""#!{sys.executable}
import json, shlex, shutil, subprocess, sys, time
from pathlib import Path
box, words = Path(sys.argv[0]).parents[1] / "container", sys.argv[1:]
after = lambda flag: words[words.index(flag) + 1]
with (box.parent / "calls").open("a") as log:
    print(*words, file=log)
if "list" in words:
    hardware = dict(udid="00-AB", productType="iPhone16,1")
    listed = dict(result=dict(devices=[dict(hardwareProperties=hardware)]))
    if "--json-output" in words:
        Path(after("--json-output")).write_text(json.dumps(listed))
    print(json.dumps([dict(Identifier="00-AB", ProductType="iPhone16,1")]))
elif "install" in words:
    (box / "Documents").mkdir(parents=True, exist_ok=True)
elif "push" in words:
    shutil.copytree(words[-2], box / words[-1] / Path(words[-2]).name, dirs_exist_ok=True)
elif "to" in words:
    shutil.copytree(after("--source"), box / after("--destination"), dirs_exist_ok=True)
elif "pull" in words:
    shutil.copyfile(box / words[-2], words[-1])
elif "from" in words:
    shutil.copyfile(box / after("--source"), after("--destination"))
elif "launch" in words:
    job = box / "Documents" / shlex.split(words[-1])[-1]
    out = job.with_name("events.jsonl").open("w")
    subprocess.Popen([sys.executable, "-m", "edgekit._runner", job], stdout=out, stderr=out)
while "monitor" in words:
    print('{{"InstantAmperage": -500, "Temperature": 3150, "Voltage": 4000}}')
    time.sleep(0.1)
"""


@pytest.mark.parametrize("tool", ["pymobiledevice3", "xcrun"])
def test_install_launch_and_collect(onnx_bundle, tool, tmp_path, monkeypatch):
    write_programs(tmp_path / "bin", {tool: TOOL})
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    url = f"ios://00-AB?app=org.example.runner&app_file={tmp_path}/Runner.ipa"
    result = cli_json(
        "bench", onnx_bundle, "--prompt-tokens", 8, "--new-tokens", 4, "--device", url
    )
    assert (result["launch"], result["facts"]["model"], len(result["samples"])) == (
        "app",
        "iPhone16,1",
        5,
    )
    assert result["max_temp_c"] == (31.5 if tool == "pymobiledevice3" else None)

    [weights] = tmp_path.rglob("decoder.weights")
    copied = weights.stat().st_ctime_ns
    assert cli_json("verify", onnx_bundle, "--device", url)["status"] == "passed"
    assert weights.stat().st_ctime_ns == copied
    assert (
        "not connected"
        in cli_json("verify", onnx_bundle, "--device", "ios://11?app=a", exit_code=1)["error"]
    )
    assert (
        "no runner"
        in cli_json("verify", onnx_bundle, "--device", "ios://00-AB", exit_code=2)["error"]
    )


def test_the_users_app_gets_a_bundle_for_any_runtime(bundle):
    subject = changed(bundle_subject(bundle), runtimes=["coreml"])
    spec = DeviceSpec.from_url("ios://00-AB?app=a")
    assert obstacle(subject, Workload(kind="fixed"), open_device(spec), spec) is None
