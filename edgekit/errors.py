"""The errors that users see. Each message gives the cause and the way out."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edgekit.bundle.manifest import Verification


class EdgekitError(Exception):
    """The work failed."""

    exit_code = 1


class InputError(EdgekitError, ValueError):
    """An argument or a file that the user gave cannot be used."""

    exit_code = 2


class BundleError(InputError):
    """A bundle is missing, damaged, or needs something that this installation lacks."""


class ContextOverflowError(InputError):
    """More tokens were asked for than the context holds."""

    def __init__(self, tokens: int, context: int, counted_in_part: bool = False) -> None:
        super().__init__(tokens, context, counted_in_part)
        self.tokens = tokens
        self.context = context

    def __str__(self) -> str:
        amount = f"at least {self.tokens}" if self.args[2] else self.tokens
        return (
            f"The input has {amount} tokens, which leaves no room in a context of "
            f"{self.context}. Shorten it, or load the bundle with a larger context (--context) "
            "or one that evicts (--kv-budget)."
        )


class VerificationError(EdgekitError):
    """A converted model is further from its float source than the bar allows."""

    exit_code = 3

    def __init__(self, message: str, verification: "Verification", bundle: Path | None) -> None:
        super().__init__(message, verification, bundle)
        self.verification = verification
        self.bundle = bundle

    def __str__(self) -> str:
        return str(self.args[0])


class Cancelled(Exception):
    """Raised inside the runtime when a cancel event is set. Users see a finish reason."""
