"""A vector for each node, saved so that every row can be traced to its id."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from longtail.io.pipeline import ordered_map
from longtail.io.writing import table_format, table_writer
from longtail.runtime.saving import atomic_write, check_output

_VALUES_IN_A_CHUNK = 1 << 20


def check_node_output(path: str, inputs: Sequence[str]) -> None:
    suffix = Path(path).suffix.lower()
    if suffix == ".npy":
        check_output(_ids_file(path), inputs)
    elif suffix != ".npz":
        table_format(path, None, others=".npy, .npz, ")
    if path != "-":
        check_output(path, inputs)


def write_node_vectors(
    path: str, ids: np.ndarray, vectors: np.ndarray, *, inputs: Sequence[str] = (),
    guard_formulas: bool = True,
) -> str | None:  # fmt: skip
    """Gives the name of the file of ids beside a `.npy` file, which has no room for them."""
    suffix = Path(path).suffix.lower()
    if suffix == ".npy":
        with atomic_write(path, inputs=inputs) as temporary:
            with temporary.open("wb") as file:
                np.save(file, vectors)
            _write_table(_ids_file(path), ids, vectors[:, :0], inputs, guard_formulas)
        return _ids_file(path)
    if suffix == ".npz":
        with atomic_write(path, inputs=inputs) as temporary, temporary.open("wb") as file:
            np.savez(file, id=ids.astype(str) if ids.dtype == object else ids, embedding=vectors)
    else:
        _write_table(path, ids, vectors, inputs, guard_formulas)
    return None


def _ids_file(path: str) -> str:
    return str(Path(path).with_suffix(".ids.csv"))


def _write_table(
    path: str, ids: np.ndarray, vectors: np.ndarray, inputs: Sequence[str], guard_formulas: bool
) -> None:
    format, width = table_format(path, None), vectors.shape[1]
    as_lists = format in ("parquet", "arrow")
    value = pa.from_numpy_dtype(vectors.dtype)
    id_type = pa.string() if ids.dtype == object else pa.from_numpy_dtype(ids.dtype)
    if as_lists:
        fields = [("embedding", pa.list_(value, width))]
    else:
        fields = [(f"z{index}", value) for index in range(width)]
    schema = pa.schema([("id", id_type), *fields])
    step = max(1, _VALUES_IN_A_CHUNK // (width + 1))

    def columns(start: int) -> list[pa.Array]:
        names, rows = pa.array(ids[start : start + step], id_type), vectors[start : start + step]
        if as_lists:
            return [names, pa.FixedSizeListArray.from_arrays(rows.ravel(), width)]
        return [names, *map(pa.array, rows.T.copy())]

    with table_writer(path, schema, format, inputs=inputs, guard_formulas=guard_formulas) as writer:
        starts = range(0, len(ids), step)
        for encoded in ordered_map(lambda start: writer.encode(columns(start)), starts):
            writer.write(encoded)
