"""The crate answers as the wheels do, and nothing that it is asked can end the process."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgekit.binding.libraries import Libraries
from tests.support.libraries import Crate
from tests.support.tools import smollm_folder

pytestmark = pytest.mark.slow


class Both:
    def __init__(self, definition=None):
        self.crate, self.wheels = Crate(definition), Libraries(definition)

    def answer(self, **question):
        answer = self.crate.answer(question)
        assert answer == self.wheels.answer(question)
        return answer


@pytest.fixture(scope="module", params=["SmolLM2", "a tiny Llama", "a tiny BERT"])
def both(request, checkpoint, encoder_checkpoint):
    folders = {"a tiny Llama": checkpoint, "a tiny BERT": encoder_checkpoint}
    folder = folders.get(request.param) or smollm_folder()
    return Both((folder / "tokenizer.json").read_text("utf-8"))


PIECES = [*"x²½٣ \n\r\t'sS1éİ中🙂\u0301\u200d\xa0\0\x1c▁", " the", "'LL", "<|im_end|>", "[SEP]"]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(PIECES)).map("".join), st.booleans())
def test_a_text_gets_the_same_ids_and_comes_back_the_same(both, text, adds_special):
    ids = both.answer(ask="encode", text=f"x² ½ ٣{text}", adds_special=adds_special)["ids"]
    assert ids and both.answer(ask="decode", lists=[ids, ids[1:3], [], [1 << 21]])["texts"]
    both.answer(ask="lower_case", text=f"{text}ΑΣ")


def test_the_vocabulary_and_its_added_tokens(both):
    assert len(both.answer(ask="vocabulary")["tokens"]) > 50
    first, *_ = both.answer(ask="added_tokens")["tokens"]
    assert both.answer(ask="ids_of", tokens=[first["spelling"], "n o"])["ids"] == [
        first["id"],
        None,
    ]
    spellings = {first["spelling"]: "\ue000"}
    assert both.answer(ask="added_tokens", spellings=spellings)["tokens"][0]["spelling"] == "\ue000"
    both.answer(
        ask="encode", text=f"{first['spelling']}\ue000", adds_special=False, spellings=spellings
    )


SCHEMAS = [
    {"type": "object", "required": ["a"], "additionalProperties": {"type": "integer"}},
    {"items": {"anyOf": [{"multipleOf": 0.01}, {"enum": ["a", None]}], "minimum": 0}},
    {"oneOf": [{"type": "number"}, {"type": "integer"}, {"pattern": "^(?!a)", "type": "string"}]},
    {"$defs": {"a": {"items": {"$ref": "#"}, "uniqueItems": True}}, "$ref": "#/$defs/a"},
    {"format": "date", "maxLength": 2, "not": {"const": 1.0}},
]
VALUES = st.recursive(
    st.sampled_from([None, True, -1, 1, 19.99, 0.125, "a", "é/~", "2024-02-30"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("a0/"), inner),
    max_leaves=5,
)


@settings(max_examples=150)
@given(st.sampled_from(SCHEMAS), VALUES)
def test_a_value_has_the_same_faults(schema, value):
    assert "errors" in Both().answer(ask="validate", schema=schema, value=value)


@pytest.mark.parametrize(
    "question",
    [
        {"ask": "validate", "schema": {"type": 3}, "value": 1},
        {"ask": "validate", "schema": {"$ref": "#/nowhere"}, "value": 1},
        {"ask": "vocabulary"},
        {"ask": "the time"},
    ],
)
def test_both_refuse_in_the_same_words(question):
    assert Both().answer(**question)["error"]


def test_a_broken_tokenizer_is_refused(checkpoint):
    sound = json.loads((checkpoint / "tokenizer.json").read_text("utf-8"))
    deep = '{"normalizer":' + '{"type":"Sequence","normalizers":[' * 100_000
    for definition in ("{}", "[", deep, json.dumps(sound | {"model": {"type": "BPE"}})):
        assert "not a usable tokenizer" in Crate(definition).answer({"ask": "vocabulary"})["error"]


def words(**parts):
    model = {"type": "WordLevel", "vocab": {"a": 0, "b": 1}, "unk_token": "unknown"}
    return json.dumps({"version": "1.0", "added_tokens": [], "model": model} | parts)


def test_a_tokenizer_that_fails_or_panics_gives_an_error_and_stays_usable():
    both = Both(words(decoder={"type": "Strip", "content": "a", "start": 5, "stop": 5}))
    assert "Missing [UNK]" in both.answer(ask="encode", text="c", adds_special=False)["error"]
    assert "index out of bounds" in both.answer(ask="decode", lists=[[0]])["error"]
    assert both.answer(ask="encode", text="b", adds_special=False) == {"ids": [1]}


def test_a_huge_id_is_refused_before_a_table_is_made_for_it():
    definition = words(model={"type": "BPE", "vocab": {"a": 4_000_000_000}, "merges": []})
    assert "4,194,304" in Crate(definition).answer({"ask": "added_tokens"})["error"]


def test_deep_input_needs_no_deep_stack_of_the_caller():
    links = {f"d{n}": {"items": {"$ref": f"#/$defs/d{n + 1}"}} for n in range(2000)}
    schema = {"$defs": links | {"d2000": {}}, "$ref": "#/$defs/d0"}
    value = json.loads("[" * 250 + "]" * 250)
    source = "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"

    def ask():
        crate = Crate(None)
        checked = crate.answer({"ask": "validate", "schema": schema, "value": value})
        return checked, crate.answer({"ask": "render", "source": source, "fuel": 1 << 20})

    Crate(None)  # Linking it takes more stack than that.
    earlier = threading.stack_size(512 << 10)  # A thread on iOS has this much.
    try:
        with ThreadPoolExecutor(1) as pool:
            checked, rendered = pool.submit(ask).result()
    finally:
        threading.stack_size(earlier)
    assert checked == {"errors": []} and "recursion" in rendered["error"]
