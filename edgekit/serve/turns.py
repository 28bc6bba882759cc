"""Each model has a thread, on which its requests take turns in the order in which they came."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from threading import Event
from typing import Any

from edgekit.binding.batch import Batch, Member
from edgekit.binding.model import Job

Send = Callable[[Any], None]
#: A reply's job, and the functions that take each of its chunks and its result.
Started = tuple[Job, Send, Send]
#: The work is given a function that sends an item to the request, and an event that says to stop.
#: That of a language model only starts its reply, and returns ``Started``.
Work = Callable[[Send, Event], Any]

_END = object()


class Turns:
    #: How many requests run at once.
    places = 1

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

        future = self._submit(work, send, cancel)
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

    def _submit(self, work: Work, send: Send, cancel: Event) -> "Future[None]":
        return self._thread.submit(work, send, cancel)


class SharedTurns(Turns):
    """The replies of a language model run together, and others join as places come free."""

    def __init__(self, batch: Batch) -> None:
        super().__init__()
        self._batch, self.places = batch, batch.places
        self._waiting = deque[tuple[Callable[[], Started], Future[None]]]()

    def _submit(self, work: Work, send: Send, cancel: Event) -> "Future[None]":
        future = Future[None]()
        self._waiting.append((lambda: work(send, cancel), future))
        self._thread.submit(self._run_all)
        return future

    def _run_all(self) -> None:
        while self._waiting or self._batch:
            while self._waiting and self._batch.has_room:
                self._admit(*self._waiting.popleft())
            if self._batch:
                self._batch.step()

    def _admit(self, start: Callable[[], Started], future: "Future[None]") -> None:
        def end(result: bytes) -> None:
            try:
                on_result(result)
                future.set_result(None)
            except Exception as error:
                future.set_exception(error)

        if not future.set_running_or_notify_cancel():
            return
        try:
            job, on_chunk, on_result = start()
        except Exception as error:
            future.set_exception(error)
        else:
            self._batch.add(Member(job, end, on_chunk, future.set_exception))
