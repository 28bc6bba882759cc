"""The reply reader, on mutations of replies in each style. The seeds are model-written."""

import json

from tests.fuzz.fuzzing import fuzz, tokens_of

_TAGS = "<think>", "</think>"
_PROPERTIES = {"a": {"type": ["string", "null"]}, "b": {}}
_TOOLS = [{"name": "f", "parameters": {"properties": _PROPERTIES}}, {"name": "f2"}]
_PAIR_KEYS = "before_key", "before_value", "after_value", "separator", "quote"


def _format(*markup, pairs=None, **more):
    keys = "before_name", "before_arguments", "between", "end"
    spelling = pairs and dict(zip(_PAIR_KEYS, pairs, strict=True), words=["true", "None"], **more)
    return dict(zip(keys, markup, strict=True), pairs=spelling)


_CALLS = [
    (
        _format('{"name": "', '", "arguments": ', None, "}"),
        '{"name": "f", "arguments": {"a": "\\u00e9", "b": [{"k": 1, "l": -2e3}], "a": 13}}',
    ),
    (
        _format("<call>", ":probe0001<|q|>", "<call>", ""),
        'Look: <call>f:0<|q|>{"a": null}<call>f2:aB3<|q|>{}',
    ),
    (
        _format(
            "<call>", ">", "/<call>", "/", pairs=("<", ">", "</>", "", ""), wrapping=["[[", "]]"]
        ),
        '<call>f><a>13</><b>["</>", True]</><c>[[x]]</><d>null</>/<call>f2>/',
    ),
    (
        _format(
            "<call>", " ", None, "/", pairs=("", " n>", ";", "", ""), before_kinds={"string": " s>"}
        ),
        "<call>f a s>1;b n>{'k': 1};/",
    ),
    (
        _format("<call>", "{", "}<call>", "}", pairs=("", ":", "", ",", "<|q|>"), nests=True),
        "<think>Hm.</think>\n<call>f{a:<|q|>語<|q|>,b:[{k:<|q|>v<|q|>,l:None}]}",
    ),
    (
        _format("[", "(", "), ", ")]", pairs=("", "=", "", ", ", "'")),
        "[f(a='it's', b=[\"x\", '\\x41\\n', False, 1.5]), f2()]",
    ),
]


def _seed(reply, request, *, prompt="Hi", tags=None, **text):
    setting = {"text": text, "request": request, "prompt": list(tokens_of(prompt)), "tags": tags}
    return json.dumps(setting, separators=(",", ":")).encode() + b"\n" + tokens_of(reply)


def _seeds():
    for tags in (None, _TAGS, ("[T]", "[/T]")):
        opening, closing = tags or _TAGS
        reasoned = f" {opening}\nHm, é🙂 </th\n{closing}\n\n"
        yield _seed(reasoned + "aabaabc \0 a", {"stop": ["aabc", "🙂!", "b a"]}, tags=tags)
        yield _seed("a<|q|>c<|q|>b", {"stop": "<|q|>b"}, prompt=opening, tags=tags)
        yield _seed(reasoned + '{"a": {"a": 1}, "a": 2}', {"json_schema": {}}, tags=tags)
        yield _seed(" a語1", {"regex": "a.1", "stop": "1"}, prompt=closing, tags=tags)
    yield _seed(" a🙂", {"continue_final_message": True})
    for format, reply in _CALLS:
        yield _seed(reply, {"tools": _TOOLS}, tags=_TAGS, tool_format=format)
        yield _seed(reply, {"tools": _TOOLS[:1], "tool_choice": "f"}, tool_format=format)


def test_any_reply_is_read_safely_and_streams_as_it_ends(tmp_path):
    fuzz("replies", _seeds(), tmp_path, runs=2000)
