"""The work that each kind of request gives a model, and the bytes that answer it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Event
from typing import Any

from edgekit.errors import Cancelled, InputError
from edgekit.serve.completions import Completion, TextCompletion, as_json, embeddings_object
from edgekit.serve.requests import ChatRequest, EmbeddingRequest, Generation
from edgekit.split import wire
from edgekit.split.graph import ServerPart
from edgekit.tasks.embedding import Embedder
from edgekit.tasks.text import TextModel


@dataclass
class Answer:
    """Its methods run in the model's turn. They send nothing until the request is found good."""

    name: str
    #: What the log says of it: counts, and never text.
    facts: dict[str, Any] = field(default_factory=dict)

    def generate(
        self,
        model: TextModel,
        request: Generation,
        caching: dict[str, Any],
        send: Callable[[bytes], None],
        cancel: Event,
    ) -> None:
        kind = Completion if isinstance(request, ChatRequest) else TextCompletion
        completion = kind(self.name, request.n, model.token_bytes)
        write: Callable[[bytes], None] = send if request.stream else lambda chunk: None
        on_token = completion.note_token if request.stream else None
        replies = []
        for index, arguments in enumerate(request.choices(model.template_variables)):

            def think(text: str, index: int = index) -> None:
                write(completion.piece(index, text, is_reasoning=True))

            stream = model.stream(
                **arguments, **caching, cancel=cancel, on_reasoning=think, on_token=on_token
            )
            write(completion.opening(index))
            for text in stream:
                write(completion.piece(index, text, is_reasoning=False))
            assert stream.reply is not None
            replies.append(stream.reply)
            write(completion.closing(index, stream.reply))
            usage = completion.usage(replies)
            self.facts = {
                "prompt": usage["prompt_tokens"],
                "cached": usage["prompt_tokens_details"]["cached_tokens"],
            }
            self.facts |= {"new": usage["completion_tokens"], "finish": stream.reply.finish_reason}
            if cancel.is_set():
                return
        if request.stream:
            send(completion.ending(replies, bool(request.stream_options.include_usage)))
        else:
            send(as_json(completion.whole(replies)))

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
