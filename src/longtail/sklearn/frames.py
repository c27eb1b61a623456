"""Hashing a table column by column, into the entries of its rows as dicts."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longtail.hashing import Hasher
from longtail.hashing.arrow import as_chunks
from longtail.hashing.columns import refuse_128_bits
from longtail.runtime.arguments import address
from longtail.runtime.arrays import as_input
from longtail.runtime.kernel import kernel
from longtail.runtime.memory import Pointer, reinterpret
from longtail.runtime.unaligned import bytes_at
from longtail.sklearn.matrix import Entries

_TEXT = pa.large_string()
_TEXTS = (pa.string(), _TEXT, pa.string_view(), pa.null())
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


@kernel
def _interleave(
    start: int, stop: int, worker: int, columns: Pointer, count: int, out: Entries
) -> None:
    """`columns` has the three addresses of each one's entries. A zero is written, but not kept."""
    at = 0
    for row in range(start, stop):
        for column in range(count):
            bounds = reinterpret(bytes_at(columns[3 * column]), np.int64)
            slots = reinterpret(bytes_at(columns[3 * column + 1]), np.int32)
            values = reinterpret(bytes_at(columns[3 * column + 2]), np.float64)
            i = bounds[row]
            while i < bounds[row + 1]:
                out.slots[at], out.values[at] = slots[i], values[i]
                at, i = at + (values[i] != 0), i + 1
        out.bounds[row + 1] = at


def hash_frame(frame: Any, n_features: int, signed: bool) -> Entries:
    if not hasattr(frame, "__len__"):
        raise TypeError(
            f"raw_X is a {type(frame).__name__}, not a table in memory; collect it first"
        )
    hasher = Hasher(n_features, recipe="sklearn")
    one_each = np.arange(len(frame) + 1, dtype=np.int64)
    columns = [_hash_column(*column, one_each, hasher, signed) for column in _columns(frame)]
    size = sum(np.count_nonzero(column.values != 0) for column in columns)
    out = Entries(np.zeros_like(one_each), np.empty(size + 1, np.int32), np.empty(size + 1))
    addresses = np.array([list(map(address, column)) for column in columns], np.int64)
    _interleave.run(len(frame), addresses, len(columns), out)
    return Entries(out.bounds, out.slots[:size], out.values[:size])


def _columns(frame: Any) -> Iterator[tuple[Any, Any]]:
    """Each column's name and its ChunkedArray."""
    names = list(frame.column_names if hasattr(frame, "column_names") else frame.columns)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"raw_X has more than one column called {repeated[0]!r}; rename them")
    for name in names:
        cells = frame[name]
        library = "pandas" if hasattr(cells, "iloc") else type(cells).__module__.partition(".")[0]
        if library == "polars":
            refuse_128_bits(cells, f"column {name!r} of raw_X")
        if (chunks := as_chunks(cells, library)) is None and cells.dtype.kind in "biuf":
            # Arrow takes no sparse, big-endian or extended numbers.
            chunks = pa.chunked_array([pa.array(cells.to_numpy(np.float64), from_pandas=True)])
        if chunks is None:
            raise TypeError(
                f"column {name!r} of raw_X holds values that share no type; convert it, as with "
                '.astype("string"), or pass the rows as dicts'
            )
        if len(chunks) != len(frame):  # The kernel trusts it.
            raise ValueError(
                f"column {name!r} of raw_X has {len(chunks)} cells, but raw_X has {len(frame)} "
                "rows; pass a pandas, Polars or Arrow table"
            )
        yield name, chunks


def _decoded(cells: Any) -> Any:
    """An array without its dictionary, and any text in the one type that can be joined."""
    if pa.types.is_dictionary(cells.type):
        return _decoded(cells.dictionary).take(cells.indices)
    return cells.cast(_TEXT) if cells.type in _TEXTS else cells


def _hash_column(
    name: Any, cells: Any, bounds: np.ndarray, hasher: Hasher, signed: bool
) -> Entries:
    """An entry for each cell, or for each item of a list. A null has the value 0."""
    kind, has_lists = cells.type, isinstance(cells.type, _LISTS)
    if has_lists:
        lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
        bounds, cells = np.append(0, lengths.cumsum(dtype=np.int64)), pc.list_flatten(cells)
    cells = pa.chunked_array([_decoded(chunk) for chunk in cells.chunks or [pa.nulls(0)]])
    if cells.type == _TEXT:
        prefix, nothing = pa.scalar(f"{name!s}=", _TEXT), pa.scalar("", _TEXT)
        slots, signs = hasher.with_signs(pc.binary_join_element_wise(prefix, cells, nothing))
        numbers = (slots >= 0).astype(np.float64)
    elif has_lists or (numbers := _numbers(cells)) is None:
        raise TypeError(
            f"column {name!r} of raw_X is {kind}, but must hold numbers, text or lists of text; "
            "convert it or leave it out"
        )
    elif isinstance(name, str | bytes):
        slot, signs = hasher.with_signs([name])
        slots = slot.repeat(len(numbers))
    else:
        raise TypeError(f"feature names must be strings, but raw_X has a column {name!r}")
    return Entries(bounds, slots, numbers * signs if signed else as_input(numbers, "raw_X"))


def _numbers(cells: Any) -> np.ndarray | None:
    """Each cell's `float`, and 0 for a null; None if they are no numbers."""
    kind = cells.type
    if pa.types.is_decimal(kind):
        cells = cells.cast(_TEXT)  # Arrow's own cast does not round to the nearest.
    elif not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_()):
        return None
    return cells.cast(pa.float64(), safe=False).fill_null(0).to_numpy()
