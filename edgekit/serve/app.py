"""The routes, and who may use them."""

import asyncio
import hmac
import json
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from edgekit.common.host import is_loopback
from edgekit.errors import BundleError, ContextOverflowError, InputError, with_flags
from edgekit.llm.options import LoadOptions
from edgekit.serve.answers import Answer
from edgekit.serve.objects import as_json, error_object, event
from edgekit.serve.requests import (
    Addressed,
    ChatRequest,
    EmbeddingRequest,
    Generation,
    parse_request,
)
from edgekit.serve.turns import SharedTurns, Turns, Work
from edgekit.serve.uploads import Uploads, busy
from edgekit.split import wire
from edgekit.split.graph import ServerPart
from edgekit.tasks.embedding import Embedder
from edgekit.tasks.text import TextModel

MAX_UPLOAD_S = 60

Models = Mapping[str, TextModel | Embedder | ServerPart]

_STREAM_HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]
_STREAM_START = {"type": "http.response.start", "status": 200}
_KINDS: dict[str, type[Addressed]] = {
    "/v1/chat/completions": ChatRequest,
    "/v1/completions": Generation,
    "/v1/embeddings": EmbeddingRequest,
}
_LOGGED_PATHS = {*_KINDS, wire.PATH, "/v1/models", "/health"}
#: An error names these options as the server's flags, and any other as a key of the request.
_FLAGS = {f"--{name.replace('_', '-')}" for name in vars(LoadOptions())}


class _UnknownModel(InputError):
    pass


def _json(value: dict[str, Any], status: int = 200, headers: Any = None) -> Response:
    return Response(as_json(value), status, headers, "application/json")


def _content_type(request: Request) -> str:
    """Returns the type of a request's body, which is also that of its answer."""
    return wire.CONTENT_TYPE if request.scope["path"] == wire.PATH else "application/json"


def _client(request: Request) -> str:
    """Returns the peer's address, and those that a proxy says it forwards for.

    Anybody can write such a header, so it only ever sets a client further apart.
    """
    forwarded = map(request.headers.getlist, ("x-forwarded-for", "x-real-ip", "forwarded"))
    return json.dumps([request.client.host if request.client else "", *map(",".join, forwarded)])


def _explained(error: Exception) -> tuple[dict[str, Any], int]:
    if isinstance(error, HTTPException):
        kind = "rate_limit_error" if error.status_code == 429 else "invalid_request_error"
        return error_object(error.detail, kind), error.status_code
    if isinstance(error, _UnknownModel):
        return error_object(str(error), "invalid_request_error", "model_not_found"), 404
    if isinstance(error, InputError) and not isinstance(error, BundleError):
        code = "context_length_exceeded" if isinstance(error, ContextOverflowError) else None
        return error_object(with_flags(str(error), _FLAGS), "invalid_request_error", code), 400
    return error_object(str(error) or type(error).__name__, "server_error"), 500


def _refusal(request: Request, error: Exception) -> Response:
    return _json(*_explained(error), getattr(error, "headers", None))


class _Server:
    def __init__(self, models: Models, key: str | None, queue: int, reuses: bool) -> None:
        self._models, self._key, self._queue, self._reuses = models, key, queue, reuses
        self._turns = {
            name: SharedTurns(model._new_batch()) if isinstance(model, TextModel) else Turns()
            for name, model in models.items()
        }
        self._uploads = Uploads()
        #: Parses one body at a time, while the event loop answers others.
        self._parser = ThreadPoolExecutor(1, "edgekit-parse")

    def _check_caller(self, request: Request) -> None:
        if self._key:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            right = hmac.compare_digest(given.strip().encode("latin-1"), self._key.encode())
            if scheme.lower() != "bearer" or not right:
                raise HTTPException(401, "Send this server's key, as Authorization: Bearer KEY.")
        elif not is_loopback(request.url.hostname or ""):
            # A web page could have pointed its own name at this machine.
            raise HTTPException(403, "Without a key, this server answers only as localhost.")

    def _unknown(self, asked: str | None) -> _UnknownModel:
        return _UnknownModel(
            f"This server has no model {str(asked)[:200]!r}. It has {', '.join(self._models)}."
        )

    async def models(self, request: Request) -> Response:
        self._check_caller(request)
        entries = {
            n: {"id": n, "object": "model", "created": 0, "owned_by": "edgekit"}
            for n in self._models
        }
        if (asked := request.path_params.get("name")) and asked not in entries:
            raise self._unknown(asked)
        return _json(entries[asked] if asked else {"object": "list", "data": [*entries.values()]})

    async def health(self, request: Request) -> Response:
        return _json({"status": "ok", "requests": sum(t.count for t in self._turns.values())})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answers a request that gives a model work."""
        self._check_caller(request := Request(scope, receive))
        try:
            asked = await self._read(request)
            scope["answer"], work = self._work_for(asked, _client(request))
            is_stream = isinstance(asked, Generation) and asked.stream
            answer = asyncio.create_task(self._answer(work, is_stream, request, send))
            left = asyncio.ensure_future(receive())  # After the body, only a disconnect comes.
            try:
                await asyncio.wait([answer, left], return_when=asyncio.FIRST_COMPLETED)
            finally:
                answer.cancel()
                left.cancel()
            with suppress(asyncio.CancelledError):
                await answer
        except asyncio.TimeoutError:
            raise HTTPException(408, f"The request did not arrive in {MAX_UPLOAD_S} s.") from None
        except ClientDisconnect:
            pass

    async def _read(self, request: Request) -> Addressed | wire.Message:
        reading = self._uploads.read(request, _content_type(request))
        body = await asyncio.wait_for(reading, MAX_UPLOAD_S)
        if (kind := _KINDS.get(request.scope["path"])) is None:
            return wire.Message.of(request.headers, body)
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._parser, parse_request, body, kind)

    def _work_for_tensor(self, message: wire.Message) -> tuple[Answer, Work]:
        for name, model in self._models.items():
            if isinstance(model, ServerPart) and model.split.identity == message.identity:
                return (answer := Answer(name)), partial(answer.finish, model, message)
        raise _UnknownModel("This server lacks the other part of that bundle. Both need one split.")

    def _work_for(self, asked: Addressed | wire.Message, client: str) -> tuple[Answer, Work]:
        """Where only one model could answer, a request may give it any name."""
        if isinstance(asked, wire.Message):
            return self._work_for_tensor(asked)
        kind = Embedder if isinstance(asked, EmbeddingRequest) else TextModel
        able = [name for name, model in self._models.items() if isinstance(model, kind)]
        if not able or asked.model in self._models.keys() - able:
            wanted = "an embedding model" if kind is Embedder else "a language model"
            raise InputError(
                f"This request needs {wanted}. This server has {', '.join(able) or 'none'}."
            )
        if asked.model not in able and len(able) > 1:
            raise self._unknown(asked.model)
        answer = Answer(asked.model if asked.model in able else able[0])
        if isinstance(model := self._models[answer.name], Embedder):
            assert isinstance(asked, EmbeddingRequest)
            return answer, partial(answer.embed, model, asked)
        assert isinstance(asked, Generation) and isinstance(model, TextModel)
        return answer, partial(answer.generate, model, asked, client, self._reuses)

    async def _answer(self, work: Work, is_stream: bool, request: Request, send: Send) -> None:
        has_begun = False

        async def write(body: bytes, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": body, "more_body": more})

        try:
            turns = self._turns[request.scope["answer"].name]
            if turns.count >= turns.places + self._queue:
                raise busy(f"its queue of {self._queue} is full")
            async with aclosing(turns.take(work)) as chunks:
                async for chunk in chunks:
                    if not is_stream:
                        whole = Response(chunk, media_type=_content_type(request))
                        return await whole(request.scope, request.receive, send)
                    if not has_begun:
                        await send(_STREAM_START | {"headers": list(_STREAM_HEADERS)})
                        has_begun = True
                    await write(chunk)
            await write(b"", False)
        except Exception as error:
            if has_begun:
                await write(event(_explained(error)[0]), False)
            else:
                await _refusal(request, error)(request.scope, request.receive, send)


@dataclass(frozen=True)
class _Logged:
    """Gives one line for each request, with nothing in it that the client wrote."""

    app: ASGIApp
    log: Callable[[str], None]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        status, start_s = "left", time.monotonic()

        async def watched(message: Message) -> None:
            nonlocal status
            status = str(message.get("status", status))
            await send(message)

        try:
            await self.app(scope, receive, watched)
        finally:
            path = scope["path"] if scope.get("path") in _LOGGED_PATHS else "other"
            words = [time.strftime("%F %T"), path, status, f"{time.monotonic() - start_s:.2f}s"]
            if answer := scope.get("answer"):
                words += [f"model={answer.name}", *(f"{k}={v}" for k, v in answer.facts.items())]
            self.log(" ".join(words))


def application(
    models: Models,
    key: str | None,
    queue: int,
    origins: Sequence[str] = (),
    log: Callable[[str], None] = lambda line: None,
    reuses: bool = True,
) -> Starlette:
    """``origins`` are the web pages that may call. Without ``reuses``, no prompt is kept."""
    server = _Server(models, key, queue, reuses)
    routes = [
        *(Route(path, server, methods=["POST"]) for path in (*_KINDS, wire.PATH)),
        Route("/v1/models", server.models),
        Route("/v1/models/{name:path}", server.models),
        Route("/health", server.health),
    ]
    layers = [Middleware(_Logged, log)]
    if origins:
        layers.append(
            Middleware(CORSMiddleware, origins, allow_methods=["GET", "POST"], allow_headers=["*"])
        )
    handlers: dict[Any, Any] = dict.fromkeys((HTTPException, InputError), _refusal)
    return Starlette(routes=routes, middleware=layers, exception_handlers=handlers)
