"""A bundle travels, so it holds none of its user's data, and no path of their machine."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import peft
import pytest
import torch
import transformers

import edgekit
from tests.support import graphs, shapes, tiny
from tests.support.tools import cli, cli_json, manifest

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

SECRET = "confidential"


def files_with(bundle, text):
    files = filter(Path.is_file, Path(bundle).rglob("*"))
    return [file.name for file in files if str(text).encode() in file.read_bytes()]


@pytest.fixture
def home(tmp_path):
    (folder := tmp_path / SECRET).mkdir()
    return folder


def test_the_reference_does_not_depend_on_the_users_text(checkpoint, bundle, home, tmp_path):
    (notes := home / f"{SECRET}.txt").write_text("My PIN is 4821, and my diagnosis is gout. " * 9)
    options = {"chunk": 16, "verify_data": notes}
    made = edgekit.convert(checkpoint, output=tmp_path / "out", **options)
    assert manifest(made)["reference"] == manifest(bundle)["reference"]
    assert "4821" not in tiny.tokenizer().decode(manifest(made)["reference"]["prompt_ids"])
    assert not files_with(made, SECRET)


def test_no_folder_of_photos_is_named(home, tmp_path):
    photos, source = shapes.folder(home / f"{SECRET}-photos", range(8)), home / "colours.onnx"
    options = {"source": graphs.colours(source), "preprocess": "unit", "task": "segmentation"}
    for key in ("calibration", "verify_data"):
        made = edgekit.convert(**options, **{key: photos}, quant="f32", output=tmp_path / "out")
        assert not files_with(made, SECRET)


class Tagger(torch.nn.Module):
    """A model whose logarithm is not finite for plain noise."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table, self.head = torch.nn.Embedding(100, 8), torch.nn.Linear(8, 3)

    def forward(self, ids, amounts):
        return self.head(self.table(ids) * amounts.log()[..., None])


def test_a_probe_has_only_the_shapes_of_the_example_and_the_samples(tmp_path):
    example = {"ids": torch.tensor([[48, 21, 77, 93]]), "amounts": torch.tensor([[2.5, 7, 9, 31]])}
    options = {"example_inputs": example, "verify_data": [example], "quant": "f32"}
    made = edgekit.convert(Tagger(), output=tmp_path / "out", **options)
    probe = dict(np.load(made.bundle / "probe.npz"))
    for name, private in example.items():
        assert probe[name].shape == private.shape
        assert not np.isin(probe[name], private.numpy()).any()
    truth = Tagger()(**{name: torch.tensor(values) for name, values in probe.items()})
    assert np.allclose(manifest(made)["probe"]["expected"][0]["values"], truth.detach().ravel())
    assert not files_with(made, Path(__file__).name)  # PyTorch notes a stack trace on each node.


@pytest.fixture
def adapter(checkpoint, home):
    base = tiny.copy_of(checkpoint, home, "base")
    (base / "README.md").write_text("---\nlicense: gemma\n---\n")
    torch.manual_seed(0)
    network = transformers.AutoModelForCausalLM.from_pretrained(base)
    config = peft.LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False)
    peft.get_peft_model(network, config).save_pretrained(home / "tuned")
    return home / "tuned"


def test_an_adapter_has_its_bases_licence_and_is_found_through_the_cache(
    adapter, tmp_path, monkeypatch
):
    made = edgekit.convert(adapter, output=tmp_path / "out", chunk=16)
    assert not files_with(made, SECRET)
    source = manifest(made)["source"]
    assert (source["name"], source["base"]["name"], source["license"]) == ("tuned", "base", "gemma")

    (text := tmp_path / "text.txt").write_text(tiny.TEXT[:400], encoding="utf-8")
    moved = shutil.move(made.bundle, tmp_path / "moved")
    assert cli_json("eval", moved, "--data", text)["kl"] < 0.02
    assert cli_json("diff", moved, "--data", text)["layers"]

    monkeypatch.setenv("EDGEKIT_CACHE", str(tmp_path / "another machine"))
    assert "--source" in cli_json("eval", moved, "--data", text)["unmeasured"]["kl"]
    assert cli_json("eval", moved, "--data", text, "--source", adapter)["kl"] < 0.02
    with monkeypatch.context() as beside_the_source:
        beside_the_source.chdir(adapter.parent)
        assert cli_json("eval", moved, "--data", text)["kl"] < 0.02

    # Stored bundles have the paths themselves.
    source["name"], source["base"]["name"] = str(adapter), str(adapter.with_name("base"))
    (moved / "edgekit.json").write_text(json.dumps(manifest(moved) | {"source": source}))
    assert cli_json("eval", moved, "--data", text)["kl"] < 0.02


def test_an_onnx_files_metadata_is_kept_without_paths_and_its_notes_are_dropped(home, tmp_path):
    model = onnx.load(source := graphs.mlp(home / "reader.onnx"))
    alphabet, names = "a\n/\nb\n\N{CJK UNIFIED IDEOGRAPH-4E00}", "{0: '/m/01g317'}"
    stated = {"character": alphabet, "names": names, "trained": f"on {home}/coco.yaml"}
    onnx.helper.set_model_props(model, stated | {"from": rf"C:\Users\{SECRET} me\best.pt"})
    graph = model.graph
    for noted in (model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        noted.doc_string = str(source)
    graph.name = str(source)
    onnx.save(model, source)

    kept = stated | {"trained": "on coco.yaml", "from": "best.pt"}
    samples = [graphs.normal(1, 16, seed=seed) for seed in range(30)]
    for options in ({}, {"calibration": samples, "max_error": 1}):
        assert not files_with(edgekit.convert(source, output=tmp_path / "out", **options), SECRET)
        made = edgekit.convert(source, output=tmp_path / "out", target="onnx", **options)
        session = onnxruntime.InferenceSession(str(made.bundle / "model.onnx"))
        assert session.get_modelmeta().custom_metadata_map == kept
        assert not files_with(made, SECRET)
    assert cli_json("inspect", made.bundle)["source"]["metadata"] == kept
    assert f"names: {names}" in cli("inspect", made.bundle).stdout
    assert cli_json("diff", made.bundle)["layers"]
