"""The prompt that a chat format describes. Programs without Jinja write it in this way."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import cast

from edgekit.binding.chat import Message
from edgekit.bundle.text import ChatFormat, Place, Trim
from edgekit.errors import InputError

DATE = "{{date}}"

#: The characters that each kind of trimming removes, as ``str.strip`` takes them.
TRIMMED: dict[Trim, str | None] = {"nothing": "", "spaces": None, "newlines": "\n"}


def _format_now(pattern: str) -> str:
    return datetime.now().strftime(pattern)


def render(
    chat: ChatFormat,
    messages: Sequence[Message],
    now: Callable[[str], str] = _format_now,
    image_token: str = "",
) -> str:
    """Writes the prompt for an optional system message, and turns that start and end with
    the user. Raises ``InputError`` for a conversation that only Jinja can write.
    """
    chat, messages, start_to_user = _arranged(chat, list(messages))
    separators = {
        ("start", "system"): chat.start_to_system,
        ("assistant", "system"): chat.assistant_to_system,
        ("system", "user"): chat.system_to_user,
        ("start", "user"): start_to_user,
        ("user", "assistant"): chat.user_to_assistant,
        ("assistant", "user"): chat.assistant_to_user,
        ("user", "reply"): chat.user_to_reply,
    }
    text, previous = "", "start"
    for role, content in [*((m["role"], m["content"]) for m in messages), ("reply", "")]:
        if (separator := separators.get((previous, role))) is None:
            raise InputError(f"This chat format has no place for {role} after {previous}.")
        if chat.date_format is not None:
            separator = separator.replace(DATE, now(chat.date_format))
        if not isinstance(content, str):  # Pictures, and then a text.
            separator = separator.removesuffix(chat.dropped_before_picture or "")
            content = "".join(part.get("text", image_token) for part in content)
        text += separator
        if role != "reply":
            place = cast(Place, "after_system" if previous == "system" else role)
            text += _written(chat, place, content)
        previous = role
    return text


def _arranged(chat: ChatFormat, messages: list[Message]) -> tuple[ChatFormat, list[Message], str]:
    """Returns what the system message decides: the format, the order, and ``start_to_user``."""
    if any(message["role"] == "system" for message in messages[1:]):
        raise InputError("This chat format takes a system message only at the start.")
    if not messages or messages[0]["role"] != "system":
        return chat, messages, chat.start_to_user
    system, *turns = messages
    if mark := next((mark for mark in chat.switches if mark in system["content"]), None):
        system = {**system, "content": system["content"].replace(mark, "")}
        chat = chat.switches[mark]
    if chat.start_past_empty_system is not None and not _trimmed(chat, "system", system["content"]):
        return chat, turns, chat.start_past_empty_system
    turns.insert(0 if chat.assistant_to_system is None else -1, system)
    return chat, turns, chat.start_to_user


def _written(chat: ChatFormat, place: Place, content: str) -> str:
    rule, trimmed = chat.rule_for(place), _trimmed(chat, place, content)
    for mark in (mark for mark in rule.refused_marks if mark in content):
        raise InputError(f"This chat format has no place for a message that holds {mark!r}.")
    if rule.refuses_blank and not trimmed.strip():
        raise InputError("This chat format has no place for a blank message.")
    return trimmed


def _trimmed(chat: ChatFormat, place: Place, content: str) -> str:
    if place == "assistant" and chat.reasoning_end and chat.reasoning_end in content:
        place, content = "after_reasoning", content.rpartition(chat.reasoning_end)[2]
    rule = chat.rule_for(place)
    return content.lstrip(TRIMMED[rule.trims_start]).rstrip(TRIMMED[rule.trims_end])
