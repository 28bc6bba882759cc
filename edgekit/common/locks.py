"""Locks that survive ``fork``."""

import os
from collections.abc import Callable
from threading import RLock
from weakref import WeakMethod, WeakSet

_locks: "WeakSet[ForkSafeLock]" = WeakSet()
_guards: "WeakSet[ForkGuard]" = WeakSet()
_held_for_fork: "list[RLock]" = []
_forking = RLock()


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


class ForkGuard:
    """Holds a lock for calls into a library that cannot be forked midway. A fork waits for it.

    Such a call must end by itself, and so must not run a caller's code.
    """

    def __init__(self) -> None:
        self.lock = RLock()
        with _forking:
            _guards.add(self)


def _before_fork() -> None:
    _forking.acquire()
    for guard in list(_guards):
        guard.lock.acquire()
        _held_for_fork.append(guard.lock)


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop().release()
    _forking.release()


def _after_fork_in_child() -> None:
    _after_fork()
    for lock in list(_locks):
        lock._free_in_child()


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )
