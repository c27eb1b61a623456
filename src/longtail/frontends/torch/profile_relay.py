"""Profiles in torch's own thread-local state, which autograd copies to the threads of a pass."""

import atexit
import ctypes
import sys
import threading
import time

import torch

from longtail.runtime.profiling import Profile

_KEY = "longtail.profiles"
_uncleared: set[int | None] = set()  # Native ids of threads whose state keeps a list of ours.


class ProfileRelay:
    def add(self, profile: Profile) -> None:
        _hold([*_held(), profile])

    def remove(self, profile: Profile) -> None:
        others = [held for held in _held() if held is not profile]
        if others:
            _hold(others)
        elif hasattr(torch._C, "_remove_obj_from_tls"):
            torch._C._remove_obj_from_tls(_KEY)
        else:
            _hold([])
            _uncleared.add(threading.current_thread().native_id)

    def received(self) -> list[Profile]:
        # Outside a backward pass they may be another asyncio task's.
        return _held() if torch._C._current_graph_task_id() >= 0 else []


def _held() -> list[Profile]:
    return torch._C._get_obj_in_tls(_KEY) if torch._C._is_key_in_tls(_KEY) else []


def _hold(profiles: list[Profile]) -> None:
    references = sys.getrefcount(profiles)
    torch._C._stash_obj_in_tls(_KEY, profiles)
    # torch 2.11 takes no reference here, yet drops one later, which would free the list twice.
    if sys.getrefcount(profiles) == references:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(profiles))


@atexit.register
def _outlast_ended_threads() -> None:
    """A joined thread still takes the GIL to drop its list, and aborts if Python has stopped."""
    if ended := _uncleared - {thread.native_id for thread in threading.enumerate()}:
        import psutil

        deadline = time.monotonic() + 1  # The system may have given an id to another thread.
        while time.monotonic() < deadline and ended & {t.id for t in psutil.Process().threads()}:
            time.sleep(0.001)
