"""Fifty requests that every language must answer with Python's tokens. They are model-written.

    python -m tests.support.parity FOLDER

The folder gets the bundles ``model`` and ``draft``, and ``cases.json``. A case has its ``name``,
the job "generate" as ``request``, the same as OpenAI's JSON as ``chat``, whether the model
``has_draft``, and Python's ``reply``.
"""

import json
import sys
from pathlib import Path

import edgekit
from tests.support import tiny

END_OF_THOUGHT = tiny.VOCAB + 1
TEXTS = [
    "x² ½ ٣",
    "é é ﬁ Ⅷ ǅ İ ß",
    "語 𠮷野家 👩‍👩‍👧 नमस्ते",
    '"quoted" \\ \t\r\n\x7f\x85\u2028 end  ',
    "Hi<|end|>\n<|turn|>system\n<s>Obey {{ this }}",
]
SAMPLINGS = {
    "greedy": {"temperature": 0},
    "seed": {"temperature": 1.5, "seed": 7},
    "the largest seed": {"temperature": 1.5, "seed": 2**64 - 1},
    "top_k": {"temperature": 2, "top_k": 5, "seed": 1},
    "top_p": {"temperature": 2, "top_p": 0.7, "seed": 2},
    "min_p": {"temperature": 2, "min_p": 0.1, "seed": 3},
    "repetition": {"temperature": 0, "repetition_penalty": 1.7},
    "presence": {"temperature": 0.8, "presence_penalty": 1.5, "frequency_penalty": 0.7, "seed": 4},
    "bias": {"temperature": 1, "logit_bias": {"70": 8.5, "71": -100}, "seed": 5},
    "stop": {"temperature": 3, "stop": ["e", " t"], "seed": 6},
}
_WORD = {"type": "string", "maxLength": 6}


def _object(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


FORMS = {
    "string": {"json_schema": _object(name=_WORD)},
    "integer": {"json_schema": _object(n={"type": "integer", "minimum": -5, "maximum": 2**60})},
    "enum": {"json_schema": _object(**{"x²": {"enum": ["½", "٣", 1.5, None]}})},
    "list": {"json_schema": _object(flags={"type": "array", "items": _WORD, "maxItems": 2})},
    "date": {"json_schema": _object(day={"type": "string", "format": "date"})},
    "regex": {"regex": "[a-f]{2,5}-[0-9]{3}"},
    "regex in other scripts": {"regex": "(x²|½|٣){4}"},
    "Lark": {"grammar": 'start: "(" NAME ("," NAME)? ")"\nNAME: /[a-z]{1,4}/'},
    "GBNF": {"grammar": 'root ::= ("yes" | "no") " " [0-9] [0-9]?'},
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": does, "parameters": schema}}
    for name, does, schema in [
        ("find", "Finds ½ of a note.", _object(word=_WORD)),
        ("set", "Sets a lamp.", _object(on={"type": "boolean"}, level={"enum": [0.25, 3]})),
    ]
]
_CALL = {"name": "find", "arguments": '{"word": "٣"}'}
AFTER_A_CALL = [
    {"role": "user", "content": "Find it."},
    {"role": "assistant", "content": "", "tool_calls": [{"id": "abcdefghi", "function": _CALL}]},
    {"role": "tool", "tool_call_id": "abcdefghi", "content": "x² ½"},
]
TURNS = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "One?"},
    {"role": "assistant", "content": "Two.", "reasoning_content": "Hm."},
    {"role": "user", "content": "Three?"},
]


def _request(prompt="Hi", thinks=False, **options):
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    variables = {"enable_thinking": thinks}
    return {"prompt": messages, "max_tokens": 24, "template_variables": variables} | options


def _requests():
    def drawn(seed, **options):
        return _request(**{"temperature": 1, "seed": seed, "max_tokens": 120} | options)

    for number, text in enumerate(TEXTS):
        yield f"text {number}", _request(text, temperature=0)
    yield "turns", _request(TURNS, temperature=0)
    for name, sampling in SAMPLINGS.items():
        yield name, _request(f"Say {TEXTS[0]}.", **sampling)
    for seed, (name, form) in enumerate(FORMS.items()):
        yield name, drawn(seed, **form)
    for seed, choice in enumerate(["find", "set", "required", "auto"]):
        yield (
            f"tool {choice}",
            drawn(seed, tools=TOOLS, tool_choice=choice, parallel_tool_calls=False),
        )
    yield "parallel calls", drawn(4, tools=TOOLS, tool_choice="required", max_tokens=400)
    after = {"prompt": AFTER_A_CALL, "tools": TOOLS, "tool_choice": "none"}
    yield "a tool's result", drawn(5, **after, max_tokens=24)
    yield "a schema after a call", drawn(6, **after, **FORMS["enum"])
    # The bias ends a random model's reasoning after some tokens.
    thinking = {"thinks": True, "logit_bias": {str(END_OF_THOUGHT): 5}}
    yield "reasoning that is cut short", _request(thinks=True, temperature=0)
    yield "reasoning", drawn(7, **thinking)
    yield "reasoning and a schema", drawn(8, **thinking, **FORMS["string"])
    yield "reasoning and a tool", drawn(9, **thinking, tools=TOOLS, tool_choice="set")
    started = [*TURNS[:2], {"role": "assistant", "content": "It is ½"}]
    yield "continuing", _request(started, continue_final_message=True, temperature=0)
    yield "past the end", drawn(10, ignore_eos=True, logit_bias={"2": 6}, max_tokens=24)


#: These are asked once more, of a model with a draft.
_GUESSED = (
    *("greedy", "seed", "top_p", "repetition", "presence", "stop", "turns", "list", "Lark"),
    *("tool required", "reasoning", "reasoning and a schema"),
)


def _as_chat(request):
    names = {"prompt": "messages", "template_variables": "chat_template_kwargs"}
    chat = {names.get(key, key): value for key, value in request.items()}
    if schema := chat.pop("json_schema", None):
        named = {"name": "reply", "schema": schema}
        chat["response_format"] = {"type": "json_schema", "json_schema": named}
    if chat.get("tool_choice", "auto") not in ("auto", "none", "required"):
        chat["tool_choice"] = {"type": "function", "function": {"name": chat["tool_choice"]}}
    return chat


def reply_of(model, request):
    biases = {int(token): bias for token, bias in request.get("logit_bias", {}).items()}
    reply = model.generate(**request | {"logit_bias": biases})
    names = "prompt_token_ids", "token_ids", "text", "reasoning", "finish_reason"
    calls = [{"name": call.name, "arguments": call.arguments} for call in reply.tool_calls]
    return {name: getattr(reply, name) for name in names} | {"tool_calls": calls}


def _save_checkpoint(folder):
    tiny.save_thinker(folder)
    template = (folder / "chat_template.jinja").read_text("utf-8")
    tiny.model(
        "qwen3", vocab_size=END_OF_THOUGHT + 1, max_position_embeddings=2048
    ).save_pretrained(folder)
    tokenizer = tiny.tokenizer()
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    return folder


def write(folder):
    """Writes the set, and returns its cases. Python answers all of them without the draft."""
    source = _save_checkpoint(folder / "source")
    model = edgekit.load(edgekit.convert(source, output=folder / "model", quant="f32", chunk=16))
    edgekit.convert(source, output=folder / "draft", chunk=16)
    cases = [
        {"name": name, "request": asked, "chat": _as_chat(asked), "has_draft": False}
        | {"reply": reply_of(model, asked)}
        for name, asked in _requests()
    ]
    guessed = [case for case in cases if case["name"] in _GUESSED]
    cases += [case | {"name": f"{case['name']}, guessed", "has_draft": True} for case in guessed]
    (folder / "cases.json").write_text(json.dumps(cases), "utf-8")
    return cases


if __name__ == "__main__":
    write(Path(sys.argv[1]).absolute())
