"""Embedding models, against sentence-transformers."""

import numpy as np
import pytest

import edgekit
from tests.support import tiny, tiny_encoders
from tests.support.tiny_encoders import TEXTS
from tests.support.tools import cli_json


@pytest.mark.parametrize("family", tiny_encoders.FAMILIES)
def test_float_vectors_are_those_of_sentence_transformers(family, tmp_path):
    theirs = tiny_encoders.save(tmp_path / "source", family)
    ours = edgekit.load(edgekit.convert(tmp_path / "source", output=tmp_path / "b", quant="f32"))
    for name in (None, "query"):
        vectors = ours.embed(TEXTS, prompt_name=name, truncate=True)
        np.testing.assert_allclose(vectors, theirs.encode(TEXTS, prompt_name=name), atol=1e-4)
    assert np.array_equal(ours.embed("Hi"), ours.embed(["a longer text", "Hi"])[1])
    assert ours.embed([]).shape == (0, ours.size)


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (["a", "word " * 200], {"truncate": False}, "index 1 is over this model's 100 tokens"),
        ([" " * 20_000 + "hidden"], {"truncate": False}, "is over"),
        (["a"], {"prompt": "word " * 200}, "leaves no room"),
        (["a", None], {}, "index 1 is NoneType"),
        (["a"], {"prompt_name": "passage"}, "no prompt named 'passage'.*query"),
    ],
)
def test_bad_texts_are_refused(embedder, texts, options, message):
    with pytest.raises(edgekit.InputError, match=message):
        edgekit.load(embedder).embed(texts, **options)


def test_the_commands_take_an_embedding_model(embedder, tmp_path):
    said = cli_json("run", embedder, "Hi", "-o", tmp_path / "v.npz")
    truth = edgekit.load(embedder).embed(["Hi"])
    assert said["vectors"] == truth.tolist() == np.load(tmp_path / "v.npz")["vectors"].tolist()
    assert 0.99 < cli_json("inspect", embedder)["verification"]["cosine"] < 1
    assert cli_json("bench", embedder, "--repeats", 2)["latency_ms"] > 0


def test_the_gate_fails_vectors_that_are_off(encoder_checkpoint, tmp_path):
    with pytest.raises(edgekit.VerificationError):
        edgekit.convert(encoder_checkpoint, output=tmp_path / "b", max_error=1e-5)


@pytest.mark.parametrize(
    ("file", "values", "message"),
    [
        ("config.json", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("config.json", {"model_type": "mpnet"}, "mpnet"),
        ("1_Pooling/config.json", {"pooling_mode": "weightedmean"}, "pooling"),
    ],
)
def test_other_arithmetic_is_refused_by_name(encoder_checkpoint, tmp_path, file, values, message):
    source = tiny.copy_of(encoder_checkpoint, tmp_path)
    tiny.edit_json(source / file, **values)
    with pytest.raises(edgekit.InputError, match=message):
        edgekit.convert(source, output=tmp_path / "b")
