"""``stop`` means that the text which the user receives fits its schema or pattern."""

import datetime
import json
import math
import re
import socket
import uuid
from ipaddress import IPv4Address, IPv6Address

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers

import edgekit
from tests.support import tiny
from tests.support.steering import allows, steered

BIG = 1234567890123456789
#: Texts that spell control tokens and added ones, or that some tokenizer respells.
AWKWARD = ["x<|end|>y", "<|turn|>", "<file>", " a", "e\u0301", "a▁b", "\ufffd", "\n", '"\\\x7f']


def _sentencepiece():
    names = ["<pad>", "<s>", "<|end|>", "<|turn|>", *(f"<0x{n:02X}>" for n in range(256))]
    names += ["▁", *map(chr, range(33, 127)), "▁a"]
    vocabulary = {name: number for number, name in enumerate(names)}
    made = Tokenizer(models.BPE(vocabulary, [("▁", "a")], byte_fallback=True))
    made.add_special_tokens(names[:4])
    made.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    steps = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()
    made.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    return made


def _normalising():
    made = tiny.tokenizer().backend_tokenizer
    made.normalizer = normalizers.NFC()
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    made.add_tokens([AddedToken("<file>", lstrip=True, special=False)])
    return made


@pytest.fixture(scope="module")
def model(talker):
    return edgekit.load(talker)


@pytest.fixture(scope="module")
def of_each_tokenizer(model, tmp_path_factory):
    loaded = [model]
    for make in (_sentencepiece, _normalising):
        folder = tmp_path_factory.mktemp("tokenizer")
        source = tiny.save(folder / "source", tie_word_embeddings=False, vocab_size=416)
        make().save(str(source / "tokenizer.json"))
        loaded.append(
            edgekit.load(edgekit.convert(source, output=folder / "b", quant="f32").bundle)
        )
    return loaded


def _strictly(text):
    def finite(digits):
        assert math.isfinite(float(digits))
        return float(digits)

    def unique(members):
        assert len(dict(members)) == len(members)
        return dict(members)

    return json.loads(text, parse_float=finite, parse_constant=finite, object_pairs_hook=unique)


def _replies(model, count=12, **options):
    options = {"temperature": 1.5, "max_tokens": 200} | options
    return [model.generate("Hi", seed=seed, **options) for seed in range(count)]


def _object(properties, **more):
    return {"type": "object", "properties": properties, "required": list(properties)[:2], **more}


_ATOMS = [r"\d", r"\w", r"\W", r"\s", r"\S", r"\D", r"[^\d\s]", "[a-c&]", *map(re.escape, AWKWARD)]
PATTERNS = st.recursive(
    st.sampled_from(_ATOMS),
    lambda inner: (
        st.tuples(inner, inner).map("".join)
        | st.tuples(inner, inner).map(lambda two: f"(?:{two[0]}|{two[1]})")
        | inner.map(lambda one: f"(?:{one}){{0,2}}")
    ),
    max_leaves=4,
)
_BOUNDS = st.integers(-20, 20) | st.integers(-(10**25), 10**25) | st.floats(-1e15, 1e15)
RANGES = st.builds(
    lambda kind, low, width, keys: {"type": kind, keys[0]: low, keys[1]: int(low) + width},
    st.sampled_from(["integer", "number"]),
    _BOUNDS,
    st.sampled_from([10**12, 10**30]),
    st.sampled_from([("minimum", "maximum"), ("exclusiveMinimum", "exclusiveMaximum")]),
)
SCHEMAS = st.recursive(
    RANGES
    | PATTERNS.map(lambda pattern: {"type": "string", "pattern": f"^{pattern}$"})
    | st.lists(st.sampled_from([*AWKWARD, BIG, 0.1, None, [BIG], {"a": 1}]), min_size=1).map(
        lambda values: {"enum": values}
    )
    | st.sampled_from(
        [
            {"type": ["number", "null"]},
            {"type": "integer", "multipleOf": 7, "minimum": -30, "maximum": 30},
            {"type": "string", "minLength": 1, "maxLength": 3},
            {"allOf": [{"type": ["integer", "string"], "minimum": 3}, {"enum": [1, 4, None]}]},
        ]
    ),
    lambda inner: (
        st.dictionaries(st.sampled_from(["a", *AWKWARD]), inner, max_size=3).map(_object)
        | inner.map(lambda a: _object(dict.fromkeys("abcd", a), minProperties=3, maxProperties=3))
        | st.builds(
            lambda items, n: {"type": "array", "items": items, "minItems": n // 2, "maxItems": n},
            inner,
            st.integers(0, 3),
        )
        | st.lists(inner, min_size=1, max_size=3).map(
            lambda items: {"type": "array", "prefixItems": items, "items": False}
        )
        | inner.map(
            lambda values: {
                "type": "object",
                "patternProperties": {"^[ab]$": values},
                "additionalProperties": False,
                "maxProperties": 2,
            }
        )
        | inner.map(lambda a: {"type": "object", "additionalProperties": a, "maxProperties": 1})
        | st.lists(inner, min_size=1, max_size=2).map(lambda each: {"anyOf": each})
    ),
    max_leaves=3,
)


@settings(max_examples=120)
@given(SCHEMAS, st.integers(0, 2), st.integers(0, 99))
def test_a_reply_that_ends_fits_its_schema(of_each_tokenizer, schema, kind, seed):
    options = {"temperature": 2, "seed": seed, "max_tokens": 150}
    reply = of_each_tokenizer[kind].generate("Hi", json_schema=schema, **options)
    assert reply.finish_reason == "stop" or len(reply.token_ids) == 150
    if reply.finish_reason == "stop":
        jsonschema.validate(_strictly(reply.text), schema)


@settings(max_examples=120)
@given(PATTERNS, st.integers(0, 2), st.integers(0, 99))
def test_a_reply_fits_its_pattern(of_each_tokenizer, pattern, kind, seed):
    reply = of_each_tokenizer[kind].generate("Hi", regex=pattern, temperature=2, seed=seed)
    assert reply.finish_reason == "stop"
    assert re.fullmatch(pattern, reply.text)


@pytest.mark.parametrize("text", AWKWARD)
def test_forced_text_is_plain_text(of_each_tokenizer, text):
    for model in of_each_tokenizer:
        reply = model.generate("Hi", json_schema=_object({"a": {"const": text}}))
        assert (json.loads(reply.text), reply.finish_reason) == ({"a": text}, "stop")
        reply = model.generate("Hi", regex=re.escape(text))
        assert (reply.text, reply.finish_reason) == (text, "stop")
        assert min(reply.token_ids) > 3


def test_an_answer_may_look_like_reasoning_or_the_gap_after_it(tmp_path):
    source = tiny.save_thinker(tmp_path / "source")
    model = edgekit.load(edgekit.convert(source, output=tmp_path / "b", quant="f32").bundle)
    reply = steered(model, "Hm.</think>\n\nab", regex="\n\n[a-z]{2}")
    assert (reply.reasoning, reply.text, reply.finish_reason) == ("Hm.", "\n\nab", "stop")
    at_once = {"template_variables": {"enable_thinking": False}}
    assert allows(model, "<think>a</think>b", regex="<think>a</think>b", **at_once)


def test_big_integers_are_exact(model):
    assert model.generate("Hi", json_schema={"enum": [BIG]}).text == str(BIG)
    between = {"type": "integer", "exclusiveMinimum": BIG, "maximum": BIG + 2}
    assert {int(r.text) - BIG for r in _replies(model, json_schema=between)} == {1, 2}


@given(_BOUNDS, _BOUNDS, _BOUNDS, st.booleans())
def test_a_number_is_allowed_if_it_is_within_its_bounds(model, a, b, number, whole):
    low, high = sorted(map(int, (a, b)) if whole else (a, b))
    number = int(number) if whole else number or 0.0
    schema = {"type": "integer" if whole else "number", "minimum": low, "maximum": high}
    # An exponent is allowed only where the bounds allow all of its numbers.
    if "e" not in (text := json.dumps(number)):
        assert allows(model, text, json_schema=schema) == (low <= number <= high)


def test_numbers_are_finite(model):
    for schema in ({"type": "number"}, {}, {"type": "number", "minimum": 0}):
        assert allows(model, "6.02e+23", json_schema=schema)
        assert allows(model, "1e-07", json_schema=schema)
        for meant in ("1e999", "-1e400"):
            assert math.isfinite(_strictly(steered(model, meant, json_schema=schema).text))
    below_one = {"type": "number", "minimum": 0, "exclusiveMaximum": 1}
    assert float(steered(model, "0." + "9" * 30, json_schema=below_one).text) < 1


def test_no_key_comes_twice(model):
    schema = {"type": "object", "minProperties": 2, "additionalProperties": {"type": "boolean"}}
    meant = '{"a": false, "a": false}'
    assert not steered(model, meant, json_schema=schema).text.startswith(meant[:16])
    schema |= {"patternProperties": {"^[ab]$": {"const": 1}}, "additionalProperties": False}
    reply = steered(model, '{"a": 1, "a": 1}', json_schema=schema | {"maxProperties": 2})
    assert (reply.text, reply.finish_reason) == ('{"a": 1, "b": 1}', "stop")


@pytest.mark.parametrize(
    ("name", "kind", "good", "bad"),
    [
        ("date-time", datetime.datetime, "2024-02-29T23:59:59.5+01:00", "2016-12-31T23:59:60Z"),
        ("date", datetime.date, "2000-02-29", "1900-02-29"),
        ("date", datetime.date, "0001-01-31", "0000-01-01"),
        ("time", datetime.time, "07:30:00Z", "23:59:60Z"),
        ("duration", datetime.timedelta, "P1DT30M", "P99999999999Y"),
        ("ipv4", IPv4Address, "10.0.0.255", "10.0.0.256"),
        ("ipv6", IPv6Address, "fe80::1", "1::2::3"),
        ("uuid", uuid.UUID, str(uuid.UUID(int=BIG)), "1-2"),
    ],
)
def test_a_format_is_valid_for_its_reader(model, name, kind, good, bad):
    schema = {"type": "string", "format": name}
    assert allows(model, f'"{good}"', json_schema=schema)
    misled = steered(model, f'"{bad}"', json_schema=schema, max_tokens=99)
    for reply in (misled, *_replies(model, 4, json_schema=schema)):
        assert reply.finish_reason == "stop"
        TypeAdapter(kind).validate_json(reply.text)


def test_what_the_grammar_lets_through_is_caught_by_the_last_check(model):
    schema = {"oneOf": [{"type": "integer"}, {"type": "number"}]}
    assert allows(model, "1.5", json_schema=schema)
    reply = steered(model, "1", json_schema=schema)
    assert (reply.text, reply.finish_reason) == ("1", "length")
    assert "valid under more than one" in reply.fault


def _tool(schema, **more):
    return [{"name": "f", "parameters": _object({"a": schema}), **more}]


def _call(model, schema, value):
    meant = json.dumps({"name": "f", "arguments": {"a": value}})
    return steered(model, meant, tools=_tool(schema), tool_choice="f")


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("roomy")
    source = tiny.save(folder / "source", tie_word_embeddings=False, max_position_embeddings=4096)
    return edgekit.load(
        edgekit.convert(source, output=folder / "b", quant="f32").bundle, context=4096
    )


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "array", "items": {"type": "integer"}, "uniqueItems": True}, [1, 2], [1, 1]),
        ({"type": "object", "propertyNames": {"pattern": "^[a-z]+$"}}, {"ab": 1}, {"A": 1}),
        ({"type": "string", "format": "path"}, "/tmp/a b", 3),
        ({"type": "string", "pattern": r"^(?!\.)[a-z.]+$"}, "a.b", ".ab"),
        ({"type": "integer", "not": {"const": 3}}, BIG, 3),
        ({"type": "object", "dependencies": {"a": ["b"]}}, {"a": 1, "b": 2}, {"a": 1}),
        ({"type": "array", "contains": {"const": 1}}, [2, 1], [2]),
    ],
)
def test_what_cannot_be_forced_on_a_call_is_checked_after_it(roomy, schema, good, bad):
    assert [call.arguments for call in _call(roomy, schema, good).tool_calls] == [{"a": good}]
    reply = _call(roomy, schema, bad)
    assert reply.finish_reason == ("tool_calls" if reply.tool_calls else "length")
    for call in reply.tool_calls:
        jsonschema.Draft7Validator(schema).validate(call.arguments["a"])
    with pytest.raises(edgekit.InputError, match="#/properties/a"):
        roomy.stream("Hi", tools=_tool(schema, strict=True))


def test_the_last_check_ends_and_passes_nothing_unchecked(roomy):
    text = "a" * 60 + "c"
    assert _call(roomy, {"type": "string", "pattern": "^(a+)+b|^a+c$"}, text).tool_calls
    doubling = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    for schema in (
        {"pattern": "^((?=a)a+)+b|^a+c$"},
        {"not": {"pattern": "^((?=a)a+)+b|^a+c$"}},
        {"$id": "urn:a", "$ref": "#/$defs/d0", "$defs": doubling | {"d40": {}}},
        {"$ref": "#/properties/a"},
    ):
        reply = _call(roomy, schema, text)
        assert (reply.finish_reason, reply.tool_calls) == ("length", [])
        assert "checked" in reply.fault


def test_a_fault_names_the_format_and_the_place(roomy):
    schema = {"type": "array", "if": True, "then": {"items": {"format": "date-time"}}}
    assert '$.a[0]: "noon" is not a valid date-time' in _call(roomy, schema, ["noon"]).fault


def test_a_reference_is_never_fetched(roomy):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        schema = {"not": {"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/a.json"}}
        with pytest.raises(edgekit.InputError, match="#/properties/a"):
            roomy.stream("Hi", tools=_tool(schema))
        with pytest.raises(BlockingIOError):
            server.accept()
