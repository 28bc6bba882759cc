"""The engine's names and numbers, as read from the headers that its own code uses."""

import re
from dataclasses import dataclass
from importlib.resources import files

_ENGINE = files("edgekit.native") / "engine"
_TABLE, _FORMAT, _PIXELS = (
    (_ENGINE / name).read_text("utf-8")
    for name in ("graphs/operations.h", "graphs/format.h", "kernels/pixels.h")
)


def _enumerated(text: str, name: str, prefix: str = "") -> dict[str, int]:
    [body] = re.findall(rf"enum {name} {{([^}}]*)}}", text)
    return {word.removeprefix(prefix): n for n, word in enumerate(re.findall(r"\w+", body))}


@dataclass(frozen=True)
class Operation:
    number: int
    sizes: tuple[str, ...]
    operands: tuple[str, ...]


def _operations() -> dict[str, Operation]:
    [window] = re.findall(r"#define WINDOW_SIZES((?:.*\\\n)*.*)", _TABLE)
    text = _TABLE.replace("(WINDOW_SIZES", f"({window}")
    rows = re.findall(r"^OPERATION\((\w+), \w+,\s+\(([^)]*)\),\s+\(([^)]*)\)", text, re.MULTILINE)
    return {
        kind: Operation(number, *(tuple(re.findall(r"\w+", names)) for names in lists))
        for number, (kind, *lists) in enumerate(rows)
    }


OPERATIONS = _operations()
FORMULAS = _enumerated(_FORMAT, "formula_kind")
ARITHMETICS = _enumerated(_PIXELS, "arithmetic")
FUNCTIONS = _enumerated(_PIXELS, "function", "OF_")
SUMMARIES = _enumerated(_PIXELS, "row_summary", "ROW_")
