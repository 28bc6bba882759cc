"""Requests take turns on one thread, in the order in which they came."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from threading import Event
from typing import Any

#: The work is given a function that sends an item to the request, and an event that says to stop.
Work = Callable[[Callable[[Any], None], Event], None]

_END = object()


class Turns:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "edgekit-serve")
        self._unfinished: set[Future[None]] = set()

    @property
    def count(self) -> int:
        """How many requests wait or have their turn. One that is only being read out is done."""
        return len(self._unfinished)

    async def take(self, work: Work) -> AsyncGenerator[Any, None]:
        """Yields what the work sends, and raises what it raises.

        The model never waits for a slow reader. Closing this cancels the work.
        """
        loop, cancel = asyncio.get_running_loop(), Event()
        items: asyncio.Queue[Any] = asyncio.Queue()

        def send(item: Any) -> None:
            with suppress(RuntimeError):  # The server has stopped.
                loop.call_soon_threadsafe(items.put_nowait, item)

        future = self._thread.submit(work, send, cancel)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        future.add_done_callback(lambda _: send(_END))
        try:
            while (item := await items.get()) is not _END:
                yield item
            future.result()
        finally:
            cancel.set()
            future.cancel()
            self._unfinished.discard(future)
