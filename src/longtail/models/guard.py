"""What keeps a loaded model's requests and its updates apart.

Each thread reads under a lock of its own, and an update takes them all. So a request costs one
uncontended lock, which is entered and left in C, where Ctrl-C cannot come between.
"""

import os
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from longtail.runtime.concurrency import new_lock, uninterrupted

_FIRST_PATIENCE = 0.25  # Seconds.

_threads: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


class _Reader(threading.local):
    def __init__(self, gate: Any, locks: weakref.WeakSet[Any]) -> None:  # Once in each thread.
        self.lock: Any = threading.RLock()
        with gate:
            _threads[self.lock] = threading.get_ident()
            locks.add(self.lock)


class _Queue:
    """The entrance while an update waits or runs, so that new requests cannot starve it."""

    def __init__(self, gate: Any, reader: _Reader) -> None:
        self._gate, self._reader = gate, reader

    @property
    def lock(self) -> Any:
        if not (lock := self._reader.lock)._is_owned():
            with self._gate:
                pass
        return lock


class Guard:
    """A request is a block `with guard.entrance.lock`, looked up anew each time."""

    def __init__(self) -> None:
        self._gate = new_lock()
        self._locks: weakref.WeakSet[Any] = weakref.WeakSet()
        self.reader = _Reader(self._gate, self._locks)
        self.entrance: _Reader | _Queue = self.reader

    def is_reading(self) -> bool:
        return bool(self.reader.lock._is_owned())

    def write(self, change: Callable[[], None]) -> None:
        """Call `change` between requests. No fork or signal handler sees it half done."""
        patience = _FIRST_PATIENCE
        # A request may be waiting for a thread that we hold up, so let them all go on for a while.
        while not self._try(change, patience):
            time.sleep(patience)
            patience *= 2

    def _try(self, change: Callable[[], None], patience: float) -> bool:
        with uninterrupted(), self._gate, ExitStack() as held:
            self.entrance = _Queue(self._gate, self.reader)
            held.callback(setattr, self, "entrance", self.reader)
            deadline = time.monotonic() + patience
            for lock in list(self._locks):
                if not lock.acquire(timeout=max(0, deadline - time.monotonic())):
                    return False
                held.callback(lock.release)
            change()
        return True


def _forget_other_threads() -> None:
    for lock, thread in list(_threads.items()):
        if thread != threading.get_ident():
            lock._at_fork_reinit()


os.register_at_fork(after_in_child=_forget_other_threads)


class bound_exit(property):
    """An `__exit__` that is a lock's own: Ctrl-C can come before a Python method's first line."""

    def __call__(self, holder: Any, *error: Any) -> Any:  # `ExitStack` takes it from the class.
        return self.__get__(holder)(*error)
