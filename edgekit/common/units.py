"""Amounts that users write with a unit."""

import re
import unicodedata

from edgekit.errors import InputError

BYTES = {"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
MILLISECONDS = {"us": 1e-3, "ms": 1, "s": 1e3, "min": 6e4}
JOULES = {"mJ": 1e-3, "J": 1, "kJ": 1e3, "mWh": 3.6}

_AMOUNT = re.compile(r"(\d{1,15}(?:\.\d*)?|\.\d+) *([a-z]+)", re.ASCII)


def plain_unit(text: str) -> str:
    """Returns the text in lower case, with ``u`` for both characters that stand for micro."""
    return unicodedata.normalize("NFKC", text).lower().replace("\N{GREEK SMALL LETTER MU}", "u")


def parse_amount(text: str, units: dict[str, float], name: str) -> float:
    """Reads a number with a unit, and returns it in the unit whose factor is 1.

    Letter case does not count.
    """
    found = _AMOUNT.fullmatch(" ".join(plain_unit(text).split()))
    factors = {unit.lower(): factor for unit, factor in units.items()}
    if not found or found[2] not in factors or not float(found[1]):
        raise InputError(
            f"{name} needs a number above 0 and a unit ({', '.join(units)}), not {text!r}."
        )
    return float(found[1]) * factors[found[2]]


def counted(count: int, noun: str) -> str:
    """Returns such a text as "1 file" or "3 files"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
