"""Each node's predicted class, labels or numbers."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from longtail.io.node_output import check_finite, write_node_table, write_npy, write_npz


def write_classes(
    path: str, ids: np.ndarray, probabilities: np.ndarray, classes: Sequence[str],
    decide: Callable[[np.ndarray], np.ndarray], *, inputs: Sequence[str] = (),
    guard_formulas: bool = True,
) -> str | None:  # fmt: skip
    """As `write_node_vectors`. A `.npy` file holds only the probabilities.

    From rows of them, `decide` gives each one's class, or a row of whether it has each label.
    """
    check_finite(ids, probabilities, "prediction")
    suffix, is_multilabel = Path(path).suffix.lower(), decide(probabilities[:1]).ndim == 2
    if suffix == ".npy":
        return write_npy(path, ids, probabilities, inputs, guard_formulas)
    if suffix == ".npz":
        names, chosen = np.array(classes, object), decide(probabilities)
        label = {"labels": chosen} if is_multilabel else {"label": names[chosen]}
        write_npz(path, inputs, id=ids, **label, probability=probabilities, classes=names)
        return None
    first = ("labels", pa.list_(pa.string())) if is_multilabel else ("label", pa.string())
    fields = [first, *((f"p_{name}", pa.float32()) for name in classes)]
    labels = pa.array(classes, pa.string())

    def columns(rows: slice) -> list[pa.Array]:
        chosen = decide(chances := np.asarray(probabilities[rows]))
        label = _lists(labels, chosen) if is_multilabel else labels.take(chosen)
        return [label, *map(pa.array, chances.T.copy())]

    row_bytes = probabilities[:1].nbytes + (sum if is_multilabel else max)(map(len, classes))
    write_node_table(path, ids, fields, columns, row_bytes, inputs, guard_formulas)
    return None


def write_numbers(
    path: str, ids: np.ndarray, values: np.ndarray, targets: Sequence[str], *,
    inputs: Sequence[str] = (), guard_formulas: bool = True,
) -> str | None:  # fmt: skip
    """As `write_node_vectors`, for float64 [nodes, targets]."""
    check_finite(ids, values, "prediction")
    suffix = Path(path).suffix.lower()
    if suffix == ".npy":
        return write_npy(path, ids, values, inputs, guard_formulas)
    if suffix == ".npz":
        write_npz(path, inputs, id=ids, prediction=values, targets=np.array(targets, object))
        return None
    fields = [(f"predicted_{name}", pa.float64()) for name in targets]

    def columns(rows: slice) -> list[pa.Array]:
        return list(map(pa.array, values[rows].T.copy()))

    write_node_table(path, ids, fields, columns, values[:1].nbytes, inputs, guard_formulas)
    return None


def _lists(labels: pa.Array, chosen: np.ndarray) -> pa.Array:
    offsets = np.concatenate([[0], chosen.sum(axis=1).cumsum()]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, labels.take(chosen.nonzero()[1]))
