"""The runtime's readers of a schema's patterns, references and numbers, and its limits."""

import json
import re
from contextlib import suppress
from decimal import Decimal
from urllib.parse import quote, urljoin

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edgekit
from tests.support.steering import allows


@pytest.fixture(scope="module")
def model(talker):
    return edgekit.load(talker)


#: Each piece of a pattern has a text that it matches. Rust would read most of them otherwise.
PIECES = {
    r"\d": "7",
    r"\W": "-",
    r"[^\W\d]": "a",
    r"[\s\w-]": "-",
    r"[]a]": "]",
    r"[^]a]": "[",
    r"[a[]": "[",
    r"[a&b~]": "&",
    r"\<": "<",
    r"\é": "é",
    "a{,2}": "aa",
    "a{b": "a{b",
    "(?s:.)": "\n",
    ".": "a",
    "(b|/)+": "/b",
}


@given(st.lists(st.sampled_from(list(PIECES)), max_size=4), st.text("ab7-[]&<{/ \n", max_size=3))
def test_a_pattern_means_what_it_does_to_python(model, pieces, other):
    pattern = rf"^{''.join(pieces)}\Z"
    for text in ("".join(map(PIECES.get, pieces)), other):
        meant = json.dumps(text, ensure_ascii=False)
        is_allowed = allows(model, meant, json_schema={"type": "string", "pattern": pattern})
        assert is_allowed == bool(re.search(pattern, text))


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*r"\[]^(){}?:,-|.sp1é", "[:alpha:]", r"\p{"]), max_size=8))
def test_any_pattern_is_followed_or_refused(model, pieces):
    with suppress(edgekit.InputError):
        model.generate("Hi", json_schema={"pattern": "".join(pieces)}, max_tokens=2)


ROOT = "https://example.com/a/b/root.json"
KEYS = st.lists(st.text("a/~%01 é", max_size=3), min_size=1, max_size=3, unique=True)
IDS = st.sampled_from(["{}.json", "./c/{}.json", "../{}.json", "/{}.json", "//example.org/{}"])


@given(KEYS, st.data())
def test_a_reference_leads_where_the_jsonschema_package_goes(model, keys, data):
    definitions, links = {}, []
    for n, key in enumerate(keys):
        name = data.draw(IDS).format(n)
        items = [{"const": n}, {"$anchor": f"item{n}", "const": 10 + n}]
        inner = {"$id": name, "$ref": "#/$defs/own", "$defs": {"own": {"const": 20 + n}}}
        definitions[key] = {"anyOf": items, "not": inner}
        step = quote(key.replace("~", "~0").replace("/", "~1"))
        links += [f"#/$defs/{step}/anyOf/0", f"root.json#item{n}", f"#/$defs/{step}/not"]
        links += [name, f"{urljoin(ROOT, name)}#/$defs/own"]
    schema = {"$id": ROOT, "$defs": definitions, "$ref": data.draw(st.sampled_from(links))}
    reply = model.generate("Hi", json_schema=schema)
    assert reply.finish_reason == "stop"
    jsonschema.validate(int(reply.text), schema)


def test_a_key_that_is_not_listed_may_hold_any_control_character(model):
    meant = json.dumps({"".join(map(chr, range(32))): 1})
    assert allows(model, meant, json_schema={"type": "object"})


def test_data_gives_no_schema_a_name(model):
    decoy = {"$id": "urn:a", "const": 1}
    schema = {"x-sample": decoy, "default": decoy, "$defs": {"a": decoy | {"const": 2}}}
    assert model.generate("Hi", json_schema=schema | {"$ref": "urn:a"}).text == "2"


@given(
    st.builds("{}e{}".format, st.integers(-999, 999), st.integers(-25, 25)).map(Decimal),
    st.sampled_from(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]),
    st.integers(-1, 1),
    st.booleans(),
)
def test_a_bound_holds_to_its_last_digit(model, exact, keyword, offset, is_whole):
    bound = int(exact) if exact == int(exact) else float(exact)
    if is_whole:
        number = Decimal(int(exact) + offset)
    else:
        number = exact + offset * Decimal(1).scaleb(exact.adjusted() - 4)
    schema = {"type": "integer" if is_whole else "number", keyword: bound}
    if not is_whole:  # The bounds' size sets how many places a number may have.
        other = "maximum" if "inimum" in keyword else "minimum"
        schema[other] = (abs(bound) or 1) * (10 if other == "maximum" else -10)
    is_beyond = number < exact if "inimum" in keyword else number > exact
    is_excluded = number == exact and "exclusive" in keyword
    assert allows(model, f"{number.normalize():f}", json_schema=schema) != (
        is_beyond or is_excluded
    )


@pytest.mark.parametrize(("text", "fits"), [("-0.25", True), ("-0.5", False), ("0.3", False)])
def test_multiples_keep_to_their_bounds(model, text, fits):
    schema = {"type": "number", "multipleOf": 0.25, "minimum": -0.4, "maximum": 0.6}
    assert allows(model, text, json_schema=schema) == fits


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"allOf": [{"anyOf": [{"minimum": n}, {}]} for n in range(30)]}, "too many cases"),
        ({"enum": ["a" * 100_000], "anyOf": [{}] * 30_000}, "too many cases"),
        ({"anyOf": [{"pattern": rf"\p{{L}}{{100}}{n}"} for n in range(30)]}, "too large"),
        ({"minimum": 10**1001}, "more than 1,000 digits"),
        ({"properties": {"a": {"pattern": "("}}}, "#/properties/a: its pattern is not valid"),
        ({"$ref": "#/$defs/a"}, "#/.defs/a is not in this schema"),
    ],
)
def test_a_schema_past_a_limit_is_refused_with_its_cause(model, schema, cause):
    with pytest.raises(edgekit.InputError, match=cause):
        model.stream("Hi", json_schema=schema)
