"""Calling compiled code from Python."""

from array import array
from typing import Any

from longtail.runtime import arguments, native, profiling, scheduler
from longtail.runtime.tiling import Plan


def launch(entry: int, work: Plan | int, values: tuple[Any, ...], words: bytes) -> None:
    """Run the `void entry(ptr words, i64 start, i64 stop, i64 worker)` at that address.

    `words` are the packed `values`: each an array's address, an integer, a float64, or 0 for None.
    Taking `values` too keeps those arrays alive.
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
