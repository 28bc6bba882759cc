"""Converts a tiny model with one chat template, and compares every runner's prompts with those of
transformers.
"""

import json
import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

import edgekit
from benchmarks.outside.crate import text_in_crate
from benchmarks.outside.findings import Finding
from edgekit.binding.chat import chat_of, tokenizer_of
from edgekit.bundle.folder import open_bundle
from edgekit.engines.litert import lm as litert_lm
from edgekit.engines.onnxruntime import decoders as onnx_decoders
from edgekit_converters.targets.chat.portable_prompt import render
from edgekit_converters.targets.chat.portable_template import portable_template

Messages = list[dict[str, Any]]
Writer = Callable[[Messages], str]

_CONTROL_TOKEN = re.compile(r"<[|｜][^\s<>'\"]{1,40}>|<\w{1,20}\|>|<\w{1,20}_of_turn>")  # noqa: RUF001
_PLAINEST = "{% for message in messages %}{{ message.content }}</s>{% endfor %}"


def _conversation(*texts: str, system: str | None = None) -> Messages:
    turns = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]
    return turns if system is None else [{"role": "system", "content": system}, *turns]


_TURNS = "Name a river.", "The Nile.", "Wo fließt er?", 'In "Africa".\n\nNorthwards.', "Thanks 🙂"
#: Every runner must write these.
_ORDINARY = {
    "one turn": _conversation(_TURNS[0]),
    "three turns": _conversation(*_TURNS),
    "a system message": _conversation(_TURNS[0], system="Answer in French."),
    "a system message and three turns": _conversation(*_TURNS, system="Be brief.\nBe kind."),
}
#: A runner without the template's own Jinja may refuse these.
_AWKWARD = {
    "an empty system message": _conversation(*_TURNS[:3], system=""),
    "white space": _conversation(" One \n", "\n\n Two \n", "\nThree  ", system="\n Be brief. \n"),
    "a switch in the system message": _conversation(*_TURNS[:3], system="Be brief. /no_think"),
    "a switch in the user's message": _conversation("Name a river. /no_think"),
}
#: Where the chat format refuses one of these, a stock runner keeps the reply as it was written.
_ODD_REPLIES = {
    "an empty reply": _conversation("One", "", "Three"),
    "reasoning in a reply": _conversation("One", "<think>\nHm.\n</think>\n\nTwo", "Three"),
}
_PROPERTIES = {
    "place": {"type": "string", "description": "A town's name, as in <b>Tromsø</b>."},
    "unit": {"type": "string", "description": "The scale.", "enum": ["C", "F"]},
    "hours": {"type": "array", "description": "When.", "items": {"type": "number"}},
    "is_exact": {"type": "boolean", "description": "Whether to round.", "default": False},
}
_PARAMETERS = {"type": "object", "properties": _PROPERTIES, "required": ["place"]}
_TOOLS = [
    {"type": "function", "function": {"name": n, "description": d, "parameters": _PARAMETERS}}
    for n, d in (("weather", "Gives the weather."), ("tide", 'Says if the tide is "in".'))
]
_CALL = {"name": "weather", "arguments": {"place": "Oslo", "hours": [6, 7.5], "is_exact": True}}
_TOOL_LOOP: Messages = [
    *_conversation("Is it warm in Oslo?", system="Be brief."),
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "a1b2c3d4e", "type": "function", "function": _CALL}],
    },
    {"role": "tool", "tool_call_id": "a1b2c3d4e", "name": "weather", "content": "12 degrees"},
    {"role": "assistant", "content": "Not very."},
    {"role": "user", "content": "And in Rome?"},
]


def check(path: Path, with_crate: bool) -> Finding:
    """Compares the prompts of the template in a ``.jinja`` file."""
    source = path.read_text(encoding="utf-8")
    theirs = _tokenizer_for(source)
    with TemporaryDirectory() as folder:
        try:
            bundle = _converted(theirs, Path(folder), "onnx")
        except (edgekit.InputError, edgekit.VerificationError) as error:
            return Finding("refused", str(error))
        return _compared(theirs, bundle, with_crate)


def _compared(theirs: Any, bundle: Path, with_crate: bool) -> Finding:
    compared, with_tools, refusals = 0, 0, []
    for subject, write, messages, tools, may_refuse in _comparisons(bundle, with_crate):
        try:
            expected = theirs.apply_chat_template(
                messages, tools, add_generation_prompt=True, tokenize=False
            )
        except Exception:  # A template can raise anything.
            continue
        try:
            prompt = write(messages)
        except (edgekit.InputError, RuntimeError) as error:
            refusals += [] if may_refuse else [f"{subject}: {error}"]
            continue
        if prompt != expected:
            return Finding("wrong", f"{subject}: {prompt!r}, and not {expected!r}")
        compared, with_tools = compared + 1, with_tools + bool(tools)
    if refusals:
        return Finding("refused", refusals[0])
    if not compared:
        return Finding("unchecked", "transformers renders none of the conversations")
    return Finding("equal", f"{compared} prompts, {with_tools} with tools")


def _comparisons(
    bundle: Path, with_crate: bool
) -> Iterator[tuple[str, Writer, Messages, Any, bool]]:
    """Yields a subject, its writer, the messages, the tools, and whether a refusal is allowed."""
    text = (opened := open_bundle(bundle)).decoder.text
    chat = chat_of(text, tokenizer_of(opened))
    assert chat is not None and text.tool_format is not None
    genai = onnx_decoders.library().Tokenizer(str(bundle))

    def in_python(messages: Messages, tools: Any = None) -> str:
        return chat.prompt(messages, tools=tools).text

    def in_crate(messages: Messages, tools: Any = None) -> str:
        prompt = app.run("prompt", {"prompt": messages, "tools": tools})
        if prompt["ids"] != chat.prompt(messages, tools=tools).ids:
            return f"{prompt['text']}, with other ids than Python's"
        return str(prompt["text"])

    def by_format(messages: Messages) -> str:
        if text.chat_format is None:
            raise edgekit.InputError("The template has no chat format.")
        return render(text.chat_format, messages)

    litert_template = portable_template(text, chat)
    with_jinja = {"Python": in_python}
    if with_crate:
        record = text.model_dump(mode="json", exclude={"context_length"})
        app, with_jinja["The crate"] = text_in_crate(record, bundle / text.tokenizer), in_crate
    writers: dict[str, Writer] = {
        **with_jinja,
        "The chat format": by_format,
        "LiteRT-LM": lambda messages: _in_litert_lm(litert_template, messages),
        "GenAI": lambda messages: genai.apply_chat_template(json.dumps(messages)),
    }
    for name, messages in (_ORDINARY | _AWKWARD | _ODD_REPLIES).items():
        is_kept = name in _ODD_REPLIES and _is_refused(by_format, messages)
        for runner in with_jinja if is_kept else writers:
            may_refuse = runner not in with_jinja and name not in _ORDINARY
            yield f"{runner}, with {name}", writers[runner], messages, None, may_refuse
    shown = text.tool_format
    is_whole = shown.shows_calls and shown.shows_results
    if shown.shows_tools:  # Otherwise edgekit shows them in its own words.
        loops = [_TOOL_LOOP[1:2], _TOOL_LOOP[:2]] + [_TOOL_LOOP[:4], _TOOL_LOOP] * is_whole
        for (runner, write), loop in product(with_jinja.items(), loops):
            yield f"{runner}, with tools", partial(write, tools=_TOOLS), loop, _TOOLS, False


def _is_refused(write: Writer, messages: Messages) -> bool:
    try:
        write(messages)
    except edgekit.InputError:
        return True
    return False


def _tokenizer_for(template: str) -> Any:
    """Returns a tokenizer of bytes, and of the control tokens that the template spells."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    bytewise = Tokenizer(models.BPE({byte: n for n, byte in enumerate(alphabet)}, []))
    bytewise.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bytewise.add_special_tokens(["<s>", "</s>", *sorted(set(_CONTROL_TOKEN.findall(template)))])
    named = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=bytewise, **named)


def _converted(theirs: Any, folder: Path, target: str) -> Path:
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 1}
    config = transformers.AutoConfig.for_model(
        "llama", vocab_size=len(theirs), num_hidden_layers=1, **sizes
    )
    transformers.set_seed(0)
    transformers.logging.disable_progress_bar()
    network = transformers.AutoModelForCausalLM.from_config(config)
    network.save_pretrained(folder / "source")
    theirs.save_pretrained(folder / "source")
    (passage := folder / "passage.txt").write_text(" ".join(_TURNS) * 8, encoding="utf-8")
    options: dict[str, Any] = {
        "target": target,
        "quant": "f32",
        "context": 128,
        "chunk": 32,
        "verify_data": passage,
    }
    edgekit.convert(folder / "source", output=folder / "bundle", **options)
    return folder / "bundle"


@cache
def _litert_lm_engine() -> Any:
    """A conversation can be given any template, so one engine serves for all."""
    with TemporaryDirectory() as folder:
        bundle = _converted(_tokenizer_for(_PLAINEST), Path(folder), "litert")
        return litert_lm.library().Engine(str(bundle / "model.litertlm"), cache_dir=":nocache")


def _in_litert_lm(template: str, messages: Messages) -> str:
    *history, question = messages
    with _litert_lm_engine().create_conversation(messages=history, chat_template=template) as talk:
        return str(talk.render_message_to_string(question["content"]))
