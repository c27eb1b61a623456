"""A column of weights, matched to the column of ids that it goes with."""

import numbers
from typing import Any

import numpy as np

from longtail.embedding import checks
from longtail.embedding.addressing import Addressing
from longtail.embedding.cells import Cells, count_rows, is_matrix, is_null, read_cells
from longtail.embedding.columns import in_column
from longtail.hashing.recipes import RECIPES
from longtail.runtime.arrays import FLOAT64, INT64, is_tensor
from longtail.runtime.dispatch import front_end, host, uncompiled


def read_weights(
    column: Any, name: str, id_cells: Cells, ids_name: str, addressing: Addressing, is_flat: bool
) -> Any:
    """One weight for each of the ids in `id_cells`, in their shape.

    `is_flat` says that the ids came as values and offsets. The weights then need no offsets.
    """
    (ids, bounds), (weights, weight_bounds) = id_cells, read_cells(column, name)
    if not is_tensor(weights):
        weights = _as_reals(weights, name)
    if weight_bounds is bounds or (is_flat and weight_bounds is None and weights.ndim == 1):
        shape = ids.shape if hasattr(ids, "ndim") else (len(ids),)
        if weights.shape != shape:
            weights = _matched(weights, weight_bounds, name, id_cells, ids_name, is_flat)
    else:
        weights = _matched(weights, weight_bounds, name, id_cells, ids_name, is_flat)
    if is_tensor(weights):
        return weights
    return _without_nulls(weights, name, id_cells, ids_name, addressing)


def _as_reals(values: Any, name: str) -> np.ndarray:
    """With NaN for a null."""
    if not isinstance(values, list | np.ndarray):
        from longtail.embedding import arrow_cells

        return arrow_cells.as_reals(values, name)
    if isinstance(values, np.ndarray):
        if values.dtype.kind == "O":
            return _as_reals(values.ravel().tolist(), name).reshape(values.shape)
        if values.dtype.kind not in "fiub":
            raise TypeError(f"batch[{name!r}] must hold real numbers, not {values.dtype}")
        is_masked = isinstance(values, np.ma.MaskedArray)
        return np.ma.filled(values.astype(FLOAT64), np.nan) if is_masked else values
    if not set(map(type, values)) <= {float, int, type(None)}:
        values = [None if is_null(value) else value for value in values]
        for value in values:
            if not (value is None or isinstance(value, numbers.Real | np.bool_)):
                raise TypeError(f"batch[{name!r}] must hold real numbers, not {value!r:.60}")
    return np.array(values, FLOAT64)


@uncompiled
def _matched(
    weights: Any, weight_bounds: Any, name: str, id_cells: Cells, ids_name: str, is_flat: bool
) -> Any:
    """The weights in the ids' shape, if each row has as many as it has ids."""
    ids, bounds = id_cells
    size = ids.shape[0] * ids.shape[1] if is_matrix(ids) else len(ids)
    has_lists = weight_bounds is not None or is_matrix(weights)
    if is_flat and (weight_bounds is bounds or not has_lists):
        raise ValueError(
            f"batch[{name!r}] has {len(weights)} weights, but batch[{ids_name!r}] has {size} "
            "values; give each id one weight"
        )
    ours, theirs = _lengths(weights, weight_bounds, name), _lengths(ids, bounds, ids_name)
    if len(ours) != len(theirs):
        raise ValueError(
            f"batch[{name!r}] has {len(ours)} rows, but batch[{ids_name!r}] has {len(theirs)}; "
            "give all columns the same rows"
        )
    # Nulls alone do not show whether a column is one of lists.
    if not has_lists and not size and not is_tensor(weights) and np.isnan(weights).all():
        return weights[:0].reshape(ids.shape if is_matrix(ids) else 0)
    if not ours.any() and bounds is None and not is_matrix(ids):
        return np.full(size, np.nan)
    if (differ := ours != theirs).any():
        row = int(differ.argmax())
        raise ValueError(
            f"batch[{name!r}][{row}] has {ours[row]} weights, but batch[{ids_name!r}][{row}] has "
            f"{theirs[row]} ids; give each id one weight"
        )
    return weights.reshape(ids.shape if is_matrix(ids) else -1)


def _lengths(values: Any, bounds: Any, name: str) -> np.ndarray:
    if bounds is None:
        return np.full(count_rows(values, None), values.shape[1] if is_matrix(values) else 1, INT64)
    try:  # No lookup will see the weights' offsets.
        bounds = checks.bag_bounds(host(), (len(values),), _on_host(bounds, "offsets"), True)
    except (TypeError, ValueError) as error:
        raise in_column(name, error) from None
    return np.diff(bounds)


def _on_host(values: Any, name: str) -> Any:
    tensors = front_end("tensors", values)
    return tensors.to_host(values, name) if tensors else values


def _without_nulls(
    weights: np.ndarray, name: str, id_cells: Cells, ids_name: str, addressing: Addressing
) -> np.ndarray:
    """Only a missing id may lack a weight."""
    if weights.dtype.kind != "f" or not (is_gap := np.isnan(weights)).any():
        return weights
    ids, bounds = id_cells
    try:
        values, needs_one = addressing._as_ids(_on_host(ids, "ids"))
    except (TypeError, ValueError):
        return weights  # The lookup refuses these ids, and says why.
    if not addressing.has_table and RECIPES[addressing.hasher.recipe].skips_missing:
        needs_one = np.ones_like(needs_one)  # Spark gives a null a slot.
    if addressing.padding_id is not None:
        needs_one = needs_one & (values != addressing._padding)
    if (lacks := is_gap & needs_one).any():
        row = int(np.argwhere(lacks)[0, 0])
        if bounds is not None:
            row = int(np.searchsorted(_on_host(bounds, "offsets"), row, "right")) - 1
        raise ValueError(
            f"batch[{name!r}][{row}] has a null or NaN for an id of batch[{ids_name!r}]; "
            "give that id a weight, or drop it"
        )
    return np.where(is_gap, 0, weights)
