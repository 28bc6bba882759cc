"""A lock that survives ``fork``."""

import os
from collections.abc import Callable
from threading import RLock
from weakref import WeakMethod, WeakSet

_locks: "WeakSet[ForkSafeLock]" = WeakSet()


class ForkSafeLock:
    """A reentrant lock that a forked child can take, even if another thread held it at the fork.

    That thread does not exist in the child, and has left its work half done. So the child then
    calls ``recover``, a method of the lock's owner.
    """

    def __init__(self, recover: Callable[[], None] | None = None) -> None:
        self._lock = RLock()
        # A cycle with its owner would keep a model's memory until the next collection.
        self._recover = recover and WeakMethod(recover)
        self._is_half_done = False
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()
        if self._is_half_done:
            self._is_half_done = False
            if recover := self._recover and self._recover():
                recover()

    def __exit__(self, *error: object) -> None:
        self._lock.release()

    def _free_in_child(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock, self._is_half_done = RLock(), True


def _free_all_in_child() -> None:
    for lock in list(_locks):
        lock._free_in_child()


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_free_all_in_child)
