"""A model of the native library, and its jobs.

Python is the library's host: it steps each job, answers its questions with the text libraries'
wheels, and computes the parts that are not for edgekit's engine.
"""

import copy
import json
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from ctypes import byref, c_float, c_int32, c_void_p
from pathlib import Path
from threading import Event, RLock
from typing import Any, Protocol, TypeVar

import numpy as np
from pydantic import BaseModel

from edgekit.binding import library as c
from edgekit.binding.frames import Frame, frame_of, picture_of
from edgekit.binding.libraries import Libraries
from edgekit.binding.libraries.tokenizer import Tokenizer
from edgekit.binding.library import EventKind, Role, checked, library
from edgekit.bundle.watching import ModelLock
from edgekit.common.arrays import Array
from edgekit.common.host import free_memory_bytes
from edgekit.common.locks import ForkGuard
from edgekit.errors import Cancelled, InputError, warn

Json = dict[str, Any]
_Model = TypeVar("_Model", bound="Model")


class LentRuntime(Protocol):
    """Another runtime that computes a part of a model. ``edgekit_runtime`` explains its memory."""

    #: Where it really runs.
    processor: str
    chunk: int
    caches: Sequence[Array]
    states: Sequence[Array]

    def compute(
        self, inputs: Array, first_slot: int, output: Array, is_cancelled: Callable[[], bool]
    ) -> float | None:
        """Takes ids ``[n]`` or floats ``[n, width]``, and fills the rows of ``output``.

        It may raise ``Cancelled``, and may return its own time in seconds.
        """

    def another(self) -> "LentRuntime":
        """Returns a runtime for a clone, with a cache of its own."""


def _plain(value: Any) -> Any:
    if isinstance(value, type) and issubclass(value, BaseModel):
        return value.model_json_schema()
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable) and not isinstance(value, bytes | BaseModel):
        return list(value)
    raise TypeError(f"a {type(value).__name__} is none of JSON's values")


_encoder = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=_plain)


def encoded(value: Any, name: str = "The value") -> bytes:
    """Writes JSON. Arrays and other iterables become lists, and a pydantic class its schema."""
    try:
        return _encoder.encode(value).encode()
    except RecursionError as error:
        raise InputError(f"{name} is nested too deeply.") from error
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not JSON: {error}.") from error


def _encoded_request(request: Mapping[str, Any]) -> bytes:
    members = (
        encoded(str(key)) + b":" + encoded(value, f"The request's {str(key)[:80]}")
        for key, value in request.items()
    )
    return b"{" + b",".join(members) + b"}"


def options_for(
    manifest: Mapping[str, Any],
    settings: Mapping[str, Any] | None = None,
    *,
    threads: int = 1,
    draft: tuple[Path, Mapping[str, Any]] | None = None,
    own_bytes: int = 0,
) -> c.Options:
    """Returns the options for manifests whose files Python has checked.

    ``own_bytes`` is what Python itself takes of a memory budget.
    """
    host = c.Host(encoded(manifest), own_bytes=own_bytes, answers_questions=1, guards_files=1)
    host.free_bytes = free_memory_bytes() or 0
    if draft:
        host.draft_folder, host.draft_manifest = os.fsencode(draft[0]), encoded(draft[1])
    options = c.Options(threads, settings=encoded(settings or {}))
    options.host = type(options.host)(host)
    return options


class Model:
    """Calls from several threads take turns, on a model's clones too."""

    def __init__(
        self,
        folder: Path,
        manifest: Mapping[str, Any],
        libraries: Libraries,
        options: c.Options | None = None,
    ) -> None:
        self.libraries, self._text = libraries, manifest.get("text", {})
        #: A caller may hold this for as long as no other should use the model.
        self.lock = ModelLock()
        #: Each call of the library holds this.
        self.in_library = ForkGuard()
        options, handle = options or options_for(manifest), c_void_p()
        runs_engine = any(part["runtime"] == c.RUNTIME for part in manifest.get("parts", ()))
        #: The instruction set in use, if edgekit's own engine runs a part.
        self.kernels = c.kernels_in_use() if runs_engine else None
        options.kernels = self.kernels and self.kernels.encode()
        checked(library().edgekit_open, os.fsencode(folder), options, byref(handle))
        self._own(handle)
        for line in (self.info.notice or b"").decode().splitlines():
            warn(line)

    @staticmethod
    def of_text(record: Mapping[str, Any], tokenizer: Tokenizer | None) -> "Model":
        """Opens all or a part of a manifest's ``text``, for the jobs that need no weights."""
        return Model(Path(), {"task": "text", "text": record}, libraries_of(tokenizer))

    def _own(self, handle: c_void_p) -> None:
        self._handle, self.runtimes = handle, dict[Role, LentRuntime]()
        self.info: c.Info = library().edgekit_describe(handle).contents
        # At exit, another thread may still be in a call.
        weakref.finalize(self, library().edgekit_close, handle).atexit = False

    def call(self, name: str, *arguments: Any) -> None:
        """Calls a function of the library that takes the model first and an error last."""
        with self.in_library.lock:
            checked(getattr(library(), f"edgekit_{name}"), self._handle, *arguments)

    def attach(self, role: Role, runtime: LentRuntime) -> None:
        def ranges(arrays: Sequence[Array]) -> tuple[int, Any]:
            listed = (c.MemoryRange(array.ctypes.data, array.nbytes) for array in arrays)
            return len(arrays), (c.MemoryRange * len(arrays))(*listed)

        self.runtimes[role] = runtime
        lent = c.Runtime(runtime.chunk, *ranges(runtime.caches), *ranges(runtime.states))
        self.call("attach", role, lent)

    def clone(self: _Model) -> _Model:
        """Returns another conversation on the same weights, with all that this one has read."""
        with self.lock:
            self.call("clone", byref(handle := c_void_p()))
            (clone := copy.copy(self))._own(handle)
            for role, runtime in self.runtimes.items():
                clone.attach(role, runtime.another())
        return clone

    def start(self, kind: str, request: Mapping[str, Any] | bytes, **work: Any) -> "Job":
        """Starts a job, and refuses a bad request. ``Job`` has the further arguments."""
        return Job(self, kind, request, **work)

    def run(self, kind: str, request: Mapping[str, Any] | bytes, **work: Any) -> Json:
        """Runs a job to its end, and returns its result."""
        with self.lock, self.start(kind, request, **work) as job:
            for _ in job:
                pass
        result: Json = json.loads(job.result)
        return result

    def answer(self, question: Json) -> Json:
        if question["ask"] != "tool_format":
            return self.libraries.answer(question)
        # That module opens models of its own.
        from edgekit.binding.tool_formats import learn_format

        try:
            return learn_format(self._text, self.libraries.tokenizer).model_dump(mode="json")
        except InputError as error:
            return {"error": str(error)}


def libraries_of(tokenizer: Tokenizer | None) -> Libraries:
    libraries = Libraries(None)
    if tokenizer:
        libraries.tokenizer = tokenizer
    return libraries


def _array_at(address: int | None, kind: Any, count: int) -> Array:
    return np.frombuffer((kind * count).from_address(address or 0), kind) if count else np.empty(0)


def _free(handle: c_void_p, *held: object) -> None:
    """``held`` is what the job points to, which must outlive it."""
    library().edgekit_free_job(handle)


class Job(Iterator[bytes]):
    """Yields the JSON of each chunk, and then has the JSON of its ``result``."""

    def __init__(
        self,
        model: Model,
        kind: str,
        request: Mapping[str, Any] | bytes,
        *,
        pictures: Sequence[Array | Frame] = (),
        output: Array | None = None,
        path: str | os.PathLike[str] | None = None,
        client: str | None = None,
        cancel: Event | None = None,
    ) -> None:
        """The arguments are ``edgekit_work``'s. Arrays are pictures in RGB."""
        self._model, self._cancel, self._is_stopped, self._turn = model, cancel, False, RLock()
        self._event, self._error, self.result = c.Event(), c.Error(), b""
        text = request if isinstance(request, bytes) else _encoded_request(request)
        if b"\0" in text:
            raise InputError("The request is not JSON: it has a zero byte.")
        pixels = [frame_of(picture) for picture in pictures]
        work = c.Work(kind.encode(), text, picture_count=len(pixels))
        work.pictures = (c.Picture * len(pixels))(*map(picture_of, pixels))
        if output is not None:
            assert output.dtype == np.float32 and output.flags.c_contiguous
            work.output, work.output_count = output.ctypes.data, output.size
        work.path = None if path is None else os.fsencode(path)
        work.client = None if client is None else encoded(client)
        self.handle = c_void_p()
        model.call("start", work, byref(self.handle))
        self._freeing = weakref.finalize(self, _free, self.handle, model, pixels, output)
        self._freeing.atexit = False
        self._first_chunk = self._advance()

    def __next__(self) -> bytes:
        chunk, self._first_chunk = self._first_chunk, None
        while chunk is None:
            if not self._freeing.alive:
                raise StopIteration
            chunk = self._advance()
        return chunk

    def stop(self) -> None:
        """Makes a reply end as cancelled. Any thread may call this, and it does not wait."""
        self._is_stopped = True

    def close(self) -> None:
        """Abandons the job."""
        with self._turn:
            self._freeing()

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def pass_on_stop(self) -> None:
        """Tells the library if the job was stopped or cancelled."""
        if self._is_cancelled():
            library().edgekit_stop(self.handle)

    def take(self, event: c.Event) -> None:
        """Does what one of the job's events asks of its host."""
        if event.kind == EventKind.QUESTION:
            answer = encoded(self._model.answer(json.loads(event.text)))
            checked(library().edgekit_answer, self.handle, answer)
        elif event.kind == EventKind.COMPUTE:
            self._compute(self._model.runtimes[event.role], event.call)
        elif event.kind == EventKind.WARNING:
            warn(event.text.decode())
        elif event.kind == EventKind.DONE:
            self.result = event.text

    def _is_cancelled(self) -> bool:
        return self._is_stopped or (self._cancel is not None and self._cancel.is_set())

    def _advance(self) -> bytes | None:
        """Works until a chunk, which it returns, or until a pause or the end."""
        with self._turn:
            try:
                with self._model.lock:
                    return self._serve_events() if self._freeing.alive else None
            except BaseException:
                self._freeing()
                raise

    def _serve_events(self) -> bytes | None:
        event, step = self._event, library().edgekit_step
        while True:
            self.pass_on_stop()
            with self._model.in_library.lock:
                failed = step(self.handle, event, self._error)
            if failed:
                raise c.exception_of(self._error, event.text)
            self.take(event)
            if event.kind == EventKind.DONE:
                self._freeing()
                return None
            if event.kind in (EventKind.CHUNK, EventKind.PAUSE):
                chunk: bytes | None = event.text
                return chunk

    def _compute(self, runtime: LentRuntime, call: c.Call) -> None:
        if call.ids:
            inputs = _array_at(call.ids, c_int32, call.tokens)
        else:
            inputs = _array_at(call.floats, c_float, call.float_count).reshape(call.tokens, -1)
        output = _array_at(call.output, c_float, call.output_count)
        rows = output.reshape(call.rows, -1 if call.rows else 0)
        try:
            seconds = runtime.compute(inputs, call.first_slot, rows, self._is_cancelled)
        except Cancelled:
            self.stop()
        else:
            told = None if seconds is None else encoded({"seconds": seconds})
            checked(library().edgekit_answer, self.handle, told)
