"""Checking that minijinja, which renders templates in every app, gives Jinja2's prompts."""

import json
import subprocess
import sys
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from edgekit.binding.chat import ChatTemplate
from edgekit.errors import InputError
from edgekit_converters.verification.text_library import jinja_reference
from edgekit_converters.verification.text_library.inputs import CONVERSATIONS
from edgekit_converters.verification.text_library.parting import parting

#: A busy machine may give the reference a small share of a core.
_TIMEOUT_S = 12 * jinja_reference.MOST_CPU_S
_SHOWN_CHARACTERS = 40


def checked_prompts(template: ChatTemplate) -> dict[str, str]:
    """Returns the prompt of each of ``CONVERSATIONS`` that the template takes, on a stopped clock.

    Raises ``InputError`` if Jinja2 writes any of them and the app's engine does not write the same.
    """
    cases = [_variables(template.record, *case) for case in CONVERSATIONS.values()]
    references = _in_jinja2(json.dumps([template.source, cases]))
    prompts = {}
    for (name, (messages, tools)), theirs in zip(CONVERSATIONS.items(), references, strict=True):
        if theirs is None:
            continue
        try:
            prompts[name] = template.render(messages, tools=tools, time="{}")
        except InputError as error:
            raise _unlike(name, f"only edgekit fails. {str(error).rstrip('.')}") from error
        if prompts[name] != theirs:
            raise _unlike(name, parting(prompts[name], theirs, _SHOWN_CHARACTERS))
    return prompts


def _variables(record: Mapping[str, Any], messages: list[Any], tools: Any) -> dict[str, Any]:
    if record["takes_parts"]:
        messages = [{**m, "content": [{"type": "text", "text": m["content"]}]} for m in messages]
    given = {"messages": messages, "tools": tools, "documents": None, "add_generation_prompt": True}
    return {**record["special_tokens"], **given}


@lru_cache(16)
def _in_jinja2(question: str) -> list[str | None]:
    command = [sys.executable, jinja_reference.__file__]
    try:
        done = subprocess.run(
            command, input=question.encode(), capture_output=True, timeout=_TIMEOUT_S, check=True
        )
    except subprocess.SubprocessError as error:
        said = getattr(error, "stderr", None) or b"it does too much work"
        cause = said.decode(errors="replace").splitlines()[-1]
        raise InputError(f"Jinja2 cannot render the chat template: {cause}.") from error
    return list(json.loads(done.stdout))


def _unlike(name: str, how: str) -> InputError:
    return InputError(
        f"Jinja2, which transformers uses, has another prompt for {name}: {how}. "
        "edgekit renders with minijinja, so rewrite that part of the chat template for both."
    )
