"""Columns to delimited rows, in one pass.

Arrow's writer makes a text array of every column of slots first, which took a third of the time
of `longtail hash`; and it quotes either every text or none.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy import int64, uint64

from longtail.io.cells import text_buffers
from longtail.runtime.integers import trailing_zeros
from longtail.runtime.kernel import helper, kernel
from longtail.runtime.memory import Pointer
from longtail.runtime.tiling import plan
from longtail.runtime.unaligned import read64, write64

_SLACK = 8  # Cells are moved in whole words, which may reach this far beyond their end.
_INT32_BYTES = len(str(-(2**31)))
_MINUS, _NEWLINE = b"-\n"
_ZEROS = uint64(0x3030303030303030)


def delimited_rows(columns: Sequence[pa.Array], delimiter: str) -> np.ndarray:
    """The bytes of the rows. Columns are text or numbers; only cells that need quotes get them."""
    rows = len(columns[0])
    # For a column of int32, its values; for any other, the bounds of its cells in its text.
    cells = np.empty((len(columns), rows + 1), np.int32)
    text_starts = np.full(len(columns), -1, np.int64)
    texts, size = [], 0
    for index, column in enumerate(columns):
        if column.type == pa.int32() and not column.null_count:
            cells[index, :rows] = column.to_numpy()
            continue
        bounds, text = _as_text(column, delimiter, alone=len(columns) == 1)
        cells[index], text_starts[index] = bounds - bounds[0], size
        texts.append(text)
        size += len(text)
    integers = len(columns) - len(texts)
    out = np.empty(size + rows * (len(columns) + integers * _INT32_BYTES) + _SLACK, np.uint8)
    padded = np.frombuffer(b"".join([*texts, bytes(_SLACK)]), np.uint8)
    end = np.zeros(1, np.int64)
    arguments = cells, rows, len(columns), text_starts, padded, ord(delimiter), out, end
    _join.run(plan(1, item_ns=1), *arguments)  # One task: the caller spreads chunks over cores.
    return out[: end[0]]


def _as_text(column: pa.Array, delimiter: str, alone: bool) -> tuple[np.ndarray, bytes]:
    """The cells' bounds and their bytes, ready to be written."""
    cells = column.cast(pa.string())
    if alone:  # A blank line at the end of the file would be no row.
        cells = cells.fill_null("")
    bounds, data = text_buffers(cells)
    if cells.null_count and np.diff(bounds)[np.asarray(cells.is_null())].any():
        bounds, data = text_buffers(cells := cells.fill_null(""))  # Arrow lets a null hold bytes.
    text = data[bounds[0] : bounds[-1]].tobytes()
    if not alone and not any(mark in text for mark in f'"\r\n{delimiter}'.encode()):
        return bounds, text
    cells = cells.fill_null("")
    special = pc.match_substring_regex(cells, f'["\r\n{delimiter}]' + ("|^$" if alone else ""))
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    bounds, data = text_buffers(pc.if_else(special, quoted, cells))
    return bounds, data[bounds[0] : bounds[-1]].tobytes()


@helper
def _eight_digits(value: uint64) -> uint64:
    """The digits of a value under 10^8, one a byte, the first in the lowest."""
    fours = (value // uint64(10_000)) | ((value % uint64(10_000)) << uint64(32))
    high = ((fours * uint64(10_486)) >> uint64(20)) & uint64(0x7F0000007F)  # Each half // 100.
    twos = high | ((fours - uint64(100) * high) << uint64(16))
    tens = ((twos * uint64(103)) >> uint64(10)) & uint64(0x000F000F000F000F)  # Each quarter // 10.
    return tens | ((twos - uint64(10) * tens) << uint64(8))


@helper
def _write_short(out: Pointer, value: uint64) -> int64:
    digits = _eight_digits(value)
    skipped = trailing_zeros(digits | uint64(1 << 56)) & uint64(56)  # The bits of leading zeros.
    write64(out, (digits | _ZEROS) >> skipped)
    return 8 - int64(skipped >> uint64(3))


@helper
def _write_integer(out: Pointer, value: int) -> int64:
    """Gives the length. A missing id's -1 comes at random, so the sign takes no branch."""
    out[0] = _MINUS
    length, magnitude = int64(value < 0), uint64(abs(int64(value)))
    if magnitude < uint64(10**8):
        return length + _write_short(out + length, magnitude)
    length += _write_short(out + length, magnitude // uint64(10**8))
    write64(out + length, _eight_digits(magnitude % uint64(10**8)) | _ZEROS)
    return length + 8


@kernel
def _join(
    start: int, stop: int, worker: int,
    cells: Pointer, rows: int, width: int, text_starts: Pointer, text: Pointer, delimiter: int,
    out: Pointer, end: Pointer,
) -> None:  # fmt: skip
    at = int64(0)
    for row in range(rows):
        for column in range(width):
            cell = cells + (column * (rows + 1) + row)
            if text_starts[column] < 0:
                at += _write_integer(out + at, cell[0])
            else:
                source, length = text + (text_starts[column] + cell[0]), cell[1] - cell[0]
                write64(out + at, read64(source))
                for done in range(8, length, 8):
                    write64(out + (at + done), read64(source + done))
                at += length
            out[at] = delimiter
            at += 1
        out[at - 1] = _NEWLINE
    end[0] = at
