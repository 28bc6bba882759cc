"""The routes, and who may use them."""

import asyncio
import hmac
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from edgekit.common.host import is_loopback
from edgekit.errors import ContextOverflowError, InputError, with_flags
from edgekit.llm.replies import Reply
from edgekit.serve.chat_request import ChatRequest, parse_request
from edgekit.serve.completions import Completion, error_object, event
from edgekit.serve.turns import Thought, Turns
from edgekit.tasks.text import TextModel

MAX_BODY_BYTES = 32 << 20
MAX_UPLOAD_S = 60

_SMALL_BODY_BYTES, _MOST_HELD_BYTES = 1 << 20, 4 * MAX_BODY_BYTES
_STREAM_HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]


def _json(value: dict[str, Any], status: int = 200, headers: Any = None) -> Response:
    return Response(json.dumps(value), status, headers, "application/json")


def _explained(error: Exception) -> tuple[dict[str, Any], int]:
    if isinstance(error, HTTPException):
        kind = "rate_limit_error" if error.status_code == 429 else "invalid_request_error"
        return error_object(error.detail, kind), error.status_code
    if isinstance(error, InputError):
        code = "context_length_exceeded" if isinstance(error, ContextOverflowError) else None
        return error_object(with_flags(str(error)), "invalid_request_error", code), 400
    return error_object(str(error) or type(error).__name__, "server_error"), 500


def _refusal(request: Request, error: Exception) -> Response:
    return _json(*_explained(error), getattr(error, "headers", None))


class _Uploads:
    """Bodies on their way in. They hold no place in the queue, so only their memory is limited."""

    def __init__(self) -> None:
        self._held_bytes = 0

    async def read(self, request: Request) -> bytes:
        # A web page can send another site a form, but not this type without leave.
        if request.headers.get("content-type", "").partition(";")[0].lower() != "application/json":
            raise HTTPException(415, "Send JSON, with the header Content-Type: application/json.")
        body = bytearray()
        try:
            async for piece in request.stream():
                body += piece
                self._held_bytes += len(piece)
                if len(body) > MAX_BODY_BYTES:
                    raise HTTPException(413, f"A request may have {MAX_BODY_BYTES >> 20} MiB.")
                if len(body) > _SMALL_BODY_BYTES and self._held_bytes > _MOST_HELD_BYTES:
                    raise _busy("too many large requests are on their way in")
            return bytes(body)
        finally:
            self._held_bytes -= len(body)


def _busy(cause: str) -> HTTPException:
    return HTTPException(429, f"The server is busy, and {cause}. Try again.", {"Retry-After": "1"})


class _Server:
    def __init__(self, model: TextModel, name: str, key: str | None, queue: int) -> None:
        self._turns, self._name, self._key, self._queue = Turns(model), name, key, queue
        self._sees = model._prompter.pictured is not None
        self._uploads = _Uploads()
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

    async def models(self, request: Request) -> Response:
        self._check_caller(request)
        if (asked := request.path_params.get("name")) and asked != self._name:
            message = f"This server has no model {asked[:200]!r}. It has {self._name!r}."
            return _json(error_object(message, "invalid_request_error", "model_not_found"), 404)
        entry = {"id": self._name, "object": "model", "created": 0, "owned_by": "edgekit"}
        return _json(entry if asked else {"object": "list", "data": [entry]})

    async def health(self, request: Request) -> Response:
        return _json({"status": "ok", "requests": self._turns.count})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Chat completions."""
        self._check_caller(request := Request(scope, receive))
        try:
            body = await asyncio.wait_for(self._uploads.read(request), MAX_UPLOAD_S)
            loop = asyncio.get_running_loop()
            chat = await loop.run_in_executor(self._parser, parse_request, body)
            del body
            if chat.pictures and not self._sees:
                raise InputError("This model takes no pictures.")
            answer = asyncio.create_task(self._answer(chat, request, send))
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

    async def _answer(self, chat: ChatRequest, request: Request, send: Send) -> None:
        completion, streaming = Completion(self._name), False

        async def write(body: bytes, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": body, "more_body": more})

        async def finish(reply: Reply) -> None:
            if chat.stream:
                await write(completion.ending(reply, chat.stream_options.include_usage), False)
            else:
                await _json(completion.whole(reply))(request.scope, request.receive, send)

        try:
            if self._turns.count > self._queue:
                raise _busy(f"its queue of {self._queue} is full")
            async with aclosing(self._turns.take(chat.arguments())) as items:
                async for item in items:
                    if not isinstance(item, str):
                        await finish(item)
                    elif not chat.stream:
                        continue
                    elif streaming:
                        key = "reasoning_content" if isinstance(item, Thought) else "content"
                        await write(completion.delta(**{key: item}))
                    else:
                        start = {"status": 200, "headers": _STREAM_HEADERS}
                        await send({"type": "http.response.start", **start})
                        streaming = True
                        await write(completion.delta(role="assistant", content=""))
        except Exception as error:
            if streaming:
                await write(event(_explained(error)[0]), False)
            else:
                await _refusal(request, error)(request.scope, request.receive, send)


def application(model: TextModel, name: str, key: str | None, queue: int) -> Starlette:
    server = _Server(model, name, key, queue)
    routes = [
        Route("/v1/chat/completions", server, methods=["POST"]),
        Route("/v1/models", server.models),
        Route("/v1/models/{name:path}", server.models),
        Route("/health", server.health),
    ]
    handlers: dict[Any, Any] = dict.fromkeys((HTTPException, InputError), _refusal)
    return Starlette(routes=routes, exception_handlers=handlers)
