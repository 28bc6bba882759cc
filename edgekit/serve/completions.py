"""A reply in the objects of OpenAI's API."""

import json
import secrets
import time
from typing import Any

from edgekit.llm.replies import Reply


def error_object(message: str, kind: str, code: str | None = None) -> dict[str, Any]:
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def event(value: dict[str, Any]) -> bytes:
    return f"data: {json.dumps(value)}\n\n".encode()


def _usage(reply: Reply) -> dict[str, int]:
    prompt, new = len(reply.prompt_token_ids), len(reply.token_ids)
    counts = {"prompt_tokens": prompt, "completion_tokens": new, "total_tokens": prompt + new}
    return counts | {"evicted_tokens": reply.evicted_tokens}


class Completion:
    def __init__(self, model: str) -> None:
        self._id = f"chatcmpl-{secrets.token_hex(12)}"
        self._head = {"id": self._id, "created": int(time.time()), "model": model}

    def whole(self, reply: Reply) -> dict[str, Any]:
        message = {"role": "assistant", "content": reply.text}
        message |= {"reasoning_content": reply.reasoning} if reply.reasoning else {}
        choice = {"index": 0, "message": message, "finish_reason": reply.finish_reason}
        fields = {"object": "chat.completion", "choices": [choice], "usage": _usage(reply)}
        return self._head | fields

    def delta(self, **delta: str) -> bytes:
        return self._chunk(choices=[{"index": 0, "delta": delta, "finish_reason": None}])

    def ending(self, reply: Reply, with_usage: bool) -> bytes:
        choice = {"index": 0, "delta": {}, "finish_reason": reply.finish_reason}
        last = self._chunk(choices=[choice], evicted_tokens=reply.evicted_tokens)
        usage = self._chunk(choices=[], usage=_usage(reply)) if with_usage else b""
        return last + usage + b"data: [DONE]\n\n"

    def _chunk(self, **fields: Any) -> bytes:
        return event(self._head | {"object": "chat.completion.chunk", **fields})
