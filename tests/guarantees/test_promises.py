"""What a release stored opens today, and what its manual showed still works."""

import json
import os
import shutil
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest

import edgekit
from edgekit.common.plugins import load_plugin
from edgekit_agents.devices import Facts
from edgekit_agents.measuring.station import Station
from edgekit_converters.targets import all_targets
from tests.support.serving import served
from tests.support.tools import cli_json, manifest, run, trials, unavailable

RELEASED = Path(__file__).with_name("released")
FIRST, SECOND = "2815164", "2417076"
BUNDLES = {
    FIRST: ["text", "split", "vision"],
    SECOND: ["text", "hybrid", "embedding", "detector", "split/whole"],
}


def of_release(commit):
    return pytest.mark.parametrize("stored", [commit], indirect=True)


@pytest.fixture(params=[FIRST, SECOND])
def stored(request, tmp_path):
    return shutil.copytree(RELEASED / request.param, tmp_path / "stored")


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


@pytest.mark.parametrize(
    ("stored", "name"),
    [(commit, name) for commit, names in BUNDLES.items() for name in names],
    indirect=["stored"],
)
def test_a_bundle_opens_whole_and_passes_its_own_check(stored, name):
    assert holds(cli_json("inspect", stored / name), manifest(stored / name))
    assert cli_json("verify", stored / name)["status"] == "passed"


@of_release(FIRST)
@pytest.mark.parametrize("name", ["text", "split"])
def test_a_language_bundle_answers_as_it_did(stored, expected, name):
    model = edgekit.load(stored / name, threads=1, context=64)
    reply = model.generate("Hello", max_tokens=6)
    assert reply.prompt_token_ids == expected[name]["prompt_token_ids"]
    assert "".join(model.stream([{"role": "user", "content": "Hello"}], max_tokens=6)) == reply.text
    ours, theirs = model.logits(reply.prompt_token_ids)[-1, ::8], expected[name]["logits"]
    assert np.abs(ours - theirs).max() < 0.02 * np.ptp(theirs)  # CPUs round int8 differently.


@of_release(FIRST)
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


@of_release(FIRST)
def test_a_vision_bundle_predicts_as_it_did(stored):
    found = edgekit.load(stored / "vision").predict(np.full((4, 6, 3), (0, 200, 0), np.uint8))
    assert [(p.index, p.label, p.score) for p in found.predictions] == [(1, "green", 1)]


@of_release(SECOND)
@pytest.mark.parametrize("name", ["text", "hybrid"])
def test_a_program_and_its_state_give_the_bits_that_they_gave(stored, expected, name):
    model, then, state = edgekit.load(stored / name), expected[name], expected[f"{name}.state"]
    reply = model.generate("Hello", max_tokens=6)
    assert reply.prompt_token_ids == then["prompt_token_ids"]
    assert reply.token_ids == then["token_ids"]
    assert model.logits(reply.prompt_token_ids)[-1, ::8].tolist() == then["logits"]
    assert model.load_state(stored / f"{name}.state") == state["saved"]
    reply = model.generate(state["ids"], max_tokens=1, logprobs=20, ignore_eos=True)
    assert reply.cached_tokens == state["saved"]
    model.reset()
    assert model.generate(state["ids"], max_tokens=1, logprobs=20, ignore_eos=True) == reply
    assert model.logits(state["ids"])[-1, ::8].tolist() == state["logits"]


@of_release(SECOND)
def test_an_embedding_bundle_gives_the_vector_that_it_gave(stored, expected):
    then = expected["embedding"]
    vector = edgekit.load(stored / "embedding").embed(then["text"], prompt_name="query")
    np.testing.assert_allclose(vector, then["vector"], atol=1e-6)


@of_release(SECOND)
def test_a_detector_finds_what_it_found(stored, expected):
    [found] = edgekit.load(stored / "detector").predict(stored / "photo.png")
    [then] = expected["detector"]
    assert (found.label, found.score) == (then["label"], pytest.approx(then["score"]))
    assert found.box == pytest.approx(then["box"], abs=0.01)


@of_release(SECOND)
def test_a_server_answers_a_released_device_and_its_request(stored, expected):
    then, device = expected["split"], stored / "split/device"
    assert holds(cli_json("inspect", device), manifest(device))
    with served(stored / "split/whole") as url:
        found = edgekit.load(device, server=url).predict(stored / "photo.png")
        request = bytes.fromhex(then["request"])
        reply = httpx.post(f"{url}/split", headers=then["headers"], content=request).content
    assert [each.score for each in found] == pytest.approx(then["scores"], abs=0.01)
    ours, theirs = (np.frombuffer(side, "<f4") for side in (reply, bytes.fromhex(then["reply"])))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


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
    resumed = cli_json("campaign", stored / "campaign.yaml", "-o", results)
    assert resumed["statuses"] == {"ok": len(before)} and len(before) >= 4
    assert (trials(results), (results / "results.csv").read_bytes()) == (before, table)


def test_a_job_of_the_runners_protocol_runs(stored):
    job = json.loads(next(stored.glob("results/trials/*/job.json")).read_text())
    job["bundle"] = Path(job["bundle"]).name
    (stored / "job.json").write_text(json.dumps(job))
    assert '"finished"' in run(sys.executable, "-m", "edgekit._runner", stored / "job.json")
