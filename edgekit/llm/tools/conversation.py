"""Writing into plain messages whatever of tools a chat template does not show itself."""

import json
from collections.abc import Sequence
from typing import Any

from edgekit.bundle.tool_calls import ToolFormat
from edgekit.llm.prompts.chat_template import Message, as_parts
from edgekit.llm.tools.calls import written
from edgekit.llm.tools.definitions import ToolCall

_INSTRUCTION = """You can call these tools:
{tools}

To call one, reply with only this JSON: {{"name": "<the tool's name>", "arguments": {{...}}}}
If no tool is needed, answer in plain text."""


def as_shown(
    messages: Sequence[Message], tools: Sequence[Any], format: ToolFormat, takes_system: bool
) -> list[Message]:
    """Returns messages in which the template has only what it knows."""
    shown: list[dict[str, Any]] = []
    follows_result = False
    for message in map(dict, messages):
        if not format.shows_calls and (calls := message.pop("tool_calls", None)):
            text = written([ToolCall(**call["function"]) for call in calls], format)
            message["content"] = _joined(message["content"], text, "\n")
        is_result = message["role"] == "tool" and not format.shows_results
        if is_result:
            label = f"The tool {message['name']} gave:" if "name" in message else "The tool gave:"
            message = {"role": "user", "content": _joined(label, message["content"], "\n")}
        if follows_result and message["role"] == "user":  # Turns must alternate.
            message["content"] = _joined(shown.pop()["content"], message["content"], "\n\n")
        shown.append(message)
        follows_result = is_result
    if tools and not format.shows_tools:
        lines = (json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
        instruction, first = _INSTRUCTION.format(tools="\n".join(lines)), shown[0]
        if first["role"] == "system":
            first["content"] = _joined(first["content"], instruction, "\n\n")
        elif takes_system:
            shown.insert(0, {"role": "system", "content": instruction})
        else:
            first["content"] = _joined(instruction, first["content"], "\n\n")
    return list(shown)


def _joined(first: Any, second: Any, gap: str) -> Any:
    """Each is a text, or a list of parts."""
    if not (first and second):
        return first or second
    if isinstance(first, str) and isinstance(second, str):
        return first + gap + second
    return [*as_parts(first), *as_parts(gap), *as_parts(second)]
