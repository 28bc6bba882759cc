"""The user's turns of conversations, from a file."""

import re
from typing import Any

from edgekit.errors import InputError
from edgekit.files.text import parse_json, parse_json_lines

MAX_BYTES = 4 << 20

_USERS = ("user", "human", "prompter")
#: The model writes the replies, so recorded ones are left out.
_OTHERS = ("assistant", "gpt", "ai", "bot", "model", "system", "developer", "tool", "function")
_SPOKEN = re.compile(rf"({'|'.join((*_USERS, *_OTHERS))}) ?: *(.*)", re.IGNORECASE)


def parse_conversations(text: str, name: str) -> list[list[str]]:
    """Reads JSON or JSON Lines; or else a turn on each line, with empty lines between
    conversations.
    """
    if name.lower().endswith(".json"):
        values = parse_json(text, name)
    elif name.lower().endswith(".jsonl"):
        values = [value for _, value in parse_json_lines(text, name)]
    else:
        values = [_lines(passage, name) for passage in re.split(r"\n\s*\n", text)]
    is_one = not isinstance(values, list) or all(map(_is_turn, values))
    found = [_turns(value, name) for value in ([values] if is_one else values)]
    if not any(found):
        raise InputError(f"{name} holds no conversation.")
    return [turns for turns in found if turns]


def _lines(passage: str, name: str) -> list[Any]:
    """In a transcript, every line begins with who speaks."""
    lines = [line.strip() for line in passage.split("\n") if line.strip()]
    spoken = list(filter(None, map(_SPOKEN.fullmatch, lines)))
    if len(spoken) == len(lines):
        return [{"role": match[1], "content": match[2]} for match in spoken]
    if _SPOKEN.fullmatch(lines[0]):
        other = next(line for line in lines if not _SPOKEN.fullmatch(line))
        raise InputError(
            f"{name}: {other[:40]!r} could be a turn of the user, or go on from the line before. "
            "Name the speaker on every line, or on none."
        )
    return lines


def _value(record: dict[str, Any], *keys: str) -> Any:
    lowered = {key.lower(): value for key, value in record.items()}
    return next((lowered[key] for key in keys if key in lowered), None)


def _is_turn(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, dict) and bool(_role(value)))


def _role(turn: str | dict[str, Any]) -> str:
    return "user" if isinstance(turn, str) else str(_value(turn, "role", "from") or "").strip()


def _turns(value: Any, name: str) -> list[str]:
    if isinstance(value, dict):
        value = _value(value, "messages", "turns", "conversations", "conversation")
    if isinstance(value, list) and all(map(_is_turn, value)):
        for role in (role for role in map(_role, value) if role.lower() not in _USERS + _OTHERS):
            raise InputError(f"{name}: the role {role[:40]!r} is unknown. Use user or assistant.")
        users = [turn for turn in value if _role(turn).lower() in _USERS]
        texts = [t if isinstance(t, str) else _value(t, "content", "value", "text") for t in users]
        if all(isinstance(text, str) for text in texts):
            return list(map(str, texts))
    raise InputError(
        f"{name}: a conversation is a list of texts, or of messages with role and content."
    )
