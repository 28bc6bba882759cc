"""The search on made-up figures, and the command on tiny models."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import edgekit
from edgekit_agents.tuning import summary
from edgekit_agents.tuning.candidates import Candidate, Family, Finding
from edgekit_agents.tuning.limits import Limits
from edgekit_agents.tuning.search import Search
from tests.support import graphs
from tests.support.tools import cli, cli_json, manifest, trials

SHORT = "--prompt-tokens", 8, "--new-tokens", 4, "--threads", 1
#: Latency, size and KL for each unit of a model's size.
QUANTS = {"f32": (3.5, 4, 0), "w8": (1, 1, 0.008), "w8a8": (0.7, 1, 0.016), "w4": (0.6, 0.7, 0.06)}
FAMILIES = [Family(size, "cpu", None, tuple(QUANTS), "w8") for size in ("1", "3", "12")]


class MadeUp:
    def __init__(self, slower=1):
        self.slower = slower

    def examine(self, candidate):
        scale, (latency, size, kl) = int(candidate.family.source), QUANTS[candidate.quant]
        figures = {"latency_ms": scale * latency, "size_bytes": scale * size, "kl": kl}
        return Finding(candidate, figures, loss=1 / scale + kl)

    def confirm(self, finding):
        finding.figures["latency_ms"] *= self.slower


def searched(limits, exhaustive=False, slower=1):
    search = Search(FAMILIES, (), Limits(limits), exhaustive)
    search.run(MadeUp(slower))
    return search


@given(st.floats(0.3, 50), st.floats(0.3, 50), st.sampled_from([0.001, 0.01, 0.02, 1]))
def test_pruning_loses_nothing_that_is_better_than_w8(latency, size, kl):
    limits = {"latency_ms": latency, "size_bytes": size, "kl": kl}
    pruned, whole = searched(limits), searched(limits, exhaustive=True)
    assert len(whole.findings) == 12 > len(pruned.findings)
    assert (pruned.winner is None) == (whole.winner is None)
    if whole.winner:
        assert pruned.winner.loss <= whole.winner.loss + QUANTS["w8"][2] + 1e-9


def test_a_winner_that_fails_its_confirmation_gives_way():
    assert searched({"latency_ms": 3.5}).winner.candidate == Candidate(FAMILIES[1], "w8")
    search = searched({"latency_ms": 3.5}, slower=1.2)
    assert search.winner.candidate == Candidate(FAMILIES[1], "w8a8")
    assert search.winner.confirmed


class Chunked:
    """Longer chunks are a little faster and take a little more memory."""

    def examine(self, candidate):
        chunk = candidate.chunk or 128
        figures = {"latency_ms": 100 - chunk / 64, "peak_rss_bytes": 100 + chunk / 64}
        return Finding(candidate, figures, loss=0, chunk=chunk)

    def confirm(self, finding):
        finding.figures["latency_ms"] *= 1.1


@pytest.mark.parametrize(
    ("memory", "tried", "best"), [(200, [None, 64, 256], 256), (103.5, [None, 64], 64)]
)
def test_only_chunks_that_could_help_are_tried_and_one_is_confirmed(memory, tried, best):
    family = Family("1", "cpu", None, ("w8",), "w8")
    search = Search([family], (64, 128, 256), Limits({"peak_rss_bytes": memory}), False)
    search.run(Chunked())
    assert [candidate.chunk for candidate in search.findings] == tried
    assert [c.chunk for c, finding in search.findings.items() if finding.confirmed] == [best]
    assert search.winner.candidate.chunk == best


def test_the_winner_its_recipe_a_resume_and_the_nearest(checkpoint, tmp_path):
    out = tmp_path / "tuned"
    arguments = "tune", checkpoint, "-o", out, *SHORT, "--chunk", 4, "--max-latency", "1 min"
    found = cli_json(*arguments, "--max-kl", 1e-4, "--max-memory", "2GiB")
    assert (found["winner"]["recipe"]["quant"], manifest(out / "bundle")["quant"]) == ("f32", "f32")
    assert "KL of" in found["candidates"][0]["outcome"]
    # The candidate was pruned before the device.
    assert found["candidates"][0]["latency_ms"] is None
    assert [name.split()[-1] for name in found["skipped"]] == ["w8a8", "w4"]
    again = edgekit.convert(checkpoint, output=tmp_path / "again", recipe=out / "recipe.yaml")
    assert manifest(again.bundle)["recipe"] == manifest(out / "bundle")["recipe"]
    assert "Pareto front" in (out / "report.html").read_text("utf-8")
    assert json.loads((out / "tune.json").read_text("utf-8"))["winner"] == found["winner"]

    before = trials(out)
    assert "edgekit bench" in cli(*arguments, "--max-kl", 1e-4, "--max-memory", "2GiB").stdout
    assert trials(out) == before

    found = cli_json(*arguments, "--max-size", "1kB", exit_code=3)
    assert "Nothing fits. The nearest is" in found["error"]
    assert found["nearest"]["size_bytes"] > 1000
    assert (found["bundle"], "an earlier search's" in found["error"]) == (None, True)


def test_a_sketch_that_misses_spares_the_calibration_and_never_wins(checkpoint, tmp_path):
    out = tmp_path / "tuned"
    arguments = "tune", checkpoint, "-o", out, *SHORT, "--quant", "w4", "--chunk", 4
    [missed] = cli_json(*arguments, "--max-latency", "1us", exit_code=3)["candidates"]
    assert missed["outcome"].endswith("even as a sketch") and missed["kl"] is None
    [sketch] = map(manifest, (out / "bundles").iterdir())
    assert sketch["recipe"]["calibration_windows"] == 1
    assert {layer["bits"] for layer in sketch["layers"]} == {4}

    found = cli_json(*arguments, "--max-latency", "1min")
    assert manifest(found["bundle"])["recipe"]["calibration_windows"] > 1
    made = [manifest(folder)["recipe"] for folder in (out / "bundles").iterdir()]
    assert [r["calibration_windows"] > 1 for r in made if r["chunk"] == 4] == [True]


def test_a_sketch_is_left_out_of_the_front():
    search = searched({"latency_ms": 3.5})
    sketch = Candidate(FAMILIES[2], "w4")
    search.findings[sketch] = Finding(sketch, {"latency_ms": 7}, loss=0, sketched=True)
    [listed] = (c for c in summary.as_json(search)["candidates"] if c["name"] == sketch.name)
    assert not listed["on_pareto_front"]
    colours = {candidate.name: "black" for candidate in search.findings}
    page = summary.for_page(search, colours)
    assert len(page["fronts"]) == 1
    assert "worse of two" in page["note"] and "A sketch is" in page["note"]


def test_input_sizes_are_ranked_by_accuracy(tmp_path):
    """The class is the colour of a dot, which a small picture blurs into its blue ground."""
    text = """(float[1, 3, H, W] x) => (float[1, 3] y) {
        mixed = Conv (x, w)  top = GlobalMaxPool (mixed)  y = Flatten (top)
    }"""
    source = graphs.save(tmp_path / "dots.onnx", text, w=8 * np.eye(3).reshape(3, 3, 1, 1))
    for colour in ("red", "lime"):
        (picture := Image.new("RGB", (64, 64), "navy")).paste(colour, (30, 30, 34, 34))
        (folder := tmp_path / "photos" / colour).mkdir(parents=True)
        picture.save(folder / "a.png")
    (tmp_path / "r.yaml").write_text("preprocess: symmetric crop_pct=1\nlabels: names.txt")
    (tmp_path / "names.txt").write_text("red\nlime\nblue\n")
    arguments = "tune", source, "-o", tmp_path / "out", "--recipe", tmp_path / "r.yaml"
    arguments += "--input-size", "8,64", "--quant", "f32", "--max-latency", "1s", "--threads", 1
    assert "give --data" in cli_json(*arguments, exit_code=2)["error"]
    found = cli_json(*arguments, "--data", tmp_path / "photos")
    assert [candidate["accuracy"] for candidate in found["candidates"]] == [0, 1]
    assert manifest(found["bundle"])["preprocess"]["size"] == [64, 64]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "at least one limit"),
        (("--max-latency", 20), "--max-latency needs a number above 0 and a unit"),
        (("--max-memory", "5 s"), "--max-memory needs"),
        (("--max-kl", "nan"), "above 0"),
        (("--max-kl", 1, "--quant", "w3"), "no quantization 'w3'"),
        (("--max-kl", 1, "--input-size", 64), "no meaning for language"),
        (("--max-kl", 1, "--target", "ethos-u"), "ethos-u"),
        (("--max-kl", 1, "--device", "ios://X"), "cannot run"),
    ],
)
def test_bad_input_is_refused_before_any_work(checkpoint, tmp_path, flags, message):
    said = cli_json("tune", checkpoint, "-o", tmp_path / "out", *flags, exit_code=2)
    assert message in said["error"]
    assert not (tmp_path / "out").exists()


def test_a_foreign_folder_is_left_alone(checkpoint, tmp_path):
    (tmp_path / "recipe.yaml").write_text("mine")
    cli_json("tune", checkpoint, "-o", tmp_path, "--max-kl", 1, exit_code=2)
    assert (tmp_path / "recipe.yaml").read_text() == "mine"
