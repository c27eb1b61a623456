"""Calling compiled code from Python."""

import ctypes
import struct
from array import array
from typing import Any

import numpy as np

from longtail.runtime import host, native, profiling, scheduler
from longtail.runtime.tiling import Plan

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_int64] * 3)
_WORD = (1 << 64) - 1
_DATA_FIELD = object.__basicsize__
_word_at = ctypes.c_uint64.from_address


def address(values: np.ndarray) -> int:
    """Where an array's data starts."""
    # The first field of NumPy's array struct, fixed by its ABI. `.ctypes.data` takes 5× as long.
    return _word_at(id(values) + _DATA_FIELD).value


def fills_lines(matrix: np.ndarray, panel: int) -> bool:
    """Whether each row's panels of `panel` columns start and end on cache lines."""
    return (address(matrix) | matrix.strides[0] | panel * matrix.itemsize) % host.LINE_BYTES == 0


def _words(arguments: tuple[Any, ...]) -> list[int]:
    words = []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            assert argument.flags.c_contiguous, "kernels take contiguous arrays"
            words.append(address(argument))
        elif isinstance(argument, tuple):
            words += _words(argument)
        elif isinstance(argument, float):
            words.append(int.from_bytes(struct.pack("<d", argument), "little"))
        else:
            words.append(0 if argument is None else int(argument) & _WORD)
    return words


class Entry:
    """A compiled `void entry(ptr arguments, i64 start, i64 stop, i64 worker)`.

    Each argument is one 64-bit word: an array's address, an integer, a float64, or 0 for None.
    """

    def __init__(self, function: int) -> None:
        self._function = function
        # The bare call on this thread, with packed words, for paths that count microseconds.
        self.call = _SIGNATURE(function)

    def run(self, plan: Plan, *arguments: Any) -> None:
        """Call the code on every tile of the plan, without the GIL."""
        if plan.size == 0:
            return
        words = array("Q", _words(arguments))
        if plan.size <= plan.tile and not profiling.active():
            self.call(words.buffer_info()[0], 0, plan.size, 0)
        else:
            profiling.add_busy(scheduler.run(self._function, words.buffer_info()[0], plan))


def load_ir(text: str, *, keep: bool = True) -> Entry:
    """Optimise, compile and load a module that defines `entry`; `keep` caches it on disk."""
    return Entry(native.load(text, lambda: native.parse(text), keep=keep)("entry"))
