"""The work that each kind of request gives a model, and the bytes that answer it."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Event
from typing import Any

from edgekit.errors import Cancelled, InputError
from edgekit.serve.objects import LAST_EVENT, as_json, embeddings_object, event
from edgekit.serve.requests import ChatRequest, EmbeddingRequest, Generation
from edgekit.serve.turns import Started
from edgekit.split import wire
from edgekit.split.graph import ServerPart
from edgekit.tasks.embedding import Embedder
from edgekit.tasks.text import TextModel


@dataclass
class Answer:
    """Answers one request, in the model's turn. Nothing is sent until the request is found good."""

    name: str
    #: What the log says of it: counts, and never text.
    facts: dict[str, Any] = field(default_factory=dict)

    def generate(
        self,
        model: TextModel,
        request: Generation,
        client: str,
        reuses: bool,
        send: Callable[[bytes], None],
        cancel: Event,
    ) -> Started:
        def end(result: bytes) -> None:
            whole = json.loads(result)
            usage = whole["usage"]
            self.facts = {
                "prompt": usage["prompt_tokens"],
                "cached": usage["prompt_tokens_details"]["cached_tokens"],
                "new": usage["completion_tokens"],
                "finish": whole["choices"][-1]["finish_reason"],
            }
            send(LAST_EVENT if request.stream else as_json(whole))

        body = request.body | {"model": self.name, "stream": request.stream}
        body |= {} if reuses else {"cache_prompt": False}
        kind, pictures = (
            ("chat", request.pictures) if isinstance(request, ChatRequest) else ("completion", [])
        )
        job = model._start_completion(kind, body, pictures, cancel, client)
        return job, lambda chunk: send(event(json.loads(chunk))), end

    def embed(
        self,
        model: Embedder,
        request: EmbeddingRequest,
        send: Callable[[bytes], None],
        cancel: Event,
    ) -> None:
        if request.dimensions not in (None, model.size):
            raise InputError(
                f"This model's vectors have {model.size} dimensions, and no other number."
            )
        self.facts = {"texts": len(request.input), "prompt": 0}

        def count(tokens: int) -> None:
            if cancel.is_set():
                raise Cancelled
            self.facts["prompt"] += tokens

        with suppress(Cancelled):
            options = request.model_dump(include={"prompt_name", "truncate"})
            vectors = model.embed(request.input, **options, on_window=count)
            tokens, encoding = self.facts["prompt"], request.encoding_format
            send(as_json(embeddings_object(vectors, tokens, self.name, encoding)))

    def finish(
        self, part: ServerPart, message: wire.Message, send: Callable[[bytes], None], cancel: Event
    ) -> None:
        self.facts = {"bytes": len(message.body)}
        send(wire.write_reply(part.compute(message)))
