"""A pytest plugin, `-p guard_pages`: each array that a kernel gets lies against a guard page.

So a read or write one byte outside ends the process. Each kernel runs twice from the same state,
once with its arrays' starts against the guards and once with their ends.
"""

import ctypes
import mmap

import numpy as np
import pytest

from longtail.backends.cpu import gradients, row_sums
from longtail.backends.cpu.pool import Pool
from longtail.runtime import arguments as packing
from longtail.runtime import batch, entry
from longtail.runtime.arguments import address
from longtail.runtime.kernel import Kernel

PAGE = mmap.PAGESIZE
_protect, _differs = ctypes.CDLL(None).mprotect, ctypes.CDLL(None).memcmp
_protect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_differs.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]


def guarded_copy(start, size, at_end):
    inner = -(-size // PAGE) * PAGE
    space = np.frombuffer(mmap.mmap(-1, inner + 2 * PAGE), np.uint8)
    assert (
        _protect(address(space), PAGE, 0) == _protect(address(space) + PAGE + inner, PAGE, 0) == 0
    )
    offset = PAGE + (inner - size if at_end else 0)
    ctypes.memmove(address(space) + offset, start, size)
    return space[offset:], size


def arrays_in(arguments):
    for argument in arguments:
        if isinstance(argument, tuple):
            yield from arrays_in(argument)
        elif isinstance(argument, np.ndarray):
            yield argument


def spans_of(arguments):
    """The address ranges that the arrays cover. Arrays that overlap stay together."""
    spans = []
    for start, size in sorted((address(a), a.nbytes) for a in arrays_in(arguments)):
        if spans and (start < spans[-1][1] or start == spans[-1][0]):
            spans[-1][1] = max(spans[-1][1], start + size)
        else:
            spans.append([start, start + size])
    return spans


def moved(argument, copies):
    if isinstance(argument, tuple):
        return tuple(moved(field, copies) for field in argument)
    if not isinstance(argument, np.ndarray):
        return argument
    start = max(start for start in copies if start <= address(argument))
    return address(copies[start][0]) + address(argument) - start


def run_guarded(launch, code, work, arguments):
    for at_end in (False, True):
        copies = {a: guarded_copy(a, b - a, at_end) for a, b in spans_of(arguments)}
        launch(code, work, (), packing.pack(moved(arguments, copies))[1])
    for array in arrays_in(arguments):
        # Only if it changed: a tensor's alias of a mapped file looks writable.
        if _differs(address(array), moved(array, copies), array.nbytes):
            ctypes.memmove(address(array), moved(array, copies), array.nbytes)


def all_rows(matrix):
    """For `first_row_and_stride`, whose array does not show how far a kernel may read."""
    return np.ascontiguousarray(matrix).reshape(-1), matrix.shape[1]


def terms_in_one_array(tables, terms=row_sums._terms):
    """The sums reach all gradients from the first one's address, so these must move together."""
    whole = np.concatenate([part.gradient for table in tables for part in table]).copy()
    ends = np.cumsum([len(part.gradient) for table in tables for part in table])
    own = iter(np.split(whole, ends))
    return terms([[part._replace(gradient=next(own)) for part in table] for table in tables])


@pytest.fixture(autouse=True)
def guard_pages(monkeypatch):
    launch = entry.launch
    bind = Kernel.bind

    def bind_guarded(kernel, examples, *fixed):
        bound = bind(kernel, examples, *fixed)
        return lambda size, values: (
            bound(size, values)  # A tensor's address.
            if type(values[0]) is int
            else (packing.pack(values), kernel.run(size, *values, *fixed))
        )

    def run_apart(work, steps):  # A packed step no longer shows its arrays.
        for pool, (streams, *values) in steps:
            pool.kernel(False, streams).run(work, *values, 0, pool.planned)

    monkeypatch.setattr(Pool, "step", lambda pool, *values: (pool, values))
    monkeypatch.setattr(batch, "run_steps", run_apart)
    monkeypatch.setattr(gradients, "first_row_and_stride", all_rows)
    monkeypatch.setattr(row_sums, "first_row_and_stride", lambda first: all_rows(first.base))
    monkeypatch.setattr(row_sums, "_terms", terms_in_one_array)
    monkeypatch.setattr(Kernel, "bind", bind_guarded)
    monkeypatch.setattr(entry, "launch", lambda *call: run_guarded(launch, *call[:3]))
