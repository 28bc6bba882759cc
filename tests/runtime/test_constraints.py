"""Replies that are held to a schema, a regular expression or a grammar."""

import json
import re
from typing import Literal
from unittest.mock import patch

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

import edgekit
from benchmarks.outside.steering import _Decoder
from tests.support.steering import steered
from tests.support.tools import cli_json

WORD = {"type": "string", "maxLength": 6}
DIGIT = {"type": "integer", "minimum": 0, "maximum": 9}


class Room(BaseModel):
    name: str = Field(max_length=5)
    light: Literal["on", "off"] | None


class House(BaseModel):
    rooms: list[Room] = Field(min_length=1, max_length=2)


def _object(properties):
    return {"type": "object", "properties": properties, "required": list(properties)[:2]}


SCHEMAS = st.recursive(
    st.sampled_from([WORD, DIGIT, {"type": "boolean"}, {"enum": ["é語", 3, None]}]),
    lambda inner: (
        st.dictionaries(st.sampled_from(["a", 'b"', "é"]), inner).map(_object)
        | inner.map(lambda items: {"type": "array", "items": items, "maxItems": 2})
        | st.lists(inner, min_size=1, max_size=2).map(lambda each: {"anyOf": each})
    ),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def model(talker):
    return edgekit.load(talker)


@given(SCHEMAS, st.integers(0, 99))
def test_a_finished_reply_is_valid(model, schema, seed):
    reply = model.generate("Hi", json_schema=schema, temperature=2, seed=seed, max_tokens=200)
    assert reply.finish_reason == "stop"
    jsonschema.validate(json.loads(reply.text), schema)


def test_speculation_and_other_runtimes_keep_to_the_schema(model, talker, bundle, onnx_bundle):
    truth = model.generate("Hi", json_schema=House, max_tokens=200)
    House.model_validate_json(truth.text)
    for options in ({"prompt_lookup": True}, {"draft": bundle}, {"draft": talker}):
        reply = edgekit.load(talker, **options).generate("Hi", json_schema=House, max_tokens=200)
        assert reply.token_ids == truth.token_ids
    reply = edgekit.load(onnx_bundle).generate("Hi", json_schema=House, max_tokens=200)
    House.model_validate_json(reply.text)


def test_forced_tokens_are_fed_in_one_step(model):
    pattern = "The answer to your question is (yes|no), I think"
    with patch.object(_Decoder, "compute", autospec=True, side_effect=_Decoder.compute) as compute:
        reply = steered(model, "The answer to your question is no, I think", regex=pattern)
    assert 1 <= compute.call_count <= 4 < len(reply.token_ids) / 3


@pytest.mark.parametrize("cut", [{"max_tokens": 5}, {"stop": ["name"]}])
def test_a_reply_that_is_cut_short_says_so(model, cut):
    assert model.generate("Hi", json_schema=House, **cut).finish_reason == "length"


@pytest.mark.parametrize(
    "form",
    [
        {"regex": r"^(ab|c)\d{2}$"},
        {"grammar": 'start: ("ab" | "c") DIGIT DIGIT\nDIGIT: /[0-9]/'},
        {"grammar": 'root ::= ("ab" | "c") [0-9] [0-9]'},
    ],
)
def test_patterns_and_grammars(model, form):
    texts = {model.generate("Hi", temperature=3, seed=seed, **form).text for seed in range(8)}
    assert len(texts) > 1
    assert all(re.fullmatch("(ab|c)[0-9]{2}", text) for text in texts)


def test_run_takes_a_schema_from_a_file(talker, tmp_path):
    (file := tmp_path / "house.json").write_text(json.dumps(House.model_json_schema()), "utf-8-sig")
    House.model_validate_json(cli_json("run", talker, "Hi", "--json-schema", file)["text"])
    cut = cli_json("run", talker, "Hi", "--json-schema", file, "--max-tokens", 3)
    assert cut["finish_reason"] == "length"


def _nested(depth):
    return {"type": "array", "items": _nested(depth - 1)} if depth else WORD


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"json_schema": _object({"a": WORD, "b": {"type": "text"}})}, "#/properties/b"),
        ({"json_schema": _object({"a": {"type": "array", "uniqueItems": True}})}, "a.*uniqueItems"),
        ({"json_schema": {"$ref": "https://elsewhere.example/a.json"}}, "cannot be enforced"),
        ({"json_schema": {"type": "integer", "minimum": 2, "maximum": 1}}, "cannot be enforced"),
        ({"json_schema": _nested(60)}, "nested more than 48"),
        ({"json_schema": {"description": "a" * 300_000}}, "over the limit"),
        ({"regex": "a(b"}, "position 1"),
        ({"regex": "(?<=a)b"}, "cannot be enforced"),
        ({"grammar": 'start: "a"\nother: ('}, "2"),
        ({"regex": "a", "json_schema": WORD}, "not both"),
        ({"regex": "a", "ignore_eos": True}, "ignore_eos"),
    ],
)
def test_a_bad_form_is_refused_before_any_token(model, options, message):
    with pytest.raises(edgekit.InputError, match=message):
        model.stream("Hi", **options)
