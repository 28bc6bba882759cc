"""Replies that come and go, stepped together so that one pass over the weights serves them all."""

from collections.abc import Callable
from ctypes import byref, c_uint32, c_void_p
from dataclasses import dataclass

from edgekit.binding import library as c
from edgekit.binding.model import Job, Model


@dataclass(frozen=True)
class Member:
    """A job in a batch, and who hears of it. It ends with ``on_result`` or ``on_error``."""

    job: Job
    on_result: Callable[[bytes], None]
    on_chunk: Callable[[bytes], None]
    on_error: Callable[[Exception], None]


class Batch:
    """Only one thread may use it."""

    def __init__(self, model: Model) -> None:
        self._model, self._members = model, list[Member]()
        #: The most jobs that it takes.
        self.places: int = model.info.parallel
        self._handles = (c_void_p * self.places)()

    def __len__(self) -> int:
        return len(self._members)

    @property
    def has_room(self) -> bool:
        return len(self._members) < self.places

    def add(self, member: Member) -> None:
        """Adds a job that has only just been started."""
        self._handles[len(self._members)] = member.job.handle
        self._members.append(member)

    def step(self) -> None:
        """Passes on all that the jobs have to say. Unless one has ended, it then computes one pass.

        A fault of the whole model, such as a file that has changed, goes to every member.
        """
        try:
            with self._model.lock:
                ending = self._serve_events()
        except Exception as error:
            members, self._members = self._members, []
            for member in members:
                member.job.close()
                member.on_error(error)
            return
        if ending:
            index, fault = ending
            (member := self._members.pop(index)).job.close()
            self._handles[index : len(self)] = [each.job.handle for each in self._members[index:]]
            member.on_error(fault) if fault else member.on_result(member.job.result)

    def _serve_events(self) -> tuple[int, Exception | None] | None:
        """Goes on until a pass is done. If a job ends first, returns its index and its fault."""
        index, event, error, count = c_uint32(), c.Event(), c.Error(), len(self)
        for member in self._members:
            member.job.pass_on_stop()
        while True:
            with self._model.in_library.lock:
                step = c.library().edgekit_step_batch
                failed = step(self._handles, count, byref(index), event, error)
            if index.value == count:
                assert not failed, error.message
                return None
            if failed:
                return index.value, c.exception_of(error, event.text)
            member = self._members[index.value]
            try:
                member.job.take(event)
                if event.kind == c.EventKind.CHUNK:
                    member.on_chunk(event.text)
            except Exception as fault:
                return index.value, fault
            if event.kind == c.EventKind.DONE:
                return index.value, None
