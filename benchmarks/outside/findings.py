"""The outcome of comparing one outside file with its own library."""

from dataclasses import dataclass
from typing import Literal

Verdict = Literal["equal", "refused", "unchecked", "wrong"]


@dataclass(frozen=True)
class Finding:
    """Says what edgekit did with one file.

    ``refused`` is an error that names its cause. ``unchecked`` means that the file's own library
    gave nothing to compare with. ``wrong`` is a different result, or a crash.
    """

    verdict: Verdict
    #: What was compared, or the cause.
    detail: str
