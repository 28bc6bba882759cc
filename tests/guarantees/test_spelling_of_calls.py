"""Whatever a template writes for a valid call, the grammar allows and the reader gives back.

The templates are model-written. Each has the habits of one published family.
"""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers.utils.chat_template_utils import render_jinja_template

import edgekit
from tests.support import tiny
from tests.support.steering import steered

_TEMPLATE = (
    "{% macro show(v) %}VALUE{% endmacro %}"
    "{% if tools %}<|turn|>tools\n{{ tools[0].function.name }}<|end|>\n{% endif %}"
    "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content or '' }}"
    "{% for c in m.tool_calls or [] %}{% set id, c = c.id, c.function %}CALL{% endfor %}"
    "<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
_EACH = "{% for k, v in c.arguments.items() %}"
_TEXT_OR_JSON = "{{ v if v is string else v | tojson }}"
STYLES = {
    "json": ("", '<call>{"name": "{{ c.name }}", "arguments": {{ c.arguments | tojson }}}</call>'),
    "indented": (
        "",
        '<call>{\n "f": "{{ c.name }}",\n "with": {{ c.arguments | tojson(indent=2) }}\n}</call>',
    ),
    "numbered": (
        "",
        "<call>{{ c.name }}:{{ loop.index0 }}<|q|>{{ c.arguments | tojson }}</call>\n",
    ),
    "with an id": ("", "<call>{{ c.name }}[ID]{{ id }}[ARGS]{{ c.arguments | tojson }}"),
    "bare": (
        "{{ v | tojson if v is iterable and v is not string else v }}",
        "<call><f={{ c.name }}>" + _EACH + "<p={{ k }}>\n{{ show(v) }}\n</p>{% endfor %}</call>",
    ),
    "own quotes": (
        "{% if v is string %}<|q|>{{ v }}<|q|>{% elif v is mapping %}{{ '{' }}"
        "{% for k, w in v | dictsort %}{{ k }}:{{ show(w) }}{{ ',' if not loop.last }}{% endfor %}}"
        "{% elif v is iterable %}[{% for w in v %}{{ show(w) }}{{ ',' if not loop.last }}"
        "{% endfor %}]{% else %}{{ v if v is none else v | tojson }}{% endif %}",
        "<call>{{ c.name }}{{ show(c.arguments) }}</call>",
    ),
    "python": (
        "{% if v is string %}'{{ v }}'{% else %}{{ v | tojson if v is mapping else v }}{% endif %}",
        "<call>[{{ c.name }}(" + _EACH + "{{ k }}={{ show(v) }}{{ ', ' if not loop.last }}"
        "{% endfor %})]</call>",
    ),
    "typed": (
        _TEXT_OR_JSON,
        "<call>{{ c.name }}" + _EACH + "<p {{ k }} text={{ v is string }}>{{ show(v) }}</p>"
        "{% endfor %}</call>",
    ),
    "wrapped": (
        "{{ '<![CDATA[' + v + ']]>' if v is string and '<' in v else v }}",
        "<call>{{ c.name }}:" + _EACH + "<p={{ k }}>{{ show(v) }}</p>{% endfor %}</call>",
    ),
}
TEXT, BIG = {"type": "string"}, 1234567890123456789
PARAMETERS = {
    "type": "object",
    "properties": {
        "text": TEXT,
        "town": {"anyOf": [TEXT, {"type": "null"}]},
        "code": {"type": ["string", "null"], "minLength": 2, "maxLength": 4},
        "day": {"type": "string", "format": "date"},
        "unit": {"$ref": "#/$defs/unit"},
        "share": {"type": "number", "minimum": 0},
        "id": {"enum": [BIG, BIG + 1]},
        "on": {"type": "boolean"},
        "tags": {"type": "array", "items": {"type": ["string", "null", "boolean", "integer"]}},
        "place": {
            "type": "object",
            "properties": {"name": TEXT, "at": {"type": "array"}, "Unit": {"$ref": "#/$defs/unit"}},
        },
        "more": {"type": "object"},
    },
    "required": ["town"],
    "$defs": {"unit": {"enum": ["°C", "it's", "7"]}},
}
TOOLS = [{"type": "function", "function": {"name": "find", "parameters": PARAMETERS}}]
_TEXTS = st.sampled_from(["Oslo", "", "42", "[1]", "O'Hara", 'a "b"\n<c>, é', "C:\\new", " x "])
_UNITS = st.sampled_from(PARAMETERS["$defs"]["unit"]["enum"])
ARGUMENTS = st.fixed_dictionaries(
    {"town": st.none() | _TEXTS},
    optional={
        "text": _TEXTS | st.just("None"),
        "code": st.sampled_from([None, "No", "1234"]),
        "day": st.dates().map(str),
        "unit": _UNITS,
        "share": st.sampled_from([0, 0.25, 1e-07, 6.02e23, BIG]),
        "id": st.sampled_from([BIG, BIG + 1]),
        "on": st.booleans(),
        "tags": st.lists(_TEXTS | st.sampled_from([None, True, -BIG]), max_size=3),
        "place": st.fixed_dictionaries(
            {}, optional={"Unit": _UNITS, "name": _TEXTS, "at": st.just([[1.5], {"k": None}])}
        ),
        "more": st.dictionaries(st.sampled_from(["a", "é b"]), _TEXTS | st.just([False])),
    },
).flatmap(lambda values: st.permutations(list(values.items())).map(dict))


def _forget_values(manifest):
    """Leaves the keys that the first release wrote."""
    if pairs := manifest["text"]["tool_format"]["pairs"]:
        for key in ("words", "nests", "before_kinds", "wrapping"):
            pairs.pop(key, None)


@pytest.fixture(scope="module", params=STYLES)
def styled(request, tmp_path_factory):
    return _converted(tmp_path_factory.mktemp("style"), *STYLES[request.param])


def _converted(folder, value, call):
    sizes = {"vocab_size": 416, "max_position_embeddings": 1024}
    source, tokenizer = tiny.save(folder / "source", **sizes), tiny.tokenizer()
    tokenizer.add_tokens(["<|q|>", "<call>"], special_tokens=True)
    tokenizer.chat_template = _TEMPLATE.replace("VALUE", value).replace("CALL", call)
    tokenizer.save_pretrained(source)
    bundle = edgekit.convert(source, output=folder / "b", quant="f32").bundle
    return bundle, edgekit.load(bundle), tokenizer.chat_template


def _reply(model, template, *arguments):
    functions = ({"name": "find", "arguments": each} for each in arguments)
    calls = [{"id": f"aB3dE6gH{n}", "function": each} for n, each in enumerate(functions)]
    [text], _ = render_jinja_template(
        [[{"role": "assistant", "tool_calls": calls}]], chat_template=template
    )
    meant = text.removeprefix("<|turn|>assistant\n").removesuffix("<|end|>\n")
    return steered(model, meant, tools=TOOLS)


@settings(max_examples=12)
@given(ARGUMENTS)
def test_a_call_is_read_as_its_template_writes_it(styled, arguments):
    reply = _reply(*styled[1:], arguments)
    assert [call.arguments for call in reply.tool_calls] == [arguments]


def test_later_calls_have_their_own_numbers_and_ids(styled):
    arguments = [{"town": "Oslo"}, {"town": "Rome", "tags": [1]}, {"town": None}]
    reply = _reply(*styled[1:], *arguments)
    assert [call.arguments for call in reply.tool_calls] == arguments


@pytest.mark.parametrize(
    "keys",
    [
        {"propertyNames": {"enum": ["a", "b"]}},
        {"propertyNames": {"pattern": "^[ab]$"}, "maxProperties": 2},
    ],
)
def test_a_call_in_json_is_kept_from_giving_a_key_twice(tmp_path, keys):
    """The text before the call has a lone quote, and repeats a key of its own."""
    _, model, _ = _converted(tmp_path, *STYLES["json"])
    tools = [{"name": "find", "parameters": keys | {"additionalProperties": {"const": 1}}}]
    text, call = '{"a": 1, "a": 1} 5"', '<call>{"name": "find", "arguments": {"a": 1, "a": 1}}'
    reply = steered(model, text + call, tools=tools, parallel_tool_calls=False, max_tokens=120)
    assert (reply.text, reply.tool_calls[0].arguments) == (text, {"a": 1, "b": 1})


def test_a_bundle_that_does_not_say_how_values_are_spelled_learns_it(styled, tmp_path):
    bundle = tiny.copy_of(styled[0], tmp_path)
    tiny.edit_json(bundle / "edgekit.json", _forget_values)
    arguments = {"town": "Oslo", "day": "2024-02-29", "tags": ["a", None], "more": {"k": "v"}}
    reply = _reply(edgekit.load(bundle), styled[2], arguments)
    assert [call.arguments for call in reply.tool_calls] == [arguments]


def test_a_template_whose_spelling_cannot_be_learnt_is_not_left_to_ask_for_it(tmp_path):
    call = "<tool_call>{{ c.name }}" + _EACH + "<{{ k }}>{{ v }}</{{ k }}>{% endfor %}</tool_call>"
    _, model, _ = _converted(tmp_path, "", call)
    tools = [{"name": "find", "parameters": {"properties": {"town": TEXT}}}]
    reply = steered(model, '{"name": "find", "arguments": {"town": "Oslo"}}', tools=tools)
    assert [call.arguments for call in reply.tool_calls] == [{"town": "Oslo"}]
