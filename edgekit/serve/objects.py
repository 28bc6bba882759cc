"""Errors, events and embeddings in the wire form of OpenAI's API."""

import base64
import json
from typing import Any

import numpy as np

from edgekit.common.arrays import Array
from edgekit.errors import EdgekitError

_Object = dict[str, Any]

LAST_EVENT = b"data: [DONE]\n\n"


def error_object(message: str, kind: str, code: str | None = None) -> _Object:
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def as_json(value: _Object) -> bytes:
    return json.dumps(value, allow_nan=False).encode()


def event(value: _Object) -> bytes:
    return b"data: " + as_json(value) + b"\n\n"


def embeddings_object(vectors: Array, tokens: int, model: str, encoding: str) -> _Object:
    if not np.isfinite(vectors).all():
        raise EdgekitError("The model's output is not finite. Convert it again with more bits.")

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
