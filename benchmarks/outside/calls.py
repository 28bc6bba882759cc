"""Holds real chat templates' own calls of tools to edgekit's grammar, and reads them back.

    python -m benchmarks.outside.calls FOLDER [--library PATH]

transformers writes each call with each ``.jinja`` file in the folder. A steered model then means
to write that text. With ``--library``, a library from ``edgekit library host --text`` runs it on
the Rust crate, and otherwise the wheels do. The exit code is 1 if any call is not read back equal.
"""

import json
import os
import re
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, get_args

import click
import tokenizers
from transformers.utils.chat_template_utils import render_jinja_template

from benchmarks.outside.crate import load_text_library
from benchmarks.outside.findings import Finding, Verdict
from benchmarks.outside.steering import SteeredSession, text_record
from edgekit.binding.libraries.tokenizer import Tokenizer
from edgekit.binding.tool_formats import learn_format
from edgekit.errors import InputError

Json = dict[str, Any]

#: What makers turn into one token each.
_CONTROL_TOKEN = re.compile(r"<[|｜][^\s<>'\"]{1,40}>|<\w{1,20}\|>|\[/?[A-Z_]{4,}\]|</assistant>")  # noqa: RUF001
#: What some makers do too. Each template is tried both ways.
_TAG = re.compile(r"</?(?:think|[\w:]*tool_?call[\w:]*|arg_key|arg_value)>", re.IGNORECASE)
#: The templates come without their models' stop tokens, some of which end only a turn of calls.
_STOPS = "</s>", "<|eom_id|>", "<|tool_response>", "<|observation|>"
_OWN_TURN = "<|START_OF_TURN_TOKEN|><|SYSTEM_TOKEN|>"
_SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}

_TEXT = {"type": "string"}
_PROPERTIES: dict[str, Json] = {
    "town": _TEXT,
    "note": {"type": ["string", "null"]},
    "days": {"type": "integer"},
    "share": {"type": "number"},
    "is_exact": {"type": "boolean"},
    "tags": {"type": "array", "items": _TEXT},
    "levels": {"type": "array", "items": {"type": "number"}},
    "place": {"type": "object", "properties": {"name": _TEXT, "floor": {"type": "integer"}}},
    "stops": {"type": "array", "items": {"type": "object"}},
}
_QUESTION = [{"role": "user", "content": "Plan a trip."}]
_OSLO = {"town": "Oslo"}
#: By subject, the arguments of each call of a reply.
_REPLIES: dict[str, list[Json]] = {
    "a string": [_OSLO],
    "an awkward string": [{"town": 'O\'Hara said "hi" <b> & left\nC:\\new é 語 🙂'}],
    "an empty string": [{"town": ""}],
    "strings that spell other values": [{"town": "42", "note": "[1]"}],
    "a nullable string": [_OSLO | {"note": "By train"}],
    "null": [_OSLO | {"note": None}],
    "numbers": [_OSLO | {"days": -3, "share": 0.25}],
    "extreme numbers": [_OSLO | {"days": 1234567890123456789, "share": 1e-07}],
    "booleans": [_OSLO | {"is_exact": False}],
    "lists": [_OSLO | {"tags": ["a b", "it's", 'é "x"'], "levels": [1, 2.5]}],
    "empty containers": [_OSLO | {"tags": [], "place": {}}],
    "an object": [{"place": {"name": "Hall", "floor": 2}} | _OSLO],
    "objects in a list": [_OSLO | {"stops": [{"at": "Ski", "ok": True, "by": None}, {"n": [1]}]}],
    "two calls": [_OSLO, {"town": "Rome", "days": 2}],
}


def check(path: Path, in_crate: bool) -> Finding:
    source = path.read_text(encoding="utf-8")
    found = _checked(source, [], in_crate)
    tags = sorted(set(_TAG.findall(source)))
    return _checked(source, tags, in_crate) if tags and found.verdict == "equal" else found


def _checked(source: str, tags: list[str], in_crate: bool) -> Finding:
    with TemporaryDirectory() as folder:
        made, file = _tokenizer_for(source), Path(folder, "tokenizer.json")
        made.add_tokens(tags)
        made.save(str(file))
        tokenizer = Tokenizer(made.to_str(), file.name)
        text = text_record(source, made, _STOPS) | {"special_tokens": _SPECIAL_TOKENS}
        try:
            format = learn_format(text, tokenizer)
            if not format.shows_calls:
                return Finding("unchecked", "edgekit writes the calls in the template's place")
            text["tool_format"] = format.model_dump(mode="json")
            session = SteeredSession(text, file if in_crate else tokenizer)
            endings = [made.id_to_token(n) for n in session.run("describe", {})["stop_ids"]]
            return _compared(session, source, endings)
        except InputError as error:
            return Finding("refused", str(error))


def _compared(session: SteeredSession, source: str, endings: list[str]) -> Finding:
    equal, faults, refusals = 0, [], []
    for subject, arguments in _REPLIES.items():
        try:
            meant = _as_written(source, arguments, endings)
        except Exception:  # A template can raise anything, as some do for a second call.
            continue
        if not all(each["town"] in meant for each in arguments[1:]):
            continue  # The template writes only the first call.
        request = {"prompt": _QUESTION, "tools": _tools_for(arguments), "max_tokens": 1000}
        try:
            session.mean_text(meant, request)
        except InputError as error:
            refusals.append(f"{subject}: {error}")
            continue
        reply = session.run("generate", request)
        read = [call["arguments"] for call in reply["tool_calls"]]
        if json.dumps(read, sort_keys=True) == json.dumps(arguments, sort_keys=True):
            equal += 1
        else:
            faults.append(f"{subject}: {meant!r} gave {read or reply['text'][:80]!r}")
    if faults:
        return Finding("wrong", f"{equal} replies are equal, but not\n  " + "\n  ".join(faults))
    if refusals:
        return Finding("refused", f"{equal} replies are equal, but {refusals[0]}")
    return Finding("equal" if equal else "unchecked", f"{equal} replies")


def _tools_for(arguments: list[Json]) -> list[Json]:
    """Some templates cannot show some types, so the tool has few besides those that are used."""
    keys = {"days", "share"}.union(*arguments)
    properties = {k: v | {"description": "A value."} for k, v in _PROPERTIES.items() if k in keys}
    parameters = {"type": "object", "properties": properties, "required": ["town"]}
    function = {"name": "find", "description": "Finds a trip.", "parameters": parameters}
    return [{"type": "function", "function": function}]


def _as_written(source: str, arguments: list[Json], endings: list[str]) -> str:
    """Returns what follows the prompt, in a conversation whose reply has these calls."""

    def rendered(messages: list[Json], **more: Any) -> str:
        texts, _ = render_jinja_template(
            [messages], _tools_for(arguments), chat_template=source, **_SPECIAL_TOKENS, **more
        )
        return str(texts[0]).rpartition(_QUESTION[0]["content"])[2]

    calls = [
        {"id": f"aB3dE6gH{n}", "type": "function", "function": {"name": "find", "arguments": each}}
        for n, each in enumerate(arguments)
    ]
    prompt = rendered(_QUESTION, add_generation_prompt=True)
    whole = rendered([*_QUESTION, {"role": "assistant", "content": "", "tool_calls": calls}])
    shared = os.path.commonprefix([prompt, whole])  # noqa: RUF071
    reply = whole[len(re.sub("<[^<>]*$", "", shared)) :]
    if _OWN_TURN in reply:  # Command R+ adds a turn of its own, and does not end one of calls.
        reply = reply.partition("<|CHATBOT_TOKEN|>")[2].partition(_OWN_TURN)[0]
    if prompt.rstrip().endswith("<think>") and "</think>" not in reply:
        reply = "</think>" + reply  # The template leaves out reasoning that its prompt opens.
    return re.split("|".join(map(re.escape, endings)), reply)[0]


def _tokenizer_for(source: str) -> tokenizers.Tokenizer:
    """Returns a tokenizer of bytes, and of the control tokens that the template spells."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    made = tokenizers.Tokenizer(tokenizers.models.BPE({c: n for n, c in enumerate(alphabet)}, []))
    made.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.decoder = tokenizers.decoders.ByteLevel()
    made.add_special_tokens([*_SPECIAL_TOKENS.values(), *sorted(_CONTROL_TOKEN.findall(source))])
    return made


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--library", "with_crate", type=click.Path(exists=True, path_type=Path))
def main(folder: Path, with_crate: Path | None) -> None:
    if with_crate:
        load_text_library(with_crate)
    counts = Counter[Verdict]()
    for path in sorted(folder.rglob("*.jinja")):
        found = check(path, bool(with_crate))
        counts[found.verdict] += 1
        click.echo(f"{found.verdict:9}  {path.relative_to(folder)}: {found.detail}")
    click.echo(", ".join(f"{counts[verdict]} {verdict}" for verdict in get_args(Verdict)))
    if counts["wrong"] or not counts["equal"]:
        raise click.ClickException("Not every call was read back as it was written.")


if __name__ == "__main__":
    main()
