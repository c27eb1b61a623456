"""One column of a batch, in any form, as flat values and the bounds of its lists."""

import math
import sys
from itertools import accumulate, chain, compress
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np

from longtail.hashing.columns import refuse_128_bits
from longtail.runtime.arrays import INT64, is_tensor
from longtail.runtime.id_columns import FLOAT_ADVICE

# The values, and [rows + 1] bounds. Without bounds, a row has one value, or one row of a matrix.
Cells: TypeAlias = tuple[Any, Any]

_INTEGERS, _LISTS = {int}, {list, tuple}
_SCALARS = {int, float, str, bytes, type(None)}


def read_cells(column: Any, name: str) -> Cells:
    """Ids or weights. A missing list is an empty one. The values' own type is not checked."""
    if (kind := type(column)) is list:
        return _from_list(column, name)
    if kind is np.ndarray and column.ndim == 1 and column.dtype.kind != "O":
        return column, None
    if is_tensor(column):
        return _from_tensor(column, name)
    if kind is tuple:
        return _from_tuple(column, name)
    library = kind.__module__.partition(".")[0]
    if hasattr(kind, "columns") or isinstance(column, str | bytes | dict | set | frozenset):
        raise _no_column(column, name)
    if library == "pandas" and isinstance(column.dtype, np.dtype):
        return read_cells(np.asarray(column), name)
    if library == "polars":
        refuse_128_bits(column, f"batch[{name!r}]")
        if column.dtype.is_integer() and not column.null_count():
            return column.to_numpy(), None
        if column.dtype.is_object():
            return _from_list(column.to_list(), name)
    speaks_arrow = hasattr(column, "__arrow_c_array__") or hasattr(column, "__arrow_c_stream__")
    if speaks_arrow or library == "pandas":
        from longtail.embedding import arrow_cells

        return arrow_cells.read(column, library, name) or _from_list(list(column), name)
    if hasattr(column, "__array__") or library == "array" or kind is memoryview:
        values = np.asanyarray(column)
        _check_dimensions(values.shape, name)
        is_objects = values.ndim == 1 and values.dtype.kind == "O"
        return _from_list(values.tolist(), name) if is_objects else (values, None)
    if not hasattr(column, "__len__"):
        raise _no_column(column, name)
    return _from_list(list(column), name)


def count_rows(values: Any, bounds: Any) -> Any:
    """`len` of a tensor would fix the size in an exported program."""
    if bounds is not None:
        return bounds.shape[0] - 1
    return values.shape[0] if is_tensor(values) else len(values)


def is_matrix(values: Any) -> bool:
    return getattr(values, "ndim", 1) == 2


def is_null(item: Any) -> bool:
    if isinstance(item, float | np.floating):
        return math.isnan(item)
    return item is None or item is getattr(sys.modules.get("pandas"), "NA", None)


def no_ids(floats: np.ndarray, name: str) -> np.ndarray:
    """Floats that are all NaN, or none at all, are how pandas and NumPy hold no ids."""
    if not np.isnan(np.ma.filled(floats, np.nan)).all():
        raise TypeError(
            f"batch[{name!r}] must be integers or text, not {floats.dtype}; {FLOAT_ADVICE}. "
            "pd.read_parquet keeps integers beside nulls with dtype_backend='pyarrow'"
        )
    return np.full(floats.shape, None)


def _no_column(column: Any, name: str) -> TypeError:
    return TypeError(
        f"batch[{name!r}] is the {type(column).__name__} {column!r:.60}, but a column has an entry "
        "for each row; pass a list or an array, of length 1 for one row"
    )


def _check_dimensions(shape: tuple[int, ...], name: str) -> None:
    if len(shape) not in (1, 2):
        raise ValueError(
            f"batch[{name!r}] has the shape {tuple(shape)}; pass [rows] for one value in each row, "
            "or [rows, length] for a list in each"
        )


def _from_tensor(column: Any, name: str) -> Cells:
    if not getattr(column, "is_nested", False):
        if column.ndim != 1:
            _check_dimensions(column.shape, name)
        return column, None
    if column.layout != sys.modules["torch"].jagged:
        return _from_list(list(column.unbind()), name)
    _check_dimensions(column.shape, name)
    if column.lengths() is not None:  # Its lists have gaps between them.
        column = column.contiguous()
    return column.values(), column.offsets()


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value)


def _from_tuple(column: tuple[Any, ...], name: str) -> Cells:
    """Rows that are lists are refused at any length: two of them would pass for the pair."""
    if len(column) == 2 and _is_array(column[0]) and _is_array(column[1]):
        values, offsets = column
        if values.ndim != 1 or offsets.ndim != 1 or offsets.shape[0] == 0:
            raise ValueError(
                f"batch[{name!r}] is (values, offsets) of the shapes {tuple(values.shape)} and "
                f"{tuple(offsets.shape)}; both are flat, and offsets has rows + 1 entries"
            )
        return values, offsets
    if any(map(_is_list, set(map(type, column)))):
        raise TypeError(
            f"batch[{name!r}] is a tuple of lists, but such a tuple must be (values, offsets), "
            "as two arrays or tensors; pass rows in a list"
        )
    return _from_list(list(column), name)


def _is_list(kind: type) -> bool:
    if kind in _SCALARS or issubclass(kind, str | bytes | bytearray | dict | np.generic):
        return False
    return hasattr(kind, "__len__") and hasattr(kind, "__getitem__")


def _from_list(rows: list[Any], name: str) -> Cells:
    if (kinds := set(map(type, rows))) == _INTEGERS:
        return _as_integers(rows), None
    if len(rows) == 1 and type(rows[0]) is list and set(map(type, rows[0])) == _INTEGERS:
        values = _as_integers(rows[0])  # A request's list. As a matrix it has no bounds to check.
        if type(values) is np.ndarray:
            return values[None], None
    if kinds <= _SCALARS or not (lists := set(filter(_is_list, kinds))):
        return rows, None
    if len(rows) == 2 and _may_be_offsets(*rows):
        raise ValueError(
            f"batch[{name!r}] is a list of two tensors, which may be two rows, or the (values, "
            "offsets) that a DataLoader has made a list; pass the pair as a tuple, or rows as lists"
        )
    if lists != kinds:
        rows = [
            row if type(row) in lists else _no_list(row, name, at) for at, row in enumerate(rows)
        ]
    try:
        lengths = list(map(len, rows))
    except TypeError as error:
        raise TypeError(
            f"batch[{name!r}] holds arrays or tensors of no dimension; stack them into one"
        ) from error
    bounds = np.fromiter(accumulate(lengths, initial=0), INT64, len(rows) + 1)
    if lists <= _LISTS:
        return _flat(list(chain.from_iterable(rows)), name), bounds
    return _joined(rows, lengths, name), bounds


def _may_be_offsets(values: Any, offsets: Any) -> bool:
    if not (is_tensor(values) and is_tensor(offsets) and values.ndim == offsets.ndim == 1):
        return False
    ends = offsets.tolist()
    return len(ends) > 1 and ends[0] == 0 and ends[-1] == len(values) and ends == sorted(ends)


def _as_integers(items: list[int]) -> Any:
    try:
        return np.array(items, INT64)
    except OverflowError:
        return items


def _no_list(row: Any, name: str, at: int) -> tuple[()]:
    if not is_null(row):
        raise TypeError(
            f"batch[{name!r}][{at}] is the {type(row).__name__} {row!r:.60}, among lists; "
            "give every row a list, or None"
        )
    return ()


def _flat(items: list[Any], name: str) -> Any:
    if (kinds := set(map(type, items))) == _INTEGERS:
        return _as_integers(items)
    if any(map(_is_list, kinds)):
        raise _too_deep(name)
    return items


def _joined(rows: list[Any], lengths: list[int], name: str) -> Any:
    """Lists among which are arrays or tensors. An empty one has no say in the type."""
    filled = list(compress(rows, lengths))
    if not filled:
        return next((row.reshape(-1).long() for row in rows if is_tensor(row)), [])
    kinds = set(map(type, filled))
    is_alike = kinds == {np.ndarray} or (len(kinds) == 1 and is_tensor(filled[0]))
    # Arrays of several types would be joined as floats.
    if is_alike and len(set(map(attrgetter("dtype", "ndim"), filled))) == 1:
        if filled[0].ndim != 1:
            raise _too_deep(name)
        if is_tensor(filled[0]):
            return sys.modules["torch"].cat(filled)
        values = np.concatenate(filled)
        return _flat(values.tolist(), name) if values.dtype.kind == "O" else values
    if any(getattr(row, "requires_grad", False) for row in filled):
        raise TypeError(
            f"batch[{name!r}] has a tensor that needs a gradient among other kinds of list; "
            "make every row a tensor of one type"
        )
    lists = (row.tolist() if hasattr(row, "tolist") else row for row in filled)
    return _flat(list(chain.from_iterable(lists)), name)


def _too_deep(name: str) -> TypeError:
    return TypeError(f"batch[{name!r}] holds lists of lists; give each row one flat list")
