"""A user's files are never lost, and old figures never pose as new."""

import json
import os
import shutil
import subprocess
import threading

import numpy as np
import pytest
from PIL import Image

import edgekit
from tests.support import graphs, tiny
from tests.support.tools import EDGEKIT, cli, cli_json, manifest, trials

SHORT = "--prompt-tokens", 8, "--new-tokens", 4, "--threads", 1
HERE = {"here": "local"}


def current(results):
    """The records that a report would show."""
    ids = json.loads((results / "campaign.json").read_text())["trials"]
    return [json.loads((results / "trials" / name / "result.json").read_text()) for name in ids]


@pytest.fixture
def results(write_campaign):
    cli_json("campaign", *(arguments := write_campaign(HERE, repeats=2)))
    return arguments[-1]


def test_tune_keeps_an_earlier_winner_and_what_the_user_added(checkpoint, tmp_path):
    out = tmp_path / "tuned"
    arguments = "tune", checkpoint, "-o", out, *SHORT, "--chunk", 128
    cli_json(*arguments, "--max-size", "1GB")
    (notes := out / "bundle/NOTES.txt").write_text("mine")
    kept = {path: path.read_bytes() for path in [*notes.parent.iterdir(), out / "recipe.yaml"]}
    failure = cli_json(
        *arguments, "--recipe", out / "recipe.yaml", "--max-size", "1kB", exit_code=3
    )
    assert {path: path.exists() and path.read_bytes() for path in kept} == kept
    assert (failure["winner"], failure["earlier_winner"]["recipe"]["quant"]) == (None, "w8")

    other = *arguments, "--quant", "f32", "--max-size", "1GB"
    assert "NOTES.txt" in cli_json(*other, exit_code=2)["error"]
    notes.unlink()
    (out / "recipe.yaml").write_bytes(kept[out / "recipe.yaml"] + b"# My own remark.\n")
    assert "recipe.yaml" in cli_json(*other, exit_code=2)["error"]
    assert manifest(out / "bundle")["quant"] == "w8"
    (out / "recipe.yaml").write_bytes(kept[out / "recipe.yaml"])
    cli_json(*other)
    assert manifest(out / "bundle")["quant"] == "f32" and "f32" in (out / "recipe.yaml").read_text()


def test_a_report_that_cannot_be_written_leaves_the_earlier_page(results):
    cli_json("report", results)
    page, names = (results / "report.html").read_bytes(), sorted(results.iterdir())
    command = ["bash", "-c", 'ulimit -f 8; exec "$@"', "-", *EDGEKIT, "report", results]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (results / "report.html").read_bytes() == page
    assert (done.returncode, "report.html" in done.stderr) == (1, True), done.stderr
    assert sorted(results.iterdir()) == names


@pytest.mark.parametrize("name", ["results.csv", "campaign.json", "r.png", "thesis.html"])
def test_a_report_replaces_only_a_report(results, name):
    (results / "thesis.html").write_text("<!doctype html><p>Mine")
    before = {path: path.read_bytes() for path in results.glob("*.*")}
    assert name in cli_json("report", results, "-o", results / name, exit_code=2)["error"]
    assert {path: path.read_bytes() for path in results.glob("*.*")} == before


def test_a_link_a_mode_and_a_pipe_stay_what_they_are(results, tmp_path):
    cli_json("report", results, "-o", page := tmp_path / "page.html")
    page.chmod(0o600)
    (link := tmp_path / "link.html").symlink_to(page)
    cli_json("report", results, "-o", link)
    assert (link.is_symlink(), page.stat().st_mode & 0o777) == (True, 0o600)

    os.mkfifo(pipe := tmp_path / "pipe")
    read = []
    (reader := threading.Thread(target=lambda: read.append(pipe.read_bytes()))).start()
    cli_json("report", results, "-o", pipe)
    reader.join()
    assert read == [page.read_bytes()] and pipe.is_fifo()


@pytest.fixture
def commands(bundle, tmp_path):
    """By the file that each writes."""
    options = {"quant": "f32", "preprocess": "unit", "labels": "red,green,blue"}
    segmenter = edgekit.convert(
        graphs.colours(tmp_path / "s.onnx"), output=tmp_path / "s", **options
    )
    plain = edgekit.convert(graphs.mlp(tmp_path / "m.onnx"), output=tmp_path / "m", quant="w8")
    np.save(tmp_path / "x.npy", graphs.normal(1, 16))
    Image.new("RGB", (9, 9), "green").save(picture := tmp_path / "a.png")
    (questions := tmp_path / "q.csv").write_text("Snow is?,white,red,A\n")
    masks = "run", segmenter.bundle, "--image", picture, "-o", tmp_path
    return {
        "a.mask.png": lambda path: masks,
        "a.overlay.png": lambda path: masks,
        "out.npz": lambda path: ("run", plain.bundle, "--input", tmp_path / "x.npy", "-o", path),
        "trace.json": lambda path: ("bench", bundle, *SHORT, "--repeats", 1, "--trace", path),
        "picks.csv": lambda path: (
            ("eval", bundle, "--task", "choice", "--data", questions, "--predictions", path)
        ),
        **{
            f"layers.{kind}": lambda path: ("diff", plain.bundle, "--samples", 1, "--plot", path)
            for kind in ("png", "svg", "pdf")
        },
    }


def test_every_output_replaces_its_own_kind_and_nothing_else(commands, tmp_path):
    for name, command in commands.items():
        arguments = command(path := tmp_path / name)
        path.write_text("mine")
        assert name in cli_json(*arguments, exit_code=2)["error"]
        assert path.read_text() == "mine"
        path.unlink()
        for _ in range(2):
            cli_json(*arguments)
        assert path.stat().st_size > 20


def test_an_overlay_has_the_format_that_its_name_asks_for(tmp_path):
    options = {"quant": "f32", "preprocess": "unit", "labels": "red,green,blue"}
    made = edgekit.convert(graphs.colours(tmp_path / "s.onnx"), output=tmp_path / "s", **options)
    Image.new("RGB", (9, 9), "green").save(photo := tmp_path / "photo.jpg")
    found = edgekit.load(made).predict(photo)
    for name, kind in {"o.jpg": "JPEG", "o.webp": "WEBP", "o.TIF": "TIFF", "o.gif": "GIF"}.items():
        for _ in range(2):
            found.save_overlay(tmp_path / name)
        assert Image.open(tmp_path / name).format == kind
    for save, path in ((found.save_overlay, photo), (found.save_mask, tmp_path / "mask.jpg")):
        with pytest.raises(edgekit.InputError, match=path.name):
            save(path)


def test_a_changed_source_is_converted_and_measured_again(write_campaign, tmp_path):
    source = tiny.save(tmp_path / "source")
    arguments = write_campaign(HERE, models={"m": {"convert": "source", "quant": "f32"}})
    cli_json("campaign", *arguments)
    [first] = current(arguments[-1])
    os.utime(source / "model.safetensors")
    cli_json("campaign", *arguments)
    assert current(arguments[-1]) == [first]

    tiny.save(source, num_hidden_layers=3)
    cli_json("campaign", *arguments)
    [second] = current(arguments[-1])
    assert second["id"] != first["id"] and second["size_bytes"] > first["size_bytes"]

    next(arguments[-1].glob("bundles/*/edgekit.json")).write_text('{"format_version":1,"requ')
    assert cli_json("campaign", *arguments)["statuses"] == {"ok": 1}


def test_another_address_or_another_device_at_it_gets_new_trials(new_phone, write_campaign):
    one, other = new_phone(), new_phone()
    for phone in (one, one, other):
        cli_json("campaign", *(arguments := write_campaign({"p": f"adb+tcp://{phone.address}"})))
    assert (len(one.ran()), len(other.ran())) == (1, 1)

    other.unplug()
    assert cli_json("campaign", *arguments)["statuses"] == {"ok": 1}
    (third := new_phone()).unplug()
    third.port = other.port
    third.plug_in()
    cli_json("campaign", *arguments)
    assert len(third.ran()) == 1
    assert len({trial["result"]["facts"]["identity"] for trial in trials(arguments[-1])}) == 3


def test_another_method_gets_new_trials_and_more_patience_does_not(write_campaign):
    ids = []
    for keys in ({}, {"timeout_s": 99}, {"sample_hz": 2}, {"start_temp_c": 90}):
        cli_json("campaign", *(arguments := write_campaign(HERE, **keys)))
        ids.append(current(arguments[-1])[0]["id"])
    assert ids[0] == ids[1] and len(set(ids)) == 3


@pytest.mark.parametrize("damage", [lambda data: data[:50], lambda data: bytes(len(data))])
def test_a_damaged_record_runs_again(results, write_campaign, damage):
    whole, hurt = sorted(results.glob("trials/*/result.json"))
    hurt.write_bytes(damage(hurt.read_bytes()))
    (notes := hurt.with_name("notes.txt")).write_text("mine")
    reported = cli("report", results, "--json")
    assert reported.exit_code == 0 and "damaged" in reported.stderr
    assert [cell["trials"] for cell in json.loads(reported.stdout)["cells"]] == [1]

    before, header = whole.read_bytes(), results / "campaign.json"
    header.write_bytes(damage(header.read_bytes()))
    assert cli_json("campaign", *write_campaign(HERE, repeats=2))["statuses"] == {"ok": 2}
    assert (whole.read_bytes(), notes.read_text()) == (before, "mine")


@pytest.mark.parametrize("kept_bytes", [0, 10, 150, 3000])
def test_a_bundle_with_a_truncated_manifest_converts_again(
    checkpoint, bundle, tmp_path, kept_bytes
):
    hurt = shutil.copytree(bundle, tmp_path / "hurt")
    (hurt / "edgekit.json").write_bytes((bundle / "edgekit.json").read_bytes()[:kept_bytes])
    assert "convert it again" in cli_json("run", hurt, "Hi", exit_code=2)["error"]
    (hurt / "notes.txt").write_text("mine")
    assert "notes.txt" in cli_json("convert", checkpoint, "-o", hurt, exit_code=2)["error"]
    (hurt / "notes.txt").unlink()
    cli_json("convert", checkpoint, "-o", hurt)
    assert edgekit.load(hurt).generate("Hi", max_tokens=1).prompt_token_ids
