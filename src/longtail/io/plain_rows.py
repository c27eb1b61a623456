"""Rows without quotes to columns of text, several times as fast as Arrow's general parser.

Large files are nearly all such rows. A block with anything else in it is left to Arrow.
"""

import numpy as np
import pyarrow as pa
from numpy import int64

from longtail.runtime.kernel import helper, kernel
from longtail.runtime.memory import Pointer, keep_loop_rolled
from longtail.runtime.tiling import plan
from longtail.runtime.unaligned import read64, write64

_SLACK = 16  # A short cell is moved as two words, which may reach this far beyond its start.
_NEWLINE = ord("\n")


def plain_columns(data: bytes, delimiter: str, width: int) -> list[pa.Array] | None:
    """An empty cell is null. None unless `data` is UTF-8 lines of `width` cells, with no quote."""
    if b'"' in data or not data.endswith(b"\n") or not _is_utf8(data):
        return None
    codes = np.frombuffer(data, np.uint8)
    rows = int(np.count_nonzero(codes == _NEWLINE))
    if rows * width > codes.size:
        return None
    separates = np.zeros(256, np.uint8)
    separates[[_NEWLINE, ord(delimiter)]] = 1
    ends, firsts = np.empty(codes.size + 1, np.int32), np.zeros(width + 1, np.int64)
    one_task = plan(1, item_ns=1)  # The caller spreads blocks over cores.
    _find_cells.run(one_task, codes, codes.size, separates, rows, width, ends, firsts)
    if not firsts[-1]:
        return None
    text, bounds = np.empty(firsts[-1], np.uint8), np.empty((width, rows + 1), np.int32)
    _copy_cells.run(one_task, codes, codes.size, rows, width, ends, firsts, text, bounds)
    present = np.packbits(bounds[:, 1:] != bounds[:, :-1], axis=1, bitorder="little")
    return [
        pa.Array.from_buffers(pa.string(), rows, [*map(pa.py_buffer, buffers)])
        for buffers in zip(present, bounds, np.split(text, firsts[1:-1]), strict=True)
    ]


def _is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


@kernel
def _find_cells(
    start: int, stop: int, worker: int,
    codes: Pointer, size: int, separates: Pointer, rows: int, width: int,
    ends: Pointer, firsts: Pointer,
) -> None:  # fmt: skip
    """Cell i lies between `ends[i]` and `ends[i + 1]`. `firsts` stays zero if a row is ragged."""
    ends[0], count = -1, int64(0)
    for at in range(size):
        ends[count + 1] = at  # No branch: cells' lengths cannot be predicted.
        count += separates[codes[at]]
    if count != rows * width:
        return
    for row in range(rows):
        if codes[ends[(row + 1) * width]] != _NEWLINE:
            return
    for row in range(rows):
        cells = ends + row * width
        for column in range(width):
            firsts[column + 1] += cells[column + 1] - cells[column] - 1
    for column in range(width):
        firsts[column + 1] += firsts[column] + _SLACK


@helper
def _copy(target: Pointer, source: Pointer, length: int, room: int) -> None:
    if length + _SLACK <= room:
        write64(target, read64(source))
        write64(target + 8, read64(source + 8))
        for done in range(_SLACK, length, 8):
            keep_loop_rolled()
            write64(target + done, read64(source + done))
    else:
        for done in range(length):
            keep_loop_rolled()
            target[done] = source[done]


@kernel
def _copy_cells(
    start: int, stop: int, worker: int,
    codes: Pointer, size: int, rows: int, width: int, ends: Pointer, firsts: Pointer,
    text: Pointer, bounds: Pointer,
) -> None:  # fmt: skip
    for column in range(width):
        bounds[column * (rows + 1)] = 0
    for row in range(rows):
        for column in range(width):
            cell, bound = ends + (row * width + column), bounds + (column * (rows + 1) + row)
            at, filled = cell[0] + 1, bound[0]
            length = cell[1] - at
            _copy(text + (firsts[column] + filled), codes + at, length, size - at)
            bound[1] = filled + length
