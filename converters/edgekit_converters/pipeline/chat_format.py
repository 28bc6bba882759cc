"""A chat template as plain data, for runtimes that have no Jinja."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import compress, product
from typing import Any

from edgekit.bundle.text import ChatFormat
from edgekit.errors import InputError
from edgekit.files.schema import changed
from edgekit.llm.prompts.chat_template import ChatTemplate, Message, format_now
from edgekit.llm.reasoning import KNOWN_TAGS

DATE = "{{date}}"

_OPEN, _CLOSE = KNOWN_TAGS[0]
_ROLES = ("system", "user", "assistant")
_MARK = "\ue000"  # A private-use character, which no template contains.
# Texts that templates are known to treat specially, and some that they must not.
_PROBE_TEXTS = (
    "Hello",
    "  spaces around \n",
    "",
    'two\n\nparagraphs, <b>&</b> "quotes" {{ braces }} \\ é 語',
    "/no_think Answer briefly. /think",
)
_REASONED = f"{_OPEN}\nLet me see.\n{_CLOSE}\n\nFour. "


def render(
    chat: ChatFormat,
    messages: Sequence[Message],
    now: Callable[[str], str] = format_now,
    image_token: str = "",
) -> str:
    """Writes the prompt for an optional system message, and turns that start and end with
    the user.
    """
    joints = {
        ("start", "system"): chat.start_to_system,
        ("system", "user"): chat.system_to_user,
        ("start", "user"): chat.start_to_user,
        ("user", "assistant"): chat.user_to_assistant,
        ("assistant", "user"): chat.assistant_to_user,
        ("user", "reply"): chat.user_to_reply,
    }
    text, previous = "", "start"
    for role, content in [*((m["role"], m["content"]) for m in messages), ("reply", "")]:
        if (joint := joints.get((previous, role))) is None:
            raise InputError(f"This chat format has no place for {role} after {previous}.")
        if chat.date_format is not None:
            joint = joint.replace(DATE, now(chat.date_format))
        if not isinstance(content, str):  # Pictures, and then a text.
            joint = joint.removesuffix(chat.dropped_before_picture or "")
            content = "".join(part.get("text", image_token) for part in content)
        if role == "assistant" and chat.reasoning_end and chat.reasoning_end in content:
            content = content.rpartition(chat.reasoning_end)[2].lstrip("\n")
        text += joint + (content.strip() if role in chat.trimmed_roles else content)
        previous = role
    return text


def derive(template: ChatTemplate, image_token: str = "") -> ChatFormat | None:
    """Returns the format that gives the template's text on every probe conversation, if there is
    one.
    """
    chat = _first_proven(_guesses(template), template)
    if chat is None or not image_token:
        return chat
    guesses = (changed(chat, dropped_before_picture=end) for end in ("", " ", "\n"))
    return _first_proven(guesses, template, image_token) or chat


def thinking_variants(template: ChatTemplate, image_token: str = "") -> dict[str, ChatFormat]:
    if "enable_thinking" not in template.variables:
        return {}
    formats = {
        name: derive(template.given({"enable_thinking": is_on}), image_token)
        for name, is_on in (("thinking", True), ("no_thinking", False))
    }
    return {name: chat for name, chat in formats.items() if chat}


def _first_proven(
    guesses: Iterator[ChatFormat], template: ChatTemplate, image_token: str = ""
) -> ChatFormat | None:
    try:
        # Some templates keep only the latest reply's reasoning. A reply's text has none anyway.
        tried = product(((*_PROBE_TEXTS, _REASONED), _PROBE_TEXTS), guesses)
        return next(
            (chat for texts, chat in tried if _proven(chat, template, image_token, texts)), None
        )
    except (InputError, ValueError):  # It refused a probe, or dropped or repeated a message.
        return None


def _guesses(template: ChatTemplate) -> Iterator[ChatFormat]:
    date_formats: list[str] = []

    def date(pattern: str) -> str:
        date_formats.append(pattern)
        return DATE

    def joints(*roles: str) -> list[str]:
        messages = [{"role": role, "content": _MARK} for role in roles]
        return template.render(messages, now=date).split(_MARK)

    start, to_assistant, to_user, to_reply = joints("user", "assistant", "user")
    systems: list[tuple[str | None, str | None]] = [(None, None)]
    with suppress(InputError, ValueError):
        to_system, from_system, _ = joints("system", "user")
        systems.insert(0, (to_system, from_system))
    trims = product((False, True), repeat=len(_ROLES))
    for system, reasoning_end, trimmed in product(systems, (None, _CLOSE), trims):
        yield ChatFormat(
            start_to_system=system[0],
            system_to_user=system[1],
            start_to_user=start,
            user_to_assistant=to_assistant,
            assistant_to_user=to_user,
            user_to_reply=to_reply,
            trimmed_roles=list(compress(_ROLES, trimmed)),
            reasoning_end=reasoning_end,
            date_format=next(iter(date_formats), None),
        )


def _proven(
    chat: ChatFormat, template: ChatTemplate, image_token: str, texts: Sequence[str]
) -> bool:
    openings = [[]] if chat.start_to_system is None else [[], ["system"]]
    for opening, turns, shift in product(openings, range(4), range(len(texts))):
        roles = [*opening, *["user", "assistant"] * turns, "user"]
        messages: list[dict[str, Any]] = [
            {"role": role, "content": texts[(shift + index) % len(texts)]}
            for index, role in enumerate(roles)
        ]
        for index, message in enumerate(messages, shift):
            if image_token and message["role"] == "user" and (pictures := index % 3):
                text = {"type": "text", "text": message["content"]}
                message["content"] = [*[{"type": "image"}] * pictures, text]
        try:
            theirs = template.render(messages, now=str)
        except InputError:
            if all(message["content"] for message in messages):
                raise
            continue  # It takes no empty message.
        if render(chat, messages, str, image_token) != theirs:
            return False
    return True
