"""GBNF means what it does in llama.cpp, and no form ends or stalls a process."""

import json
import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edgekit
from tests.support.steering import allows, steered

WORDS = [f"w{n}x" for n in range(2100)]
LIST = " | ".join(map(json.dumps, WORDS))


@pytest.fixture(scope="module")
def model(talker):
    return edgekit.load(talker)


@pytest.mark.parametrize(
    ("grammar", "good", "bad"),
    [
        ('root ::= words (" (" root ")")?\nwords ::= [a-z ]+', "x (y)", "x(y)"),
        (r'root ::= "\[" [\[\]a\-]+ "\U0001F600\x41"', "[]-😀A", "[b😀A"),
        ('root ::= start Start\nstart ::= "a"\nStart ::= "b"', "ab", "aa"),
        (f"root ::= {LIST}", "w2099x", "w2100x"),
        (f'root ::= ({LIST}) (" " root)?', "w7x w2099x", "w7x w"),
        ('root ::= "a" # one\nroot ::= .{2,3} [^a-] "c"{0}', "\néb", "a"),
        ('root ::= "(" root* ")" | [0-9]+ "."?', "(1.(2)3)", "(1"),
    ],
    ids=range(7),
)
def test_gbnf_matches_as_in_llama_cpp(model, grammar, good, bad):
    assert allows(model, good, grammar=grammar)
    assert not allows(model, bad, grammar=grammar)


@pytest.mark.parametrize(
    ("grammar", "message"),
    [
        ('root ::= "a"\nb ::= <think>', "line 2: tokens"),
        (r'root ::= "\q"', r"escape \\q"),
        ("root ::= other", "no rule other"),
        ('a ::= "a"', "no rule root"),
        ("root ::= " + "(" * 300, "nested more than 256"),
        ('start: %json {"const": 1234567890123456789}', r"above 2\^53"),
    ],
    ids=range(6),
)
def test_what_a_grammar_cannot_have_is_named(model, grammar, message):
    with pytest.raises(edgekit.InputError, match=message):
        model.stream("Hi", grammar=grammar)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("a/^b", "enforced: . and . may stand only at the ends"), ("a\\\\\\", "lone backslash")],
)
def test_a_fault_in_a_regex_is_named(model, pattern, message):
    with pytest.raises(edgekit.InputError, match=message):
        model.stream("Hi", regex=pattern)


def test_lark_may_name_a_token(model):
    assert allows(model, "a<|turn|>b", grammar='start: "a" <|turn|> "b"')
    assert allows(model, "a", grammar='start: "a" <|end|>')


def test_a_rule_that_ends_at_a_token_is_not_judged_by_other_tokens(model):
    """The model spells " the" in two tokens, where the tokenizer would take one."""
    grammar = 'start: word "the"\nword[stop=" "]: /[a-z ]*/'
    assert allows(model, "a the", grammar=grammar)


_LONGEST = 4
_ITEMS = st.tuples(st.sampled_from(['"a"', '"ab"', "[ab]", "root", "x"]), st.sampled_from(" *+?"))
_RULES = st.lists(st.lists(_ITEMS, max_size=3), min_size=1, max_size=2)


def _short_texts(rules):
    """Returns the texts of up to four characters that the root derives, by brute force."""
    texts = {'"a"': {"a"}, '"ab"': {"ab"}, "[ab]": {"a", "b"}, "root": set(), "x": set()}

    def joined(starts, ends):
        return {a + b for a in starts for b in ends if len(a + b) <= _LONGEST}

    size = -1
    while size < (size := len(texts["root"]) + len(texts["x"])):
        for name, choices in rules.items():
            for items in choices:
                found = {""}
                for symbol, times in items:
                    found = joined(found, texts[symbol] | ({""} if times in "*?" else set()))
                    for _ in range(_LONGEST if times in "*+" else 0):
                        found |= joined(found, texts[symbol])
                texts[name] |= found
    return texts["root"]


@settings(max_examples=100)
@given(_RULES, _RULES, st.lists(st.text("ab", max_size=_LONGEST), min_size=4, max_size=4))
def test_gbnf_matches_the_texts_that_it_derives(model, root, x, texts):
    rules = {"root": [*root, [('"a"', " ")]], "x": [*x, [('"ab"', " ")]]}
    grammar = "\n".join(
        f"{name} ::= " + " | ".join(" ".join(map("".join, items)) for items in choices)
        for name, choices in rules.items()
    )
    derived = _short_texts(rules)
    for text in texts:
        assert allows(model, text, grammar=grammar, max_tokens=6) == (text in derived)


_BRACKETS = st.lists(st.sampled_from(["({})", '({} | "y")', "[{}]"]), max_size=3)
#: Each has one character, and looks like something that the limits count.
_DECOYS = st.sampled_from(['"{"', r'"\""', "/[{99999}]/", r"/\//", '"#"', '"a"i', r'"\u0028"'])


@given(
    st.lists(st.tuples(_DECOYS, st.sampled_from(["~{}", "{{{}}}", "{{{},}}"])), min_size=3),
    _BRACKETS,
)
def test_lark_is_refused_just_past_the_length_that_it_may_demand(model, pieces, brackets):
    """Three rules of 64 times each demand 262,144 characters, wherever they stand."""
    start = "R0"
    for around in brackets:
        start = around.format(start)

    def grammar(more):
        rules = (f"R{n}: R{n + 1}{times.format(64)}" for n, (_, times) in enumerate(pieces[:3]))
        first, *others = rules
        lines = [first + more, "// R3~999999", *others, f"R3: {' | '.join(p[0] for p in pieces)}"]
        return "\n".join([f"start: {start}", *lines])

    model.stream("Hi", grammar=grammar("")).close()
    with pytest.raises(edgekit.InputError, match="more than 262,144 characters"):
        model.stream("Hi", grammar=grammar(" " + pieces[0][0]))


@given(st.sampled_from(["root ::= ", "start: "]), st.text('ab"[]()|*{}1,\\^-.:/%\n #', max_size=12))
def test_any_grammar_is_followed_or_refused(model, head, rest):
    with suppress(edgekit.InputError):
        model.generate("Hi", grammar=head + rest, max_tokens=3)


_KEYWORDS = "type enum const $ref $id $schema $defs items properties required anyOf not pattern"
_ANYTHING = st.recursive(
    st.sampled_from([None, True, -1, 1.5, "", "#", "#a", "#/items/x", "(", "object", "array"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(_KEYWORDS.split()), inner, max_size=3)
    ),
)


@settings(max_examples=200)
@given(st.dictionaries(st.sampled_from(_KEYWORDS.split()), _ANYTHING, max_size=3))
def test_any_schema_is_followed_or_refused(model, schema):
    with suppress(edgekit.InputError):
        model.generate("Hi", json_schema=schema, max_tokens=3)


_ASKING = """
import json, sys, threading, edgekit
model = edgekit.load(sys.argv[1])
def ask():
    for options in json.load(sys.stdin):
        try:
            print(model.generate("Hi", max_tokens=2, **options).finish_reason, flush=True)
        except edgekit.InputError as error:
            print(error, flush=True)
threading.stack_size(int(sys.argv[2]))
(thread := threading.Thread(target=ask)).start()
thread.join()
"""


def _outcomes(bundle, requests, stack_bytes=8 << 20):
    """Asks in a process of its own, which an overflowing stack or an endless loop would end."""
    command = [sys.executable, "-c", _ASKING, bundle, str(stack_bytes)]
    done = subprocess.run(
        command, input=json.dumps(requests), text=True, capture_output=True, timeout=120
    )
    assert done.returncode == 0
    return done.stdout.splitlines()


def test_the_deepest_grammars_are_read_on_a_phones_stack(talker):
    """Each is refused at its end, as llguidance's wheel would need a deeper stack of its own."""
    array = '{"items": ' * 250 + "{}" + "}" * 250
    deepest = [
        "root ::= " + '("a" ' * 256 + ")" * 256 + " missing",
        "start: " + "(" * 100_000 + "a" + ")" * 100_000,
        "start: " + "%lark { start: " * 20_000 + "a",
        "start: /" + "(" * 100_000 + "a{999999}" + ")" * 100_000 + "/",
        f"start: %json {array} /a{{999999}}/",
    ]
    outcomes = _outcomes(talker, [{"grammar": each} for each in deepest], stack_bytes=512 << 10)
    assert ["`grammar=`" in line for line in outcomes] == [True] * len(deepest)


def test_depth_counts_through_references(talker):
    arrays = {f"{n}": {"type": "array", "items": {"$ref": f"#/$defs/{n + 1}"}} for n in range(2000)}
    schema = {"$ref": "#/$defs/0", "$defs": arrays | {"2000": {"type": "null"}}}
    backwards = {"anyOf": [{"$ref": f"#/$defs/{n}"} for n in range(2000, -1, -1)]}

    def chain(line, last):
        return "\n".join([*(line.format(n, n + 1) for n in range(10_000)), last])

    rules = chain('r{}: "a" r{}', 'r10000: "b" | r0\nstart: r0')
    too_deep = [
        {"json_schema": schema},
        {"json_schema": backwards | {"$defs": schema["$defs"]}},
        {"grammar": f"start: %json {json.dumps(schema)}"},
        {"grammar": rules},
        {"grammar": f'start: "a" %lark {{\n{rules}\n}}'},
        {"grammar": chain('T{}: "a"\n | T{}', 'T10000: "b"\nstart: "a"\n%ignore T0')},
        {"grammar": chain('r{} ::= "a" r{}', 'r10000 ::= "b"\nroot ::= r0')},
    ]
    wide = {"type": "object", "properties": {f"{n}": {"type": "null"} for n in range(3000)}}
    *refusals, last = _outcomes(talker, [*too_deep, {"json_schema": wide}])
    assert ["is nested more than" in line for line in refusals] == [True] * len(too_deep)
    assert last == "length"


def test_a_form_that_demands_too_much_is_refused(talker):
    def tool(inner):
        return {"tools": [{"name": "f", "parameters": {"properties": {"a": inner}}}]}

    doubling = "".join(f"R{n}: R{n + 1} R{n + 1}\n" for n in range(40))
    many = {"type": "array", "items": {"const": 1}, "minItems": 9_000_000}
    endless = {"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]}
    too_long = [
        {"regex": "b|ca{999999999}"},
        {"regex": "((a{1000}){1000}){1000}"},
        {"grammar": 'root ::= (("a"{2000}){2000}){2000}'},
        {"grammar": f'start: R0\n{doubling}R40: "a"'},
        {"grammar": 'start: A\nA: "a"~999999999'},
        {"grammar": f"start: %json {json.dumps(many)}"},
        {"json_schema": many},
        {"json_schema": endless},
        tool({"type": "string", "minLength": 9_000_000}),
        tool({"type": "string", "pattern": "^a{999999999}$"}),
    ]
    too_loose = [{"regex": "a?" * 50_000}, {"json_schema": {"pattern": "a?" * 50_000}}]
    allowed = [
        {"regex": "a{9000}b{0,999999999}"},
        {"regex": r"[a{999999}]{9}\{999999\}"},
        {"grammar": "root ::= " + '"ab" "c"? ' * 1500},
        {"json_schema": {"type": "array", "minItems": 5000, "maxItems": 9_000_000}},
    ]
    expected = ["more than 262,144 characters"] * len(too_long)
    expected += ["more than 1,000 optional pieces"] * len(too_loose) + ["length"] * len(allowed)
    outcomes = _outcomes(talker, too_long + too_loose + allowed)
    assert [line for words, line in zip(expected, outcomes, strict=True) if words not in line] == []


def test_forty_schemas_may_refer_to_each_other(model):
    def linked(n):
        following = {"anyOf": [{"$ref": f"#/$defs/{(n + 1) % 40}"}, {"type": "null"}]}
        return {"type": "object", "properties": {"a": following}}

    schema = {"$ref": "#/$defs/0", "$defs": {f"{n}": linked(n) for n in range(40)}}
    assert allows(model, '{"a": {"a": null}}', json_schema=schema)


def test_a_count_may_be_a_float_and_a_keyword_null(model):
    schema = {"type": "string", "maxLength": 2.0, "enum": None, "format": None}
    assert allows(model, '"ab"', json_schema=schema)
    assert not allows(model, '"abc"', json_schema=schema)


def test_the_choice_that_zod_writes_for_a_missing_value_allows_nothing(model):
    schema = {"anyOf": [{"not": {}}, {"type": "boolean"}]}
    assert allows(model, "true", json_schema=schema)
    assert not allows(model, "1", json_schema=schema)


@pytest.mark.parametrize(("pattern", "reason"), [("[a-z;]+", "stop"), ("[a-z]+;[a-z]", "length")])
def test_what_a_stop_string_leaves_is_checked(model, pattern, reason):
    reply = steered(model, "ab;c", regex=pattern, stop=";")
    assert (reply.text, reply.finish_reason) == ("ab", reason)
