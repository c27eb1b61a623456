"""Timing and results. A suite is a module in this folder whose `run()` yields `Result`s."""

import contextlib
import gc
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import longtail as lt

# A child's peak memory starts at its parent's, so a small parent does the measuring.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(peak if sys.platform == "darwin" else 1024 * peak)
"""


@contextlib.contextmanager
def optional(what: str, *errors: type[Exception]) -> Iterator[None]:
    """Report and skip a block whose peer or data this machine lacks."""
    try:
        yield
    except (ModuleNotFoundError, FileNotFoundError, *errors) as error:
        if isinstance(error, ModuleNotFoundError) and str(error.name).startswith("longtail"):
            raise  # A module of ours that has moved is a fault here, not a missing peer.
        print(f"Skipped {what}: {error}", flush=True)


@dataclass(frozen=True)
class Result:
    """One row of the table: our figure beside another. Smaller figures are better."""

    work: str
    ours: float
    against: str  # A peer, or a limit of the hardware.
    theirs: float
    bar: float | None = None  # The least `theirs / ours` that we aim for.
    unit: str = "s"  # Or "B", "%" for a share, or "µs" for seconds that are always shown so.
    is_peer: bool = True  # False for a limit, or for another form of our own code.
    tails: tuple[float, float] | None = None  # Our 99th percentile, and theirs.

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours if self.ours else float("inf")


def _seconds(call: Callable[[], object], wait: Callable[[], object] | None) -> float:
    began = time.perf_counter()
    call()
    if wait:
        wait()
    return time.perf_counter() - began


def race(
    contenders: Mapping[str, Callable[[], object]],
    *,
    rounds: int = 7,
    turn: float = 0.03,
    wait: Callable[[], object] | None = None,
    check: Callable[[str, Any], None] | None = None,
) -> dict[str, float]:
    """Each contender's median seconds for one call.

    They take turns, because a machine's speed drifts. A turn repeats the call for `turn` seconds
    and keeps its median, so that threads still spinning from the last turn do not count.
    It starts with a call that is not timed: a virtual machine may give idle memory back to its
    host, and then the first write to it takes 15 times as long.
    `wait` blocks until a device has done what a call has queued.
    `check` gets each name with the output of its first call, which saves a long call's repeat.
    """
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    gc.collect()
    for _ in range(rounds):
        for name, call in contenders.items():
            if check and not samples[name]:
                check(name, call())
            else:
                _seconds(call, wait)
            times: list[float] = []
            end = time.perf_counter() + turn
            while not times or time.perf_counter() < end:
                times.append(_seconds(call, wait))
            samples[name].append(statistics.median(times))
    return {name: statistics.median(times) for name, times in samples.items()}


def start_peak() -> int:
    """Start this process's peak memory afresh, and give what is resident now."""
    Path("/proc/self/clear_refs").write_text("5")
    return peak_bytes()


def peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure_python(*arguments: object) -> tuple[float, int]:
    """Seconds and peak resident bytes of a Python process."""
    command = [sys.executable, "-c", _MEASURE, sys.executable, *map(str, arguments)]
    threads = {"OMP_NUM_THREADS": str(lt.get_num_threads())}  # Arrow follows it too.
    began = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | threads)
    seconds = time.perf_counter() - began
    if done.returncode:
        raise RuntimeError(done.stderr)
    return seconds, int(done.stdout)
