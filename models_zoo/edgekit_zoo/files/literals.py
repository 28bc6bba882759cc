"""Lists and mappings as JSON, Python or NumPy print them."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from edgekit.errors import without_warnings

#: Python's parser takes hundreds of bytes for each value.
MAX_PYTHON_CHARACTERS = 2 << 20

_QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_ITEM = re.compile(rf"({_QUOTED}|-?\d[\d.e+-]*)(?:\s*,\s*|\s+|$)")


def parse_literal(text: str) -> Any:
    """Parses a list or a mapping, and returns ``None`` if the text is neither.

    Nothing in it is run.
    """
    text = text.strip()
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    if len(text) > MAX_PYTHON_CHARACTERS:
        return None
    errors = ValueError, TypeError, SyntaxError, RecursionError, MemoryError
    with suppress(*errors), without_warnings():  # About backslashes that begin no escape.
        return ast.literal_eval(_with_commas(text))
    return None


def _with_commas(text: str) -> str:
    """NumPy prints none between items, and Python would then join two strings into one."""
    inside, items, at = text[1:-1].strip(), [], 0
    while item := _ITEM.match(inside, at):
        items.append(item[1])
        at = item.end()
    is_flat_list = text[:1] + text[-1:] == "[]" and at == len(inside)
    return f"[{', '.join(items)}]" if is_flat_list else text
