"""Any module: example inputs, open sizes, samples in memory, and ``.pt2`` files."""

import io
import json
import zipfile
from contextlib import suppress

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import edgekit
from edgekit_zoo.vision.pytorch.pt2_file import open_pt2
from edgekit_zoo.vision.source import ReadOptions
from tests.support import graphs
from tests.support.tools import cli_json, float_model, manifest


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table, self.head = torch.nn.Embedding(50, 32), torch.nn.Linear(32, 8)
        self.register_buffer("places", torch.randn(20, 32), persistent=False)

    def forward(self, ids, mask, keep=3):
        with torch.no_grad():
            rows = self.table(ids) + self.places[: ids.shape[1]]
        logits = self.head(rows * mask[..., None].float())
        return {"best": logits.topk(keep).values, "rest": (logits.sum(1), None)}


def sample(tokens, batch=1, seed=0):
    ids = torch.randint(50, (batch, tokens), generator=torch.Generator().manual_seed(seed))
    return {"ids": ids, "mask": ids % 5 > 0}


def assert_like_the_module(model, inputs, keep=3, atol=1e-5):
    ours, theirs = model.run(inputs), Tagger()(**inputs, keep=keep)
    assert list(ours) == ["best", "rest.0"]
    assert np.allclose(ours["best"], theirs["best"].detach(), atol=atol)


def test_a_row_of_examples_takes_the_names_of_forward(tmp_path):
    model = float_model(Tagger(), tmp_path, example_inputs=(*sample(6).values(), 2))
    assert model.inputs == {"ids": ("int64", [1, 6]), "mask": ("bool", [1, 6])}
    assert_like_the_module(model, sample(6, seed=1), keep=2)
    with pytest.raises(edgekit.InputError, match="has a list as mask"):
        edgekit.convert(Tagger(), example_inputs={**sample(6), "mask": [1]}, output=tmp_path / "b")


def test_declared_sizes_stay_open_through_calibration(tmp_path):
    axes = {0: "batch", 1: torch.export.Dim("tokens", max=20)}
    made = edgekit.convert(
        Tagger(),
        example_inputs=sample(6),
        dynamic_shapes={"ids": axes, "mask": axes},
        calibration=(sample(3 + n % 15, seed=n) for n in range(40)),
        output=tmp_path,
    )
    model = edgekit.load(made)
    assert (made.quant, model.inputs["ids"][1]) == ("w8a8", ["batch", "tokens"])
    for tokens, batch in ((1, 1), (20, 3)):
        assert_like_the_module(model, sample(tokens, batch, seed=99), atol=0.2)
    with pytest.raises(edgekit.InputError, match="tokens is from 1 to 20"):
        model.run(sample(21))
    with pytest.raises(edgekit.InputError, match="tokens is 4 as elsewhere"):
        model.run({**sample(4), "mask": sample(5)["mask"]})


class Branching(torch.nn.Module):
    def __init__(self, condition):
        super().__init__()
        self.condition = condition

    def forward(self, x):
        return x + 1 if self.condition(x.shape[0]) else x - 1


def test_a_path_that_depends_on_a_size_is_never_taken_for_another(tmp_path):
    options = {"example_inputs": torch.randn(6), "dynamic_shapes": "n"}
    model = float_model(Branching(lambda n: n < 10), tmp_path, **options)
    with pytest.raises(edgekit.InputError, match="n is from 1 to 9"):
        model.run(np.zeros(10, "f4"))
    with pytest.raises(edgekit.EdgekitError, match=r"sizes|dynamic_shapes"):
        float_model(Branching(lambda n: n % 2 == 0), tmp_path, **options)


def test_an_onnx_files_size_stays_open_if_that_is_asked(tmp_path):
    source, x = graphs.mlp(tmp_path / "m.onnx"), graphs.normal(5, 16)
    np.savez(tmp_path / "x.npz", x=x)
    cli_json("convert", source, "--dynamic-shapes", "x = rows, _", "-o", tmp_path / "b")
    assert (
        graphs.relative_error(edgekit.load(tmp_path / "b").run(x)["y"], graphs.run(source, x=x)[0])
        < 0.02
    )
    assert cli_json("eval", tmp_path / "b", "--data", tmp_path / "x.npz")["relative_error"] < 0.02
    assert len(cli_json("diff", tmp_path / "b")["layers"]) == 2
    with pytest.raises(edgekit.InputError, match="Axis 1 of x is fixed"):
        edgekit.convert(source, dynamic_shapes="_,width", output=tmp_path / "b")


@pytest.fixture(scope="module")
def pt2(tmp_path_factory):
    axes, path = {1: torch.export.Dim("tokens", max=19)}, tmp_path_factory.mktemp("pt2") / "m.pt2"
    sizes = {"ids": axes, "mask": axes}
    torch.export.save(torch.export.export(Tagger(), (), sample(6), dynamic_shapes=sizes), path)
    return path


def test_a_pt2_file_keeps_its_names_and_open_sizes(pt2, tmp_path):
    model = float_model(pt2, tmp_path)
    assert_like_the_module(model, sample(11))
    assert manifest(tmp_path / "f32")["parts"][0]["inputs"][1]["limits"] == {"ids_1": [1, 19]}
    np.savez(tmp_path / "x.npz", *sample(9).values())
    assert cli_json("eval", tmp_path / "f32", "--data", tmp_path / "x.npz")["relative_error"] < 1e-4


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*keeps its first")
def test_a_target_without_open_sizes_says_so_and_takes_the_examples(pt2, tmp_path):
    pytest.importorskip("executorch")
    with pytest.warns(UserWarning, match="no open sizes"):
        model = float_model(pt2, tmp_path, target="executorch")
    assert_like_the_module(model, sample(6, seed=4))
    with pytest.raises(edgekit.InputError, match="Shapes are fixed"):
        model.run(sample(7))


def rewritten(source, path, ending, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith(ending) else old.read(name))
    return path


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_nothing_in_a_pt2_file_runs_as_code(pt2, tmp_path):
    marker, pickled = tmp_path / "ran", io.BytesIO()
    torch.save(Touch(marker), pickled)
    code = json.dumps(f"open({str(marker)!r}, 'w')").encode()
    for ending, change, cause in [
        ("model.pt", lambda _: pickled.getvalue(), "damaged"),
        ("config.json", lambda x: x.replace(b'pickle": false', b'pickle": true'), "as a pickle"),
        ("model.json", lambda x: x.replace(b"ops.aten.topk.default", b"os.system"), "os.system"),
        ("model.json", lambda x: x.replace(b"topk.default", b"from_file.default"), "from_file"),
    ]:
        with pytest.raises(edgekit.InputError, match=cause):
            float_model(rewritten(pt2, tmp_path / "bad.pt2", ending, change), tmp_path)
    guarded = lambda x: x.replace(b'"guards_code": [', b'"guards_code": [' + code + b",")  # noqa: E731
    float_model(rewritten(pt2, tmp_path / "bad.pt2", "model.json", guarded), tmp_path)
    assert not marker.exists()


@settings(max_examples=40)
@given(st.floats(0, 1, exclude_max=True), st.sampled_from([b"", b"9", b"x", b'"']))
def test_a_damaged_pt2_file_is_an_input_error(pt2, place, byte):
    def damaged(content):
        at = int(place * len(content))
        return content[:at] + byte + content[at + 1 :]

    with suppress(edgekit.InputError):
        path = rewritten(pt2, pt2.with_name("bad.pt2"), "model.json", damaged)
        assert open_pt2(path, ReadOptions()).example
