"""Getting a library's answer at the least cost to a conversion."""

import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from edgekit.errors import EdgekitError, warn
from edgekit_converters.toolchains import contained
from edgekit_zoo.checkpoints.source_libraries import loading

_Answer = TypeVar("_Answer")


def ask(
    library: str, question: Callable[[], _Answer], *, needs_torch: bool
) -> Callable[[], _Answer | None]:
    """Puts a question, and returns a function that waits for its answer.

    A library takes seconds and much memory to import. So unless this process has it already, a
    worker answers while the conversion goes on. If the library fails, the answer is ``None``.
    """
    if library.replace("-", "_") in sys.modules:
        steps = _answering(library, question)
    else:
        worker = library if needs_torch else f"{library} without PyTorch"
        steps = contained.stream(worker, _answering_apart, library, question, needs_torch)
    next(steps)

    def answer() -> _Answer | None:
        try:
            [found] = steps
        except EdgekitError as error:
            warn(f"{str(error).rstrip('.')}. So the bundle was not compared with that library.")
            return None
        return found  # type: ignore[no-any-return]

    return answer


def _answering(library: str, question: Callable[[], Any]) -> Iterator[Any]:
    yield None  # A worker goes on from here by itself. In this process, the rest waits.
    with loading(library, "this source"):
        answer = question()
    yield answer


def _answering_apart(library: str, question: Callable[[], Any], needs_torch: bool) -> Iterator[Any]:
    os.environ["HF_HUB_OFFLINE"] = "1"
    if not needs_torch:  # transformers would import it, at four times its own cost.
        sys.modules["torch"] = None  # type: ignore[assignment]
    return _answering(library, question)
