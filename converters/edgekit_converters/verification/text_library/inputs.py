"""The model-written inputs that edgekit and the library both get."""

from typing import Any

TEXTS = (
    "The ferry leaves at nine.",
    "THEY'RE sure it's O'Neil's camelCase HTTPServer, snake_case a/b...",
    "In 1999, 1234567 paid 3.50 each:\n\n1. one\n\n22. two  333 \t4",
    "Caf\xe9, cafe\u0301, \xc5ngstr\xf6m, na\xefve \ufb01sh, \uff21\uff22 \xbd a\xa0b",
    "日本語のテキスト、中文。 한국어 Привет สวัสดีครับ नमस्ते مرحبا 🙂👍🏽",
    "def f(x):\r\n\tif x:\n        return [x]\n \n# end",
)
#: Only tokenizers get these, as some releases of sentence-transformers strip a text.
TEXTS_WITH_MARGINS = "", " a space first", "  two, and after \n"

_QUESTION = {"role": "user", "content": "When does the 9:15 ferry leave?"}
_TURNS = [_QUESTION, {"role": "assistant", "content": "At 9:15.\n\n1. Pack."}, _QUESTION]
_CLOCK = {
    "name": "clock",
    "description": "Tells the time.",
    "parameters": {
        "type": "object",
        "properties": {"town": {"type": "string", "description": "Where."}},
        "required": ["town"],
    },
}
_TOOLS = [{"type": "function", "function": _CLOCK}]
_CALL = {"name": "clock", "arguments": {"town": 'Troms\xf8 <"N">'}}
_TOOL_LOOP: list[dict[str, Any]] = [
    _QUESTION,
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "a1b2c3d4e", "type": "function", "function": _CALL}],
    },
    {"role": "tool", "tool_call_id": "a1b2c3d4e", "name": "clock", "content": "9:10"},
]
#: By name, the messages of a conversation and its tools.
CONVERSATIONS: dict[str, tuple[list[dict[str, Any]], list[Any] | None]] = {
    "one question": ([_QUESTION], None),
    "three turns": (_TURNS, None),
    "a system message": ([{"role": "system", "content": "Be brief."}, _QUESTION], None),
    "a question with a tool": ([_QUESTION], _TOOLS),
    "a tool's call and its result": (_TOOL_LOOP, _TOOLS),
}
