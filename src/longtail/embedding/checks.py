"""Checks of a lookup's arguments."""

import math
from typing import Any

import numpy as np

from longtail.runtime.arrays import HALF_TYPES, accumulator, as_floats, as_input, convert
from longtail.runtime.pieces import position

MODES = ("sum", "mean", "max")


def mode(value: Any) -> str:
    if not isinstance(value, str) or value not in MODES:
        raise ValueError(f"mode must be one of {', '.join(MODES)}, not {value!r}")
    return value


def table(weight: Any, num_slots: int | None) -> np.ndarray:
    return table_shape(as_floats(weight, "weight"), num_slots)


def table_shape(values: Any, num_slots: int | None) -> Any:
    if values.ndim != 2 or values.shape[1] == 0:
        shape = tuple(values.shape)
        raise ValueError(f"weight must have the shape (rows, dim), dim > 0, not {shape}")
    if num_slots not in (None, len(values)):
        raise ValueError(
            f"weight has {len(values)} rows, but the hasher has {num_slots} slots; "
            "use the hasher that the weights were trained with"
        )
    return values


def bag_bounds(shape: tuple[int, ...], offsets: Any, include_last_offset: bool) -> np.ndarray:
    """int64 [bags + 1], on memory of its own: bag b is the flat ids from [b] to [b + 1]."""
    if len(shape) == 2 and offsets is None:
        return np.arange(shape[0] + 1, dtype=np.int64) * shape[1]
    if len(shape) != 1 or offsets is None:
        raise ValueError(
            f"ids has the shape {shape} and offsets is {'None' if offsets is None else 'given'}; "
            "pass flat ids with offsets, or a matrix with one bag in each row and no offsets"
        )
    starts, size = as_input(offsets, "offsets"), shape[0]
    if starts.ndim != 1:
        raise ValueError(f"offsets must have one dimension, not the shape {starts.shape}")
    if starts.size == 0:
        if size or include_last_offset:
            raise ValueError("offsets is empty, but must start with 0, where the first bag does")
        return np.zeros(1, np.int64)
    if starts.dtype.kind not in "iu":
        raise TypeError(f"offsets must hold integers, not {starts.dtype}; convert them first")
    if starts[0] != 0:
        raise ValueError(f"offsets[0] is {starts[0]}, but the first bag starts at 0")
    if (falls := starts[1:] < starts[:-1]).any():
        at = int(falls.argmax()) + 1
        raise ValueError(
            f"offsets[{at}] is {starts[at]} after {starts[at - 1]}, but offsets must not decrease; "
            "they are where the bags start, not their lengths"
        )
    last = int(starts[-1])
    if last > size or (include_last_offset and last != size):
        rule = "with include_last_offset it must be" if include_last_offset else "it cannot exceed"
        raise ValueError(f"offsets[{starts.size - 1}] is {last}, but {rule} len(ids), {size}")
    bounds = np.full(starts.size + (not include_last_offset), size, np.int64)
    bounds[: starts.size] = starts
    return bounds


def single_bounds(shape: tuple[int, ...]) -> np.ndarray:
    """Each id in a bag of its own."""
    return np.arange(math.prod(shape) + 1, dtype=np.int64)


def sample_weights(value: Any, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray | None:
    """One flat weight for each id, in the type that a table of `dtype` is summed in."""
    if value is None:
        return None
    values = as_input(value, "per_sample_weights")
    if values.dtype not in HALF_TYPES and values.dtype.kind not in "fiub":
        raise TypeError(f"per_sample_weights must hold real numbers, not {values.dtype}")
    if values.shape != shape:
        raise ValueError(
            f"per_sample_weights must have the shape of ids, {shape}, not {values.shape}"
        )
    return convert(values, accumulator(dtype)).reshape(-1)


def refuse_stray_slots(slots: np.ndarray, num_rows: int) -> None:
    if (stray := (slots < -1) | (slots >= num_rows)).any():
        at = int(stray.argmax())
        raise ValueError(
            f"{position('ids', at, slots.shape)} is {slots.flat[at]}, but a ready slot must be a "
            f"row of weight, below {num_rows}, or -1 for a missing id; raw ids need a hasher"
        )
