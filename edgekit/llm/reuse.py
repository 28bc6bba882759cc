"""What a prompt may reuse of the sequences that were computed before it.

Reuse shows, in the count of cached tokens and in the time. A caller who is allowed to reuse token
by token can therefore read an earlier prompt, by guessing one token after another.
"""

import hashlib
import json
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from edgekit.llm.decoders.prefix_cache import shared_length

Reuse: TypeAlias = Literal["tokens", "messages", "none"]


@dataclass(eq=False)
class Origin:
    """Where a sequence came from. Only sequences of equal ``salt`` and ``reuse`` share anything."""

    salt: str = ""
    reuse: Reuse = "tokens"
    #: With ``messages``, a digest of each message. The reply's comes last.
    messages: list[int] = field(default_factory=list)

    def add_reply(self, message: Mapping[str, Any]) -> None:
        if self.reuse == "messages":
            self.messages.append(digest_of(message))

    def equal_messages(self, other: "Origin") -> int:
        return shared_length(self.messages, other.messages)

    def may_share_with(self, other: "Origin") -> bool:
        return (self.salt, self.reuse) == (other.salt, other.reuse) and self.reuse != "none"


#: The origin of every sequence whose caller sets nothing apart.
COMMON = Origin()


@dataclass(frozen=True)
class EarlierSequence:
    keys: list[int]
    origin: Origin
    #: Says how many of its first tokens need no computing again, if it goes on after so many.
    resumes_at: Callable[[int], int]


def reusable_lengths(
    keys: list[int],
    origin: Origin,
    earlier: Sequence[EarlierSequence],
    tokens_of_messages: Callable[[int], int],
) -> list[int]:
    """Returns for each earlier sequence how many tokens of a prompt it would save computing."""
    allowed = [origin.may_share_with(each.origin) for each in earlier]
    most = len(keys) - 1  # The last token is always computed, for its logits.
    if origin.reuse == "messages":
        pairs = zip(earlier, allowed, strict=True)
        counts = [origin.equal_messages(each.origin) if may else 0 for each, may in pairs]
        best = max(counts)
        allowed = [0 < count == best for count in counts]
        most = min(most, tokens_of_messages(best)) if 0 < best < len(origin.messages) else most
    return [
        each.resumes_at(min(shared_length(keys, each.keys), most)) if may else 0
        for each, may in zip(earlier, allowed, strict=True)
    ]


def digest_of(value: Any) -> int:
    """Returns a number that only equal values of JSON's kinds share. Pictures may be bytes."""

    def spelled(other: Any) -> Any:
        if isinstance(other, bytes):
            return {"sha256": hashlib.sha256(other).hexdigest()}
        return {"unknown": secrets.token_hex()}  # Such as a Pillow image. It equals nothing.

    text = json.dumps(value, sort_keys=True, default=spelled)
    return int(hashlib.sha256(text.encode()).hexdigest(), 16)
