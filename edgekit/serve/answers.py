"""The work that each kind of request gives a model, and the bytes that answer it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from threading import Event
from typing import Any

from edgekit.errors import Cancelled, InputError
from edgekit.serve.objects import LAST_EVENT, as_json, embeddings_object, event
from edgekit.serve.requests import ChatRequest, EmbeddingRequest, Generation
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
    ) -> None:
        body = request.body | {"model": self.name, "stream": request.stream}
        body |= {} if reuses else {"cache_prompt": False}
        complete = (
            partial(model.chat, images=request.pictures)
            if isinstance(request, ChatRequest)
            else model.complete
        )
        whole = complete(
            body, on_chunk=lambda chunk: send(event(chunk)), cancel=cancel, client=client
        )
        usage = whole["usage"]
        self.facts = {
            "prompt": usage["prompt_tokens"],
            "cached": usage["prompt_tokens_details"]["cached_tokens"],
            "new": usage["completion_tokens"],
            "finish": whole["choices"][-1]["finish_reason"],
        }
        send(LAST_EVENT if request.stream else as_json(whole))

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
