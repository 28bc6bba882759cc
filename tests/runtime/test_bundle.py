import hashlib
import shutil

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import edgekit
from edgekit.bundle.manifest import Manifest, parse_manifest
from tests.support import tiny
from tests.support.tools import ROOT, cli, cli_json, manifest


@pytest.fixture
def copy(bundle, tmp_path):
    return tiny.copy_of(bundle, tmp_path)


@pytest.fixture
def graph_copy(onnx_bundle, tmp_path):
    return tiny.copy_of(onnx_bundle, tmp_path, "graph")


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def link_outside(path):
    path.symlink_to(path.rename(path.parent.parent / "outside"))


def rehash(folder, name):
    data = (folder / name).read_bytes()
    entry = {"size_bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    tiny.edit_json(folder / "edgekit.json", lambda m: m["files"].update({name: entry}))


def test_a_bundle_needs_nothing_outside_its_folder(checkpoint, tmp_path):
    source = tiny.copy_of(checkpoint, tmp_path)
    before = edgekit.load(edgekit.convert(source, output=tmp_path / "out")).logits(tiny.IDS)
    shutil.rmtree(source)
    moved = (tmp_path / "out").rename(tmp_path / "moved é $(here)")
    np.testing.assert_array_equal(edgekit.load(moved).logits(tiny.IDS), before)


@pytest.mark.parametrize("name", ["decoder.program", "tokenizer.json"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (flip_a_bit, "SHA-256"),
        (lambda path: path.write_bytes(b"short"), "5 bytes"),
        (lambda path: path.unlink(), "missing"),
        (link_outside, "leaves the bundle"),
    ],
)
def test_a_bad_file_is_refused_by_name(copy, name, damage, message):
    damage(copy / name)
    with pytest.raises(edgekit.BundleError, match=f"{name} .*{message}"):
        edgekit.load(copy)
    assert name in cli_json("inspect", copy, exit_code=2)["error"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(format_version=2, files=None), "format version 2"),
        (lambda m: m["requires"].append("teleport"), "requires teleport"),
        (lambda m: m["files"].update({"../x": m["files"]["decoder.onnx"]}), "not a plain path"),
        (lambda m: m["text"].update(tokenizer="/tokenizer.json"), "not a plain path"),
        (lambda m: m["files"].pop("decoder.weights"), "decoder.weights is used"),
        (lambda m: m["plans"]["decode"][0].update(after=["nothing"]), "plan decode"),
        (lambda m: m["parts"][0].update(runtime="abacus"), "no engine 'abacus'"),
        (lambda m: m["parts"][0].update(processor="npu"), "processor 'npu'"),
        (lambda m: m["parts"][0].update(min_runtime_version="1.999"), "1.999 or later"),
        (lambda m: m["parts"][0]["inputs"].pop(), "no port"),
    ],
)
def test_a_manifest_that_cannot_be_served(graph_copy, change, message):
    tiny.edit_json(graph_copy / "edgekit.json", change)
    with pytest.raises(edgekit.BundleError, match=message):
        edgekit.load(graph_copy)


@pytest.mark.parametrize("location", ["../outside", "unlisted"])
def test_a_graph_reads_only_listed_weights(graph_copy, location):
    copy = graph_copy
    shutil.copy(copy / "decoder.weights", copy / location)
    graph = onnx.load(copy / "decoder.onnx", load_external_data=False)
    external = next(tensor for tensor in graph.graph.initializer if tensor.external_data)
    next(entry for entry in external.external_data if entry.key == "location").value = location
    (copy / "decoder.onnx").write_bytes(graph.SerializeToString())
    rehash(copy, "decoder.onnx")
    with pytest.raises(edgekit.BundleError, match="not a file of its part"):
        edgekit.load(copy)


def test_unknown_keys_are_ignored(bundle, copy):
    tiny.edit_json(copy / "edgekit.json", lambda m: m["text"].update(later=1), also_later=[2])
    replies = [edgekit.load(folder).generate("Hi", max_tokens=4) for folder in (bundle, copy)]
    assert replies[0] == replies[1]


@given(st.data(), st.sampled_from([None, -1, 1.5, "x", [], [[]], {}, {"a": {}}]))
def test_any_changed_value_parses_or_is_refused(bundle, data, value):
    root = node = manifest(bundle)
    while True:
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not (isinstance(node[key], dict | list) and node[key] and data.draw(st.booleans())):
            break
        node = node[key]
    node[key] = value
    try:
        parsed = parse_manifest(root, "edgekit.json")
    except edgekit.BundleError as error:
        assert str(error).startswith("edgekit.json ")
    else:
        assert parse_manifest(parsed.model_dump(mode="json"), "again") == parsed


def test_inspect(bundle):
    shown = cli_json("inspect", bundle)
    assert (shown["target"], shown["quant"]) == ("cpu", "w8")
    assert shown["size_bytes"] == sum(path.stat().st_size for path in bundle.iterdir())
    [place] = shown["placement"]
    assert (place["part"], place["processor"], place["ops"]["product"]) == ("decoder", "cpu", 9)
    assert "layers.1.down" in cli("inspect", bundle, "--layers").stdout


def test_inspect_shows_text_as_text(copy):
    tiny.edit_json(copy / "edgekit.json", lambda m: m["source"].update(license="[/b]\x1b[2J"))
    assert "[/b]\ufffd[2J" in cli("inspect", copy).stdout


def test_the_docs_name_each_key_of_the_manifest():
    """The page links to the schema, whose comments describe the keys inside these."""
    page = (ROOT / "docs/reference/bundle.md").read_text("utf-8")
    assert not [key for key in Manifest.model_fields if f"`{key}`" not in page]
