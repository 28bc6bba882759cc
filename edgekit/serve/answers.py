"""The work that each kind of request gives a model, and the bytes that answer it."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Event
from typing import Any

from edgekit.errors import InputError
from edgekit.serve.completions import Completion, TextCompletion, embeddings_object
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
        self, model: TextModel, request: Generation, send: Callable[[bytes], None], cancel: Event
    ) -> None:
        kind = Completion if isinstance(request, ChatRequest) else TextCompletion
        completion = kind(
            self.name, request.n, lambda token: model._prompter.vocabulary.bytes_of(token)
        )
        write: Callable[[bytes], None] = send if request.stream else lambda chunk: None
        replies = []
        for index, arguments in enumerate(request.choices()):

            def think(text: str, index: int = index) -> None:
                write(completion.piece(index, text, is_reasoning=True))

            stream = model.stream(**arguments, cancel=cancel, on_reasoning=think)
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
            send(json.dumps(completion.whole(replies)).encode())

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
        prompt = model._prompt(request.prompt_name, None)
        texts, vectors = model._token_ids(request.input, prompt, request.truncate), []
        for ids in texts:
            if cancel.is_set():
                return
            vectors += list(model._vectors([ids], prompt))
        self.facts = {"texts": len(texts), "prompt": (tokens := sum(map(len, texts)))}
        send(
            json.dumps(
                embeddings_object(vectors, tokens, self.name, request.encoding_format)
            ).encode()
        )

    def finish(
        self, part: ServerPart, message: wire.Message, send: Callable[[bytes], None], cancel: Event
    ) -> None:
        self.facts = {"bytes": len(message.body)}
        send(wire.write_reply(part.compute(message)))
