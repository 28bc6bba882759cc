"""Requests take turns on one thread, in the order in which they came."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from threading import Event
from typing import Any

from edgekit.llm.replies import Reply
from edgekit.tasks.text import TextModel


class Thought(str):
    """A piece of reasoning, as opposed to one of the answer."""


class Turns:
    def __init__(self, model: TextModel) -> None:
        self._model = model
        self._thread = ThreadPoolExecutor(1, "edgekit-serve")
        self._unfinished: set[Future[None]] = set()

    @property
    def count(self) -> int:
        """How many requests wait or have their turn. One that is only being read out is done."""
        return len(self._unfinished)

    async def take(self, arguments: dict[str, Any]) -> AsyncGenerator[str | Reply, None]:
        """An empty piece once the request is found good, then the pieces, then the reply.

        The model never waits for a slow reader. Closing this cancels the work.
        """
        loop, cancel = asyncio.get_running_loop(), Event()
        items: asyncio.Queue[str | Reply | Exception] = asyncio.Queue()

        def send(item: str | Reply | Exception) -> None:
            with suppress(RuntimeError):  # The server has stopped.
                loop.call_soon_threadsafe(items.put_nowait, item)

        work = self._thread.submit(self._generate, {**arguments, "cancel": cancel}, send)
        self._unfinished.add(work)
        work.add_done_callback(self._unfinished.discard)
        try:
            while isinstance(item := await items.get(), str):
                yield item
            if isinstance(item, Exception):
                raise item
            yield item
        finally:
            cancel.set()
            work.cancel()
            self._unfinished.discard(work)

    def _generate(
        self, arguments: dict[str, Any], send: Callable[[str | Reply | Exception], None]
    ) -> None:
        try:
            stream = self._model.stream(
                **arguments, on_reasoning=lambda piece: send(Thought(piece))
            )
            send("")
            for piece in stream:
                send(piece)
            assert stream.reply is not None
            send(stream.reply)
        except Exception as error:
            send(error)
