"""The user's turns of conversations, from a file."""

import json
import re
from typing import Any

from edgekit._errors import InputError

MAX_BYTES = 4 << 20


def parse_conversations(text: str, name: str) -> list[list[str]]:
    """JSON or JSON Lines; or else a turn on each line, with empty lines between conversations."""
    if not name.lower().endswith((".json", ".jsonl")):
        passages = re.split(r"\n\s*\n", text)
        found = [[line.strip() for line in p.split("\n") if line.strip()] for p in passages]
    else:
        try:
            if name.lower().endswith(".json"):
                values = json.loads(text)
            else:
                values = [json.loads(line) for line in text.split("\n") if line.strip()]
        except (ValueError, RecursionError) as error:
            raise InputError(f"{name} is not valid JSON: {error}.") from error
        is_one = not isinstance(values, list) or all(map(_is_turn, values))
        found = [_turns(value, name) for value in ([values] if is_one else values)]
    if not any(found):
        raise InputError(f"{name} holds no conversation.")
    return [turns for turns in found if turns]


def _is_turn(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, dict) and "role" in value)


def _turns(value: Any, name: str) -> list[str]:
    """The model writes the replies, so recorded ones are dropped."""
    if isinstance(value, dict):
        value = value.get("messages", value.get("turns"))
    if isinstance(value, list) and all(map(_is_turn, value)):
        users = [turn for turn in value if isinstance(turn, str) or turn["role"] == "user"]
        texts = [turn if isinstance(turn, str) else turn.get("content") for turn in users]
        if all(isinstance(text, str) for text in texts):
            return list(map(str, texts))
    raise InputError(
        f"{name}: a conversation is a list of texts, or of messages with role and content."
    )
