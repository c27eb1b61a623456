"""A vector for each node, saved so that every row can be traced to its id."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, starmap
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from longtail.io.pipeline import ordered_map
from longtail.io.writing import table_format, table_writer
from longtail.runtime.capacity import check_fits_memory
from longtail.runtime.saving import atomic_write, check_output

_BYTES_IN_A_CHUNK = 1 << 22
# Text in an .npz file is padded to its longest. So much padding is always allowed; more is refused
# if it makes the text that many times larger.
_HARMLESS_PADDING, _MOST_GROWTH = 1 << 30, 100


def check_node_output(path: str, inputs: Sequence[str]) -> None:
    suffix = Path(path).suffix.lower()
    if suffix == ".npy":
        check_output(ids_file(path), inputs)
    elif suffix != ".npz":
        table_format(path, None, others=".npy, .npz, ")
    if path != "-":
        check_output(path, inputs)


def write_node_vectors(
    path: str, ids: np.ndarray, vectors: np.ndarray, *, inputs: Sequence[str] = (),
    guard_formulas: bool = True,
) -> str | None:  # fmt: skip
    """Gives the name of the file of ids beside a `.npy` file, which has no room for them."""
    check_finite(ids, vectors, "embedding")
    suffix = Path(path).suffix.lower()
    if suffix == ".npy":
        return write_npy(path, ids, vectors, inputs, guard_formulas)
    if suffix == ".npz":
        write_npz(path, inputs, id=ids, embedding=vectors)
    else:
        _write_vectors(path, ids, vectors, inputs, guard_formulas)
    return None


def check_finite(ids: np.ndarray, values: np.ndarray, what: str) -> None:
    step = max(1, _BYTES_IN_A_CHUNK // max(values[:1].nbytes, 1))
    for start in range(0, len(values), step):
        if not (is_finite := np.isfinite(values[start : start + step])).all():
            node = ids[start + is_finite.all(axis=1).argmin()]
            raise ValueError(
                f"the {what} of node {str(node)!r:.80} is not finite, so nothing was written: "
                "scale down the features or edge weights near it, which overflow float32; or, if "
                "a --model's own weights are to blame, train it again with a lower --lr"
            )


def write_npy(
    path: str, ids: np.ndarray, values: np.ndarray, inputs: Sequence[str], guard_formulas: bool
) -> str:
    values = np.ascontiguousarray(values)
    with atomic_write(path, inputs=inputs) as temporary:
        with temporary.open("wb") as file:  # `np.save` does not say why a write failed.
            npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(values))
            file.write(values.data)
        _write_vectors(ids_file(path), ids, values[:, :0], inputs, guard_formulas)
    return ids_file(path)


def write_npz(path: str, inputs: Sequence[str], **arrays: np.ndarray) -> None:
    """Arrays of objects are text."""
    stored: dict[str, Any] = {
        name: _padded(values, name, path) if values.dtype == object else values
        for name, values in arrays.items()
    }
    with atomic_write(path, inputs=inputs) as temporary, temporary.open("wb") as file:
        np.savez(file, **stored)


def _padded(texts: np.ndarray, name: str, path: str) -> np.ndarray:
    lengths = _lengths(texts)
    longest = int(lengths.max(initial=0))
    size = 4 * longest * len(texts)
    what = f"{path} pads each {name} to the longest, of {longest:,} characters, so {len(texts):,}"
    way_out = "write .parquet or .csv instead"
    if size > max(_HARMLESS_PADDING, _MOST_GROWTH * 4 * int(lengths.sum())):
        raise ValueError(f"{what} would take {size / 2**30:,.1f} GiB; {way_out}")
    check_fits_memory(size, what, way_out)
    return texts.astype(str)


def _lengths(texts: np.ndarray) -> np.ndarray:
    return np.fromiter(map(len, texts), np.int64, len(texts))


def write_node_table(
    path: str, ids: np.ndarray, fields: Sequence[tuple[str, pa.DataType]],
    columns: Callable[[slice], list[pa.Array]], row_bytes: int, inputs: Sequence[str],
    guard_formulas: bool,
) -> None:  # fmt: skip
    """The ids, then `fields`, of which `columns` gives some rows of at most `row_bytes` each."""
    id_type = pa.string() if ids.dtype == object else pa.from_numpy_dtype(ids.dtype)
    schema, format = pa.schema([("id", id_type), *fields]), table_format(path, None)
    with table_writer(path, schema, format, inputs=inputs, guard_formulas=guard_formulas) as writer:

        def encode(rows: slice) -> Any:
            return writer.encode([pa.array(ids[rows], id_type), *columns(rows)])

        for encoded in ordered_map(encode, _chunks(ids, row_bytes + ids.itemsize)):
            writer.write(encoded)


def _chunks(ids: np.ndarray, row_bytes: int) -> Iterator[slice]:
    """Cut by size, since an id may be megabytes long."""
    step = max(1, _BYTES_IN_A_CHUNK // row_bytes)
    for start in range(0, len(ids), step):
        cuts = [start, min(start + step, len(ids))]
        if ids.dtype == object:
            filled = _lengths(ids[start : start + step]).cumsum() // _BYTES_IN_A_CHUNK
            cuts[1:1] = (start + 1 + np.flatnonzero(np.diff(filled))).tolist()
        yield from starmap(slice, pairwise(cuts))


def ids_file(path: str) -> str:
    return str(Path(path).with_suffix(".ids.csv"))


def _write_vectors(
    path: str, ids: np.ndarray, vectors: np.ndarray, inputs: Sequence[str], guard_formulas: bool
) -> None:
    as_lists, width = table_format(path, None) in ("parquet", "arrow"), vectors.shape[1]
    value = pa.from_numpy_dtype(vectors.dtype)
    if as_lists:
        fields = [("embedding", pa.list_(value, width))]
    else:
        fields = [(f"z{index}", value) for index in range(width)]

    def columns(rows: slice) -> list[pa.Array]:
        if as_lists:
            return [pa.FixedSizeListArray.from_arrays(vectors[rows].ravel(), width)]
        return list(map(pa.array, vectors[rows].T.copy()))

    write_node_table(path, ids, fields, columns, vectors[:1].nbytes, inputs, guard_formulas)
