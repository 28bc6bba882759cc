import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import edgekit
from edgekit.binding.chat import ChatTemplate
from edgekit_converters.calibration.corpus import Windows, parse_documents, read_corpus
from edgekit_converters.recipe import Recipe, parse_recipe, read_recipe
from edgekit_converters.tasks.bars import BARS
from tests.support.tools import ROOT, manifest


def test_a_recipe_as_people_type_it(tmp_path):
    path = tmp_path / "recipe.yaml"
    text = "# mine\r\nQuant:\xa0W4\r\n\r\nmax-kl: 1e-2\r\nrotate: no\r\nchunk:\r\n"
    text += "calibration: 2024\r\n"
    path.write_text(text + "block size: 32\r\ncontext: 64\r\n", encoding="utf-16", newline="")
    expected = {"quant": "w4", "max_kl": 0.01, "rotate": False, "block_size": 32, "context": 99}
    assert read_recipe(path, {"context": 99, "quant": None}) == Recipe(
        **expected, calibration=tmp_path / "2024"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("quant: w4\nqant: w8", "line 2.*qant: unknown key"),
        ("quant: w4\nQUANT: w8", "line 2: quant: it is given twice"),
        ("max_kl: 0,05", "line 1.*max_kl"),
        ("version: 2", "version"),
        ("quant: [w4]", "line 1: quant"),
        ("quant = w4", "key: value"),
        ("quant: 'w4", "not valid YAML"),
        ("[" * 5000, "not valid YAML"),
    ],
    ids=lambda value: value[:20],
)
def test_recipe_errors_name_the_place(text, message):
    with pytest.raises(edgekit.InputError, match=message):
        parse_recipe(text, "recipe.yaml")


@given(st.lists(st.sampled_from(["quant", "chunk", ": ", "7", "\n", " ", "&a", "*a", "!x", "-"])))
def test_any_recipe_is_read_or_refused(pieces):
    try:
        assert parse_recipe("".join(pieces), "recipe.yaml").keys() <= {"quant", "chunk"}
    except edgekit.InputError as error:
        assert str(error).startswith("recipe.yaml")


def test_the_recorded_recipe_makes_the_same_bundle(checkpoint, bundle, tmp_path):
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(manifest(bundle)["recipe"]))
    again = edgekit.convert(checkpoint, output=tmp_path / "out", recipe=tmp_path / "recipe.yaml")
    assert manifest(again)["files"] == manifest(bundle)["files"]


def test_the_docs_state_every_key_and_bar():
    page = (ROOT / "docs/reference/converting.md").read_text("utf-8")
    pages = page + (vision := (ROOT / "docs/reference/vision.md").read_text("utf-8"))
    assert not [key for key in Recipe.model_fields if f"`{key}`" not in pages]
    for quant, bars in BARS["classification"].items():
        [row] = [line for line in vision.splitlines() if line.startswith(f"| `{quant}` |")]
        cells = [cell.strip() for cell in row.split("|")[4:-1]]
        stated = [float(cell.rstrip("%")) / (100 if "%" in cell else 1) for cell in cells]
        assert stated == pytest.approx(
            [
                bars.max_kl,
                bars.min_agreement,
                bars.max_error,
                BARS["tensors"][quant].max_error,
            ]
        )
    features = [BARS["features"][quant] for quant in ("w8a8", "f16", "f32", "w4")]
    assert " | ".join(f"{b.min_cosine:g}, {100 * b.max_error:g}%" for b in features) in vision
    for name, bar in BARS["text"].items():
        row = "`--weight-bits` below 4" if name == "w3" else f"`{name}`"
        assert f"| {row} | {bar.max_kl:g} | {bar.min_agreement:.0%} |" in page


def test_a_folder_of_texts_and_conversations(tmp_path):
    (tmp_path / "A.TXT").write_bytes(b"\xef\xbb\xbfone\r\ntwo")
    (tmp_path / "photo.jpg").write_bytes(b"\xff\xd8")
    (tmp_path / "._b.jsonl").write_bytes(b"\0")
    lines = ['{"Text": "three"}', "", '{"messages": [{"role": "user", "content": "four"}]}']
    (tmp_path / "b.jsonl").write_text("\n".join(lines))
    template = ChatTemplate("<{{ messages[0].content }}>", {})
    assert read_corpus(tmp_path, template) == "one\ntwo\n\nthree\n\n<four>"


@given(st.lists(st.text()), st.booleans())
def test_json_lines_give_back_their_texts(texts, escaped):
    content = "\n".join(json.dumps({"text": text}, ensure_ascii=escaped) for text in texts)
    assert parse_documents(content, "file", None) == "\n\n".join(texts)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", " \n", "has no text"),
        ("a.txt", "Too short.", "at least 256"),
        ("a.jsonl", '{"text": "a"}\n{"prompt": "b"}', "line 2 needs"),
        ("a.jsonl", '{"messages": ["a"]}', "line 1: Message 1"),
    ],
)
def test_unusable_calibration(checkpoint, name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(edgekit.InputError, match=message):
        edgekit.convert(
            checkpoint, output=tmp_path / "out", quant="w4", calibration=tmp_path / name
        )


class Numbers:
    """A tokenizer whose ids tell where in the text they came from."""

    def encode(self, text):
        return [ord(character) for character in text]

    def start_ids(self):
        return []


def test_sensitivity_is_measured_on_tokens_that_calibration_did_not_see():
    text = "".join(map(chr, range(1, 5001)))
    cut = Windows(Numbers(), 10_000, 512).calibration(text, "text", 64)
    seen = [token for window in cut.windows for token in window] + cut.probe.ravel().tolist()
    assert sorted(seen) == list(range(1, 5001))
