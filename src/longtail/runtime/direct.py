"""The shortest way from Python into a kernel that maps one small array to another."""

import ctypes
import functools
from array import array
from collections.abc import Callable
from typing import Any

import numpy as np

from longtail.runtime import native
from longtail.runtime.entry import _DATA_FIELD
from longtail.runtime.kernel import Kernel

_MOST_WORDS = 8

# Finding two addresses and packing the words takes Python longer than hashing a few hundred ids.
# A job is the words and then the kernel's entry; the arrays arrive as Python objects.
_SOURCE = f"""
define void @direct(ptr %job, ptr %source, ptr %target, i64 %size) {{
  %words = alloca [{_MOST_WORDS} x i64]
  %fixed = load [{_MOST_WORDS} x i64], ptr %job
  store [{_MOST_WORDS} x i64] %fixed, ptr %words
  %source.at = getelementptr i8, ptr %source, i64 {_DATA_FIELD}
  %target.at = getelementptr i8, ptr %target, i64 {_DATA_FIELD}
  %second.at = getelementptr i64, ptr %words, i64 1
  %entry.at = getelementptr i64, ptr %job, i64 {_MOST_WORDS}
  %source.data = load ptr, ptr %source.at
  %target.data = load ptr, ptr %target.at
  %entry = load ptr, ptr %entry.at
  store ptr %source.data, ptr %words
  store ptr %target.data, ptr %second.at
  call void %entry(ptr %words, i64 0, i64 %size, i64 0)
  ret void
}}"""


@functools.cache
def _direct() -> Callable[..., None]:
    objects = ctypes.py_object, ctypes.py_object
    signature = ctypes.PYFUNCTYPE(None, ctypes.c_char_p, *objects, ctypes.c_int64)
    return signature(native.load("direct", lambda: native.parse(_SOURCE))("direct"))


def bind(
    code: Kernel, source: np.dtype, target: np.dtype, *scalars: Any
) -> Callable[[np.ndarray, np.ndarray, int], None]:
    """`call(source, target, size)` for a kernel of `(source, target, *scalars)`: integers or None.

    The call keeps the GIL and checks nothing: the arrays must be contiguous, and of these types.
    """
    assert len(scalars) <= _MOST_WORDS - 2
    entry = code.entry(np.empty(0, source), np.empty(0, target), *scalars)
    words = [0, 0, *(int(scalar or 0) % 2**64 for scalar in scalars), *[0] * _MOST_WORDS][
        :_MOST_WORDS
    ]
    job = array("Q", [*words, ctypes.cast(entry.call, ctypes.c_void_p).value or 0])
    return functools.partial(_direct(), job.tobytes())
