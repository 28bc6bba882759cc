"""minijinja with the functions that transformers gives to chat templates.

The runtime has written the variables and its guards into each source.
"""

import json
from datetime import datetime
from importlib import import_module
from typing import Any, NoReturn

#: An indent or a separator is repeated for each value, and costs no fuel until the end.
_WIDEST_SPACING = 16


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
        filters={"_edgekit_json": _as_python_writes},
        globals={"_edgekit_raise": _raise, "_edgekit_now": _now},
        fuel=fuel,
        debug=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for name in ("filesizeformat", "pluralize", "striptags", "wordwrap"):  # The crate lacks them.
        environment.remove_filter(name)
    environment.remove_global("debug")  # `debug` prints every value, past the runtime's guards.
    return environment


def _refusal(error: Exception) -> dict[str, Any]:
    reason = getattr(error, "detail", None) or str(error).partition(" (in <string>:")[0]
    return {"error": reason, "is_out_of_fuel": getattr(error, "kind", "") == "OutOfFuel"}


def _raise(reason: str) -> NoReturn:
    raise ValueError(reason)


def _now(pattern: str) -> str:
    return datetime.now().strftime(pattern)


def _as_python_writes(
    text: str,
    ensure_ascii: bool = False,
    indent: int | str | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Rewrites JSON as transformers' ``tojson`` gives it.

    It takes text, as the wheel would hand over the value 1.0 as an integer.
    """
    widths = [indent if isinstance(indent, int) else len(indent or ""), *map(len, separators or ())]
    if max(widths) > _WIDEST_SPACING:
        raise ValueError("it builds too large a value")
    value = json.loads(text)
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )
