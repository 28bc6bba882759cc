"""Untrusted regular expressions: reading them as every engine would, and searching with them."""

import json
import re
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic_core import SchemaError, SchemaValidator, core_schema

from edgekit.llm.constraints import sizes

#: Classes are spelled out, as llguidance would narrow `\w` and `\d` in a schema to ASCII.
_ANY_WORD = r"\p{Alphabetic}\p{M}\p{N}\p{Pc}\p{Join_Control}"
#: What each shorthand matches in every one of Python, JavaScript and Rust, and what in any of them.
_SHORTHANDS = {
    "d": ("0-9", r"\p{Nd}"),
    "w": ("0-9A-Za-z_", _ANY_WORD),
    "s": (r"\s&&[^\x85]", r"\s\x1c-\x1f\uFEFF"),
}
#: The same for Python and Rust alone, in which a word may be of any script.
_OF_ANY_SCRIPT = _SHORTHANDS | {"w": (r"\w&&[\p{L}\p{N}_]", _ANY_WORD)}
_PIECE = re.compile(r"\\.|\[:\^?[a-z]+:\]|\[\^?\]?|.", re.DOTALL)
_BACKTRACKING = "import json, re, sys; print(bool(re.search(*json.load(sys.stdin), re.ASCII)))"

_YEAR = "(?:[0-9]{3}[1-9]|[0-9]{2}[1-9]0|[0-9][1-9]00|[1-9]000)"
_FOURTH = "(?:0[48]|[2468][048]|[13579][26])"
_DATE = (
    f"(?:{_YEAR}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)"
    f"|(?:0[13578]|1[02])-31)|(?:[0-9]{{2}}{_FOURTH}|{_FOURTH}00)-02-29)"
)
_HOUR_AND_MINUTE = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_HOUR_AND_MINUTE}:[0-5][0-9](?:\.[0-9]{{1,9}})?(?:Z|[+-]{_HOUR_AND_MINUTE})"
_COUNT = "[0-9]{1,5}"
_HOURS = f"T(?:{_COUNT}H(?:{_COUNT}M)?(?:{_COUNT}S)?|{_COUNT}M(?:{_COUNT}S)?|{_COUNT}S)"
_DAYS = f"(?:{_COUNT}Y(?:{_COUNT}M)?(?:{_COUNT}D)?|{_COUNT}M(?:{_COUNT}D)?|{_COUNT}D)"
_LABEL = "[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_ATOM = "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
_BYTE = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_HEX = "[0-9A-Fa-f]"
_GROUP = f"{_HEX}{{1,4}}"
_IN_URI = f"(?:[A-Za-z0-9._~!$&'()*+,;=-]|%{_HEX}{{2}})"


def _groups(least: int, most: int) -> str:
    some = f"{_GROUP}(?::{_GROUP}){{{max(least - 1, 0)},{most - 1}}}" if most else ""
    return some if least or not most else f"(?:{some})?"


_IPV6 = "|".join([_groups(8, 8), *(f"{_groups(n, n)}::{_groups(0, 7 - n)}" for n in range(8))])
_AUTHORITY = rf"(?:(?:{_IN_URI}|:)+@)?(?:{_IN_URI}+|\[(?:{_IPV6})\])(?::[0-9]{{1,5}})?"
_PATH, _QUERY = f"(?:{_IN_URI}|[:@/])*", f"(?:{_IN_URI}|[:@/?])*"
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": f"P(?:{_DAYS}(?:{_HOURS})?|{_HOURS}|{_COUNT}W)",
    "hostname": rf"{_LABEL}(?:\.{_LABEL})*",
    "email": rf"{_ATOM}(?:\.{_ATOM})*@{_LABEL}(?:\.{_LABEL})*",
    "ipv4": rf"{_BYTE}(?:\.{_BYTE}){{3}}",
    "ipv6": _IPV6,
    "uuid": f"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
    "uri": rf"[A-Za-z][A-Za-z0-9+.-]*:(?://{_AUTHORITY}(?:/{_PATH})?|///{_PATH}"
    rf"|/?(?:{_IN_URI}|[:@]){_PATH})(?:\?{_QUERY})?(?:#{_QUERY})?",
}
#: The formats that can be forced. Dates are those that Python's ``datetime`` can hold, so there is
#: no year 0, no leap second, and February has a 29th only in a leap year.
FORMATS = {name: f"^(?:{pattern})$" for name, pattern in _FORMATS.items()}


def portable(pattern: str, *, of_any_script: bool = False) -> str:
    """Returns a pattern in Rust's syntax, whose matches the user's own engine also finds."""
    shorthands = _OF_ANY_SCRIPT if of_any_script else _SHORTHANDS
    pieces, opening = list[str](), ""
    for piece in _PIECE.findall(pattern):
        if piece[0] == "\\" and (sets := shorthands.get(piece[1:].lower())):
            is_negated = piece[1].isupper()
            piece = f"[{'^' * is_negated}{sets[is_negated != ('^' in opening)]}]"
        elif piece in (r"\<", r"\>"):  # In Rust these are borders of words.
            piece = piece[1]
        elif not opening:
            opening = piece if piece[0] == "[" else ""
            piece = r"\z" if piece == r"\Z" else piece
        elif piece in ("]", "[]", "[^]"):
            piece, opening = "\\" * (piece != "]") + piece, ""
        elif piece in ("[", "[^", "&", "~"):  # In Rust these nest and combine classes.
            piece = "\\" + piece
        pieces.append(piece)
    return "".join(pieces)


@lru_cache(maxsize=64)
def linear_search(pattern: str) -> SchemaValidator | None:
    """Returns pydantic's search for a pattern in Rust's syntax, whose time follows the text."""
    with suppress(SchemaError):
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))
    return None


def fault_in_patterns(schema: Mapping[str, Any]) -> str:
    """Says why no engine here can search with one of a schema's own patterns, or nothing."""
    patterns = [schema.get("pattern", ""), *schema.get("patternProperties", ())]
    return next(filter(None, map(_fault_in, patterns)), "")


def _fault_in(pattern: str) -> str:
    if fault := sizes.of_regex(pattern)[1]:
        return f"its pattern is too large: {fault}"
    try:
        if linear_search(portable(pattern)) is None:
            re.compile(pattern, re.ASCII)
    except (re.error, RecursionError, OverflowError, ValueError) as error:
        return f"its pattern is not valid: {error}"
    return ""


def is_found(pattern: str, text: str, timeout_s: float) -> bool:
    """Searches with a schema's pattern. Raises ``SubprocessError`` if there is no answer in time.

    Look-around needs Python's engine, which may backtrack for ever and cannot be interrupted, so
    that runs in a process of its own.
    """
    if (search := linear_search(portable(pattern))) is not None:
        return search.isinstance_python(text)
    question = json.dumps([re.sub(r"(?<!\\)\$$", r"\\Z", pattern), text])
    command = [sys.executable, "-I", "-S", "-c", _BACKTRACKING]
    answer = subprocess.run(
        command, input=question, text=True, capture_output=True, timeout=timeout_s, check=True
    )
    return answer.stdout.strip() == "True"
