"""Replies in the objects of OpenAI's API."""

import base64
import json
import secrets
import time
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from edgekit.common.arrays import Array
from edgekit.errors import EdgekitError
from edgekit.llm.replies import Reply
from edgekit.llm.sampling import LogProbs

_Object = dict[str, Any]
#: Tokens, each with its log probabilities.
_Scored = Sequence[tuple[int, LogProbs]]

#: OpenAI's number for a token that cannot come.
_LOWEST_LOGPROB = -9999.0
_NOT_FINITE = "The model's output is not finite. Convert it again with more bits."


def error_object(message: str, kind: str, code: str | None = None) -> _Object:
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def as_json(value: _Object) -> bytes:
    """JSON has neither NaN nor infinity, so a value with one is the server's failure."""
    try:
        return json.dumps(value, allow_nan=False).encode()
    except ValueError as error:
        raise EdgekitError(_NOT_FINITE) from error


def event(value: _Object) -> bytes:
    return b"data: " + as_json(value) + b"\n\n"


def embeddings_object(vectors: Array, tokens: int, model: str, encoding: str) -> _Object:
    if not np.isfinite(vectors).all():  # In base64, JSON would not notice.
        raise EdgekitError(_NOT_FINITE)

    def encoded(vector: Array) -> Any:
        is_text = encoding == "base64"
        return (
            base64.b64encode(vector.astype("<f4").tobytes()).decode()
            if is_text
            else vector.tolist()
        )

    data = [
        {"object": "embedding", "index": n, "embedding": encoded(v)} for n, v in enumerate(vectors)
    ]
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {"object": "list", "data": data, "model": model, "usage": usage}


class Completion:
    """The answer to a request for chat completions, whole or as the chunks of a stream."""

    _PREFIX, _WHOLE, _CHUNK = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def __init__(
        self, model: str, choices_per_prompt: int, bytes_of: Callable[[int], bytes]
    ) -> None:
        self._head = {
            "id": f"{self._PREFIX}-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": model,
        }
        self._choices_per_prompt, self._bytes_of = choices_per_prompt, bytes_of
        #: The tokens that no chunk has carried yet, and the characters of those before them.
        self._unsent: list[tuple[int, LogProbs]] = []
        self._offset = 0

    def whole(self, replies: Sequence[Reply]) -> _Object:
        choices = []
        for index, reply in enumerate(replies):
            self._unsent, self._offset = list(zip(reply.token_ids, reply.logprobs, strict=False)), 0
            choices.append(self._last_choice(index, reply) | self._all_of(reply))
        return self._head | {
            "object": self._WHOLE,
            "choices": choices,
            "usage": self.usage(replies),
        }

    def note_token(self, token: int, logprobs: LogProbs | None) -> None:
        """The next chunk will carry these log probabilities."""
        if logprobs:
            self._unsent.append((token, logprobs))

    def opening(self, index: int) -> bytes:
        return self._delta(index, role="assistant", content="")

    def piece(self, index: int, text: str, *, is_reasoning: bool) -> bytes:
        return self._delta(index, **{"reasoning_content" if is_reasoning else "content": text})

    def closing(self, index: int, reply: Reply) -> bytes:
        """A call is sent once it is whole, so that no client acts on one that was cut short."""
        calls = [
            self._delta(index, tool_calls=[c | {"index": n}]) for n, c in enumerate(_calls(reply))
        ]
        choice: _Object = self._last_choice(index, reply) | {"delta": {}}
        return b"".join(calls) + self._chunk(choices=[choice], evicted_tokens=reply.evicted_tokens)

    def ending(self, replies: Sequence[Reply], with_usage: bool) -> bytes:
        usage = self._chunk(choices=[], usage=self.usage(replies)) if with_usage else b""
        return usage + b"data: [DONE]\n\n"

    def usage(self, replies: Sequence[Reply]) -> _Object:
        firsts = replies[:: self._choices_per_prompt]
        prompt = sum(len(r.prompt_token_ids) for r in firsts)
        new = sum(len(r.token_ids) for r in replies)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": new,
            "total_tokens": prompt + new,
            "prompt_tokens_details": {"cached_tokens": sum(r.cached_tokens for r in firsts)},
            "evicted_tokens": max(reply.evicted_tokens for reply in replies),
        }

    def _all_of(self, reply: Reply) -> _Object:
        message: _Object = {"role": "assistant", "content": reply.text}
        if reply.tool_calls:
            message |= {"content": reply.text or None, "tool_calls": _calls(reply)}
        return {
            "message": message | ({"reasoning_content": reply.reasoning} if reply.reasoning else {})
        }

    def _last_choice(self, index: int, reply: Reply) -> _Object:
        fault = {"fault": reply.fault} if reply.fault else {}
        return self._choice(index) | {"finish_reason": reply.finish_reason} | fault

    def _choice(self, index: int) -> _Object:
        tokens, self._unsent = self._unsent, []
        logprobs = self._logprobs(tokens) if tokens else None
        return {"index": index, "logprobs": logprobs, "finish_reason": None}

    def _logprobs(self, tokens: _Scored) -> _Object:
        def scored(token: int, logprob: float) -> _Object:
            return {
                "token": self._spelled(token),
                "logprob": _finite(logprob),
                "bytes": list(self._bytes_of(token)),
            }

        content = [
            scored(token, each.chosen)
            | {"top_logprobs": [scored(*top) for top in each.top.items()]}
            for token, each in tokens
        ]
        return {"content": content}

    def _spelled(self, token: int) -> str:
        return self._bytes_of(token).decode(errors="backslashreplace")

    def _delta(self, index: int, **delta: Any) -> bytes:
        return self._chunk(choices=[self._choice(index) | {"delta": delta}])

    def _chunk(self, **fields: Any) -> bytes:
        return event(self._head | {"object": self._CHUNK, **fields})


class TextCompletion(Completion):
    """The same for raw text."""

    _PREFIX, _WHOLE, _CHUNK = "cmpl", "text_completion", "text_completion"

    def opening(self, index: int) -> bytes:
        self._offset = 0
        return b""

    def piece(self, index: int, text: str, *, is_reasoning: bool) -> bytes:
        return self._chunk(choices=[self._choice(index) | {"text": text}])

    def closing(self, index: int, reply: Reply) -> bytes:
        return self._chunk(choices=[self._last_choice(index, reply) | {"text": ""}])

    def _all_of(self, reply: Reply) -> _Object:
        return {"text": reply.text}

    def _logprobs(self, tokens: _Scored) -> _Object:
        spelled = [self._spelled(token) for token, _ in tokens]
        *offsets, self._offset = accumulate(map(len, spelled), initial=self._offset)
        return {
            "tokens": spelled,
            "token_logprobs": [_finite(each.chosen) for _, each in tokens],
            "top_logprobs": [
                {self._spelled(t): _finite(p) for t, p in each.top.items()} for _, each in tokens
            ],
            "text_offset": offsets,
        }


def _finite(logprob: float) -> float:
    return max(logprob, _LOWEST_LOGPROB)


def _calls(reply: Reply) -> list[_Object]:
    return [
        {
            "id": call.id,
            "type": "function",
            "function": {
                "name": call.name,
                "arguments": json.dumps(call.arguments, ensure_ascii=False, allow_nan=False),
            },
        }
        for call in reply.tool_calls
    ]
