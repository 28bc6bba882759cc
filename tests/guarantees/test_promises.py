"""What a release stored opens today, and what its manual showed still works."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import edgekit
from edgekit.common.plugins import load_plugin
from edgekit_agents.devices import Facts
from edgekit_agents.measuring.station import Station
from edgekit_converters.targets import all_targets
from tests.support.tools import cli_json, manifest, run, trials, unavailable

RELEASES = sorted(Path(__file__).with_name("released").glob("*/"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


@pytest.fixture
def expected(stored):
    return json.loads((stored / "expected.json").read_text())


def holds(today, then):
    """Every value of then is still there. Keys may have been added."""
    if isinstance(then, dict):
        return all(key in today and holds(today[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(today) == len(then) and all(map(holds, today, then))
    return today == pytest.approx(then)


@pytest.mark.parametrize("name", ["text", "split", "vision"])
def test_a_bundle_opens_whole_and_passes_its_own_check(stored, name):
    assert holds(cli_json("inspect", stored / name), manifest(stored / name))
    assert cli_json("verify", stored / name)["status"] == "passed"


@pytest.mark.parametrize("name", ["text", "split"])
def test_a_language_bundle_answers_as_it_did(stored, expected, name):
    model = edgekit.load(stored / name, threads=1, context=64)
    reply = model.generate("Hello", max_tokens=6)
    assert reply.prompt_token_ids == expected[name]["prompt_token_ids"]
    assert "".join(model.stream([{"role": "user", "content": "Hello"}], max_tokens=6)) == reply.text
    ours, theirs = model.logits(reply.prompt_token_ids)[-1, ::8], expected[name]["logits"]
    assert np.abs(ours - theirs).max() < 0.02 * np.ptp(theirs)  # CPUs round int8 differently.


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(falls back|keeps its first)")
@pytest.mark.parametrize(
    "target", [target.name for target in all_targets() if target.name not in ("cpu", "npu", "onnx")]
)
def test_every_other_targets_bundle_opens_whole_and_computes_what_it_did(stored, target):
    folder, plugin = stored / "targets" / target, load_plugin("target", target)
    assert holds(cli_json("inspect", folder), manifest(folder))
    if plugin.emulator:  # Only a conversion can reach that.
        return
    if not plugin.is_installed or (target == "webgpu" and not os.environ.get("VK_DRIVER_FILES")):
        unavailable(f"{target} cannot run here")
    assert cli_json("verify", folder, "--allow-fallback")["status"] == "passed"
    if then := json.loads((stored / "targets/expected.json").read_text()).get(target):
        model = edgekit.load(folder, threads=1, allow_fallback=True)
        ours = model.logits(then["prompt_token_ids"])[-1, ::8]
        assert np.abs(ours - then["logits"]).max() < 0.02 * np.ptp(then["logits"])


def test_a_vision_bundle_predicts_as_it_did(stored):
    found = edgekit.load(stored / "vision").predict(np.full((4, 6, 3), (0, 200, 0), np.uint8))
    assert [(p.index, p.label, p.score) for p in found.predictions] == [(1, "green", 1)]


def test_a_recipe_makes_what_it_made_and_its_bundle_is_replaced(stored, checkpoint):
    then = manifest(stored / "text")["recipe"]
    edgekit.convert(checkpoint, output=stored / "text", recipe=stored / "recipe.yaml")
    assert holds(manifest(stored / "text")["recipe"], then)


def test_results_give_the_same_report_and_serve_as_a_baseline(stored, expected):
    results = stored / "results"
    report = cli_json("report", results, "--baseline", results)
    assert holds(report["cells"], expected["cells"]) and report["regressions"] == []


def test_a_campaign_resumes_on_the_device_that_it_ran_on(stored, monkeypatch):
    before = trials(results := stored / "results")
    monkeypatch.setattr(Station, "facts", Facts(**before[0]["result"]["facts"]))
    monkeypatch.setattr("edgekit_agents.campaigns.identity.__version__", before[0]["edgekit"])
    table = (results / "results.csv").read_bytes()
    assert cli_json("campaign", stored / "campaign.yaml", "-o", results)["statuses"] == {"ok": 4}
    assert (trials(results), (results / "results.csv").read_bytes()) == (before, table)


def test_a_job_of_the_runners_protocol_runs(stored):
    job = json.loads(next(stored.glob("results/trials/*/job.json")).read_text())
    job["bundle"] = Path(job["bundle"]).name
    (stored / "job.json").write_text(json.dumps(job))
    assert '"finished"' in run(sys.executable, "-m", "edgekit._runner", stored / "job.json")
