"""What ``generate`` and ``stream`` give."""

import json
import secrets
import string
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from threading import Lock
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

if TYPE_CHECKING:
    from edgekit.binding.model import Job

FinishReason: TypeAlias = Literal["stop", "tool_calls", "length", "cancelled"]


@dataclass(frozen=True)
class LogProbs:
    """What the model itself gave at one position, before any penalty, grammar or temperature."""

    chosen: float
    #: By token id, the likeliest first.
    top: dict[int, float]


def _new_id() -> str:
    """Mistral's templates take only nine letters or digits."""
    return "".join(secrets.choice(string.ascii_letters) for _ in range(9))


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict[str, Any]
    id: str = field(default_factory=_new_id, compare=False)

    def for_templates(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": self.arguments}
        return {"id": self.id, "type": "function", "function": function}


@dataclass(frozen=True)
class Reply:
    #: The answer, without the reasoning before it.
    text: str
    #: What the model produced, without the stop id.
    token_ids: list[int]
    prompt_token_ids: list[int]
    finish_reason: FinishReason
    #: Tokens of the prompt and the reply that ``kv_budget`` had evicted when the reply ended.
    evicted_tokens: int = 0
    #: Whether speculation may have broken a near tie differently than plain decoding would.
    near_ties_may_differ: bool = False
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    #: Tokens at the prompt's start that were not computed, thanks to an earlier call or a state.
    cached_tokens: int = field(default=0, compare=False)
    #: With ``logprobs=``, those of each token in ``token_ids``.
    logprobs: list[LogProbs] = field(default_factory=list)
    #: Why a reply that the model ended fails its schema, pattern or grammar. It says ``length``.
    fault: str = ""

    @property
    def message(self) -> dict[str, Any]:
        """The reply as a message, to go on with the conversation."""
        calls = (
            {"tool_calls": [c.for_templates() for c in self.tool_calls]} if self.tool_calls else {}
        )
        reasoning = {"reasoning_content": self.reasoning} if self.reasoning else {}
        return {"role": "assistant", "content": self.text, **reasoning, **calls}


OnReasoning: TypeAlias = Callable[[str], object]
OnToken: TypeAlias = Callable[[int, LogProbs | None], object]


class Stream(Iterator[str]):
    """Pieces of a reply. ``reply`` is set once they have run out."""

    def __init__(
        self, job: "Job", on_reasoning: OnReasoning | None, on_token: OnToken | None
    ) -> None:
        self._job, self._turn = job, Lock()
        self._on_reasoning, self._on_token = on_reasoning, on_token
        self._closed = False
        self.reply: Reply | None = None

    def __next__(self) -> str:
        with self._turn:
            for chunk in map(json.loads, self._job):
                if self._on_token and "token" in chunk:
                    scores = chunk.get("logprobs")
                    self._on_token(chunk["token"], scores and _logprobs_of(scores))
                if self._on_reasoning and "reasoning" in chunk:
                    self._on_reasoning(chunk["reasoning"])
                if "text" in chunk and not self._closed:
                    return str(chunk["text"])
            if self.reply is None and self._job.result:
                self.reply = reply_of(json.loads(self._job.result))
            raise StopIteration

    def close(self) -> None:
        """Cancels the reply. Any thread may call this, and it does not wait."""
        self._closed = True
        self._job.stop()


def _logprobs_of(scores: Mapping[str, Any]) -> LogProbs:
    def number(logprob: float | None) -> float:
        return float("-inf") if logprob is None else float(logprob)

    return LogProbs(number(scores["chosen"]), {token: number(p) for token, p in scores["top"]})


def reply_of(result: Mapping[str, Any]) -> Reply:
    """Reads the result of the job ``generate``."""
    fields = {key: value for key, value in result.items() if key != "message"}
    fields["tool_calls"] = [ToolCall(**call) for call in result["tool_calls"]]
    fields["logprobs"] = list(map(_logprobs_of, result["logprobs"]))
    return Reply(**fields)
