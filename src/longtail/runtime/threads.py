"""How many threads to use, and where they come from.

Beside torch we borrow its OpenMP team: those threads spin after each operator, and would halve the
speed of any others. But OpenMP hangs in a forked child, so there, and without torch, we use a small
pool of our own.
"""

import ctypes
import functools
import operator
import os
import sys
import threading
from collections.abc import Callable
from queue import SimpleQueue

from longtail._limits import usable_cores

_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC among Linux's process flags.
_MOST_THREADS = 1024

_chosen: int | None = None


def set_num_threads(n: int) -> None:
    """Use at most `n` threads in each call, from now on, in the whole process."""
    global _chosen
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(f"n must be an integer, not {n!r}")
    if not 1 <= n <= _MOST_THREADS:
        raise ValueError(f"n must be from 1 to {_MOST_THREADS}, not {n}")
    _chosen = operator.index(n)


def get_num_threads() -> int:
    """The most threads that a call uses.

    Unless set, that is the least of the cores this process may run on, its container's CPU quota
    and `OMP_NUM_THREADS`.
    """
    if _chosen:
        return _chosen
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    limit = int(outermost) if outermost.isdecimal() else 0
    return min(usable_cores(), limit or _MOST_THREADS)


def run_on_torch_team(function: int, data: int, workers: int) -> bool:
    """Run the C function `void(void *data)` on torch's threads. False if they cannot be used."""
    torch = sys.modules.get("torch")
    if not hasattr(torch, "get_num_threads") or not (parallel := _torch_parallel()):
        return False
    team = torch.get_num_threads()  # type: ignore[union-attr]
    # torch ignores a CPU quota, and all of a larger team would spin that quota away.
    if team < workers or (team > workers and team > usable_cores()):
        return False
    # The whole team, even for fewer workers: OpenMP ends the threads that a region leaves out.
    parallel(function, data, team, 0)
    return True


@functools.cache
def _torch_parallel() -> Callable[[int, int, int, int], None] | None:
    try:
        # Ask the kernel, since the fork may have come before this module was imported.
        with open("/proc/self/stat", "rb") as status:
            if int(status.read().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC:
                return None
        parallel = ctypes.CDLL(sys.modules["torch._C"].__file__).GOMP_parallel
    except (OSError, AttributeError):
        return None
    parallel.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    parallel.restype = None
    return parallel


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._tasks: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._size = 0
        self._growing = threading.Lock()

    def offer(self, task: Callable[[], None], copies: int) -> None:
        """Have `copies` threads run `task` when they are free. Nobody waits for them here."""
        with self._growing:
            while self._size < copies:
                threading.Thread(target=self._serve, name="longtail", daemon=True).start()
                self._size += 1
        for _ in range(copies):
            self._tasks.put(task)

    def _serve(self) -> None:
        while True:
            self._tasks.get()()


pool = _Pool()
os.register_at_fork(after_in_child=pool.reset)
os.register_at_fork(after_in_child=_torch_parallel.cache_clear)
