"""minijinja with the functions that transformers gives to chat templates.

The runtime has written the variables and its guards into each source.
"""

import json
from datetime import datetime
from importlib import import_module
from typing import Any, NoReturn

#: An indent or a separator is repeated for each value, and costs no fuel until the end.
_WIDEST_SPACING = 16
_TOO_LARGE = "it builds too large a value"
_KINDS = {"SyntaxError": "syntax", "BadEscape": "syntax", "OutOfFuel": "fuel"}


def render(source: str, fuel: int) -> dict[str, Any]:
    try:
        return {"text": _environment(fuel).render_str(source)}
    except Exception as error:  # What our functions raise comes through as it is.
        return _refusal(error)


def undeclared(source: str) -> dict[str, Any]:
    try:
        return {"names": sorted(_environment(0).undeclared_variables_in_str(source))}
    except RuntimeError as error:
        return _refusal(error)


def _environment(fuel: int) -> Any:
    environment = import_module("minijinja").Environment(
        filters={"tojson": _to_json},
        globals={"raise_exception": _raise_exception, "strftime_now": _strftime_now},
        fuel=fuel,
        debug=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.remove_filter("wordwrap")  # The crate is built without it.
    environment.remove_global("debug")  # It prints every value, past the runtime's guards.
    return environment


def _refusal(error: Exception) -> dict[str, Any]:
    kind = _KINDS.get(getattr(error, "kind", ""), "other")
    return {"error": getattr(error, "detail", None) or str(error), "kind": kind}


def _raise_exception(reason: Any) -> NoReturn:
    raise ValueError(reason)


def _strftime_now(pattern: str) -> str:
    return datetime.now().strftime(pattern)


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | str | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter escapes HTML and sorts keys."""
    widths = [indent if isinstance(indent, int) else len(indent or ""), *map(len, separators or ())]
    if max(widths) > _WIDEST_SPACING:
        raise ValueError(_TOO_LARGE)
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )
