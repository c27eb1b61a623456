"""Each node's predicted class, and the probability of every class."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from longtail.io.node_output import check_finite, write_node_table, write_npy, write_npz


def write_predictions(
    path: str, ids: np.ndarray, probabilities: np.ndarray, classes: Sequence[str], *,
    inputs: Sequence[str] = (), guard_formulas: bool = True,
) -> str | None:  # fmt: skip
    """As `write_node_vectors`. A `.npy` file holds only the probabilities."""
    check_finite(ids, probabilities, "prediction")
    suffix = Path(path).suffix.lower()
    if suffix == ".npy":
        return write_npy(path, ids, probabilities, inputs, guard_formulas)
    if suffix == ".npz":
        names = np.array(classes, object)
        best = names[probabilities.argmax(axis=1)]
        write_npz(path, inputs, id=ids, label=best, probability=probabilities, classes=names)
        return None
    fields = [("label", pa.string()), *((f"p_{name}", pa.float32()) for name in classes)]
    labels = pa.array(classes, pa.string())

    def columns(rows: slice) -> list[pa.Array]:
        chances = np.asarray(probabilities[rows])
        return [labels.take(chances.argmax(axis=1)), *map(pa.array, chances.T.copy())]

    row_bytes = probabilities[:1].nbytes + max(map(len, classes))
    write_node_table(path, ids, fields, columns, row_bytes, inputs, guard_formulas)
    return None
