"""The forms in which kernels read ids. Each can be sliced by rows without a copy."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np

from longtail.runtime.concurrency import cached_property

FLOAT_ADVICE = (
    "a float has already lost a large id's low digits. Read the ids as integers or text "
    "(in pandas, dtype='Int64' or dtype=str keeps missing values); cast only if they are exact"
)


@dataclass
class Text:
    """Row i is `data[starts[i]:ends[i]]`."""

    starts: np.ndarray
    ends: np.ndarray
    data: np.ndarray

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | np.ndarray) -> "Text":
        return Text(self.starts[rows], self.ends[rows], self.data)


@dataclass
class Views:
    """Arrow's string views."""

    views: np.ndarray  # int32 [rows, 4]: the length, then 12 bytes, or (prefix, buffer, offset).
    buffers: np.ndarray  # int64 [buffers, 2]: the address and the size.
    source: Any  # The Arrow array, which keeps those addresses alive.

    def __len__(self) -> int:
        return len(self.views)

    def __getitem__(self, rows: slice | np.ndarray) -> "Views":
        return Views(self.views[rows], self.buffers, self.source)

    def are_sound(self) -> bool:
        """Whether the only views that point nowhere are those of nulls, which Arrow allows."""
        try:
            self.source.validate(full=True)
        except (ValueError, IndexError):
            return False
        return True


@dataclass
class DictionaryEncoded:
    """Row i is `dictionary[codes[i]]`."""

    codes: np.ndarray
    dictionary: Text | Views

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | np.ndarray) -> "DictionaryEncoded":
        return DictionaryEncoded(self.codes[rows], self.dictionary)


Piece: TypeAlias = np.ndarray | Text | Views | DictionaryEncoded  # An array holds integers.


@dataclass
class Column:
    """Ids of any shape, flat and in pieces. A missing row holds some harmless value."""

    shape: tuple[int, ...]
    pieces: list[Piece]  # On a device, one buffer of integers.
    dtype: np.dtype | None  # The integer type; None for text, or where no row shows a type.
    missing: np.ndarray | None = None  # Flat booleans; None unless a row is missing.

    @cached_property
    def _firsts(self) -> list[int]:
        return [0, *accumulate(map(len, self.pieces))]

    @property
    def size(self) -> int:
        return self._firsts[-1]

    @property
    def nbytes(self) -> int:
        return sum(map(_nbytes, self.pieces))

    def between(self, start: int, stop: int) -> Iterator[tuple[int, Piece]]:
        """The pieces cut to a range of rows, each with its first row, counted from `start`."""
        for index in range(bisect_right(self._firsts, start) - 1, len(self.pieces)):
            first = self._firsts[index]
            if first >= stop:
                return
            yield max(first - start, 0), self.pieces[index][max(start - first, 0) : stop - first]

    def overlaps(self, other: np.ndarray) -> bool:
        held = (values for piece in self.pieces for values in _arrays(piece))
        return any(np.may_share_memory(values, other) for values in held)

    def value(self, row: int) -> int | str:
        """One row, to show to a person."""
        index = bisect_right(self._firsts, row) - 1
        return _value(self.pieces[index], row - self._firsts[index])


def position(name: str, row: int, shape: tuple[int, ...]) -> str:
    """How a message names a flat row: `ids[2, 5]`."""
    return f"{name}[{', '.join(map(str, np.unravel_index(row, shape)))}]" if shape else name


def empty_text(rows: int) -> Text:
    zeros = np.zeros(rows, np.int64)
    return Text(zeros, zeros, np.empty(0, np.uint8))


def _arrays(piece: Piece) -> list[np.ndarray]:
    if isinstance(piece, DictionaryEncoded):
        return [piece.codes, *_arrays(piece.dictionary)]
    if isinstance(piece, Views):
        return [np.frombuffer(buffer, np.uint8) for buffer in piece.source.buffers() if buffer]
    return [piece.starts, piece.ends, piece.data] if isinstance(piece, Text) else [piece]


def _nbytes(piece: Piece) -> int:
    if isinstance(piece, DictionaryEncoded):
        return piece.codes.nbytes + _nbytes(piece.dictionary)
    if isinstance(piece, Views):
        return piece.views.nbytes + int(piece.buffers[:, 1].sum())
    if isinstance(piece, Text):
        return piece.starts.nbytes + (int(piece.ends[-1] - piece.starts[0]) if len(piece) else 0)
    return piece.nbytes


def _value(piece: Piece, row: int) -> int | str:
    if isinstance(piece, np.ndarray):
        return int(piece[row])
    if isinstance(piece, DictionaryEncoded):
        return _value(piece.dictionary, int(piece.codes[row]))
    if isinstance(piece, Views):
        text = piece.source[row].as_py()
    else:
        text = piece.data[piece.starts[row] : piece.ends[row]].tobytes()
    return text if isinstance(text, str) else text.decode(errors="backslashreplace")
