"""Calling compiled code from Python."""

from array import array
from typing import Any

import numpy as np

from longtail.runtime import arguments, host, native, profiling, scheduler
from longtail.runtime.arguments import address
from longtail.runtime.tiling import Plan


def fills_lines(matrix: np.ndarray, panel: int) -> bool:
    """Whether each row's panels of `panel` columns start and end on cache lines."""
    return (address(matrix) | matrix.strides[0] | panel * matrix.itemsize) % host.LINE_BYTES == 0


def first_row_and_stride(matrix: np.ndarray) -> tuple[np.ndarray, int]:
    """How a kernel takes a matrix whose rows are contiguous, but may lie apart."""
    return matrix[:1].reshape(-1), matrix.strides[0] // matrix.itemsize


def launch(entry: int, work: Plan | int, values: tuple[Any, ...], words: bytes) -> None:
    """Run the `void entry(ptr words, i64 start, i64 stop, i64 worker)` at that address.

    `words` are the packed `values`: each an array's address, an integer, a float64, or 0 for None.
    `work` is a plan, or a number of items to take as one tile on this thread.
    """
    if type(work) is int and work and not profiling.active():
        arguments.call(entry, words, work)
        return
    work = Plan(work, work, 1, False) if isinstance(work, int) else work
    if 0 < work.size <= work.tile and not profiling.active():
        arguments.call(entry, words, work.size)
    elif work.size:
        held = array("Q", words)
        profiling.add_busy(scheduler.run(entry, held.buffer_info()[0], work))


def load_ir(text: str, *, keep: bool = True) -> int:
    """Optimise, compile and load a module, and find its `entry`; `keep` caches it on disk."""
    return native.load(text, lambda: native.parse(text), keep=keep)("entry")
