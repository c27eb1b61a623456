"""Each node's predicted class, and the probability of every class."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from longtail.io.node_output import write_node_vectors
from longtail.io.pipeline import ordered_map
from longtail.io.writing import table_format, table_writer
from longtail.runtime.saving import atomic_write

_VALUES_IN_A_CHUNK = 1 << 20


def write_predictions(
    path: str, ids: np.ndarray, probabilities: np.ndarray, classes: Sequence[str], *,
    inputs: Sequence[str] = (), guard_formulas: bool = True,
) -> str | None:  # fmt: skip
    """As `write_node_vectors`. A `.npy` file holds only the probabilities."""
    suffix = Path(path).suffix.lower()
    if suffix == ".npy":
        return write_node_vectors(
            path, ids, probabilities, inputs=inputs, guard_formulas=guard_formulas
        )
    if suffix == ".npz":
        names = np.array(classes)
        with atomic_write(path, inputs=inputs) as temporary, temporary.open("wb") as file:
            np.savez(
                file, id=ids.astype(str) if ids.dtype == object else ids,
                label=names[probabilities.argmax(axis=1)], probability=probabilities, classes=names,
            )  # fmt: skip
        return None
    id_type = pa.string() if ids.dtype == object else pa.from_numpy_dtype(ids.dtype)
    fields = [(f"p_{name}", pa.float32()) for name in classes]
    schema = pa.schema([("id", id_type), ("label", pa.string()), *fields])
    labels, step = pa.array(classes, pa.string()), max(1, _VALUES_IN_A_CHUNK // len(schema))

    def columns(start: int) -> list[pa.Array]:
        rows = np.asarray(probabilities[start : start + step])
        nodes = pa.array(ids[start : start + step], id_type)
        return [nodes, labels.take(rows.argmax(axis=1)), *map(pa.array, rows.T.copy())]

    format = table_format(path, None)
    with table_writer(path, schema, format, inputs=inputs, guard_formulas=guard_formulas) as writer:
        starts = range(0, len(ids), step)
        for encoded in ordered_map(lambda start: writer.encode(columns(start)), starts):
            writer.write(encoded)
    return None
