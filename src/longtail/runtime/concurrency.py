"""Keeping shared state whole under other threads, forks and Ctrl-C."""

import _signal  # type: ignore[import-not-found]  # `signal` takes ten times as long, for its enums.
import ctypes
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")

_SIGNALS = sorted(_signal.valid_signals())
_sigaction = ctypes.PyDLL(None).sigaction
_Action = ctypes.c_char * 256  # Room for any system's `struct sigaction`.
_PATIENCE = 1.0  # Seconds.

_locks: set[weakref.ref[Any]] = set()
_forking = threading.local()


def new_lock() -> "threading.RLock":
    """A re-entrant lock that a fork waits for, so that the child finds what it guards whole."""
    lock = threading.RLock()
    _locks.add(weakref.ref(lock, _locks.discard))
    return lock


def _live_locks() -> set[Any]:
    return {reference() for reference in _locks.copy()} - {None}


def _acquire_all() -> None:
    held = _forking.held = set()
    while wanted := _live_locks() - held:
        for lock in wanted:
            if not lock.acquire(timeout=_PATIENCE):
                _release_all()  # Its holder may be waiting for one of these.
                break
            held.add(lock)


def _release_all() -> None:
    while _forking.held:
        _forking.held.pop().release()


def _release_in_child() -> None:
    for lock in _live_locks() - _forking.held:  # Made in the last instant, by a thread now gone.
        lock._at_fork_reinit()
    _release_all()


os.register_at_fork(
    before=_acquire_all, after_in_parent=_release_all, after_in_child=_release_in_child
)


class uninterrupted:
    """A block during which signal handlers wait, so that Ctrl-C comes before it or after it.

    Masking signals would not do: another thread takes them, and Python still runs the handler.
    """

    def __enter__(self) -> None:
        self._process: int | None = None
        self._handlers: dict[int, tuple[Callable[..., Any], Any]] = {}
        self._arrived: dict[int, Any] = {}
        if threading.current_thread() is threading.main_thread():
            for number, handler in zip(_SIGNALS, map(_signal.getsignal, _SIGNALS), strict=True):
                if callable(handler):
                    # A native library may have put its own handler in front of Python's.
                    _sigaction(number, None, action := _Action())
                    self._handlers[number] = handler, action
                    _signal.signal(number, self._postpone)
            self._process = os.getpid()

    def _postpone(self, number: int, frame: Any) -> None:
        if self._process == os.getpid():
            self._arrived[number] = frame
        else:  # Left behind by a fork, or by another signal's exception.
            self._handlers[number][0](number, frame)

    def __exit__(self, *error: object) -> None:
        try:
            for number, (handler, action) in self._handlers.items():
                _signal.signal(number, handler)
                _sigaction(number, action, None)
        finally:
            self._process = None
        for number, frame in self._arrived.items():
            self._handlers[number][0](number, frame)


class cached_property(Generic[Value]):
    """Python 3.11's own has a lock, which a child inherits held if another thread was inside."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, holder: Any, kind: type | None = None) -> Value:
        if holder is None:
            return self  # type: ignore[return-value]
        return vars(holder).setdefault(self._compute.__name__, self._compute(holder))
