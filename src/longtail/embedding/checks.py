"""Checks of a lookup's arguments."""

import math
import numbers
from typing import Any

import numpy as np

from longtail.runtime.arrays import INT64, accumulator, type_name
from longtail.runtime.backend import Backend, Buffer
from longtail.runtime.buffers import as_floats, as_reals, filled, widened
from longtail.runtime.id_columns import position

_MODES = ("sum", "mean", "max")


def mode(value: Any) -> str:
    if not isinstance(value, str) or value not in _MODES:
        raise ValueError(f"mode must be one of {', '.join(_MODES)}, not {value!r}")
    return value


def init_std(value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"init_std must be a number of at least 0, not {value!r}")
    return float(value)


def table(on: Backend, weight: Any, num_slots: int | None) -> Buffer:
    values = as_floats(on, weight, "weight")
    if values.ndim != 2 or values.shape[1] == 0:
        shape = tuple(values.shape)
        raise ValueError(f"weight must have the shape (rows, dim), dim > 0, not {shape}")
    num_rows(len(values), num_slots)
    return values


def num_rows(count: int, num_slots: int | None) -> None:
    if num_slots not in (None, count):
        raise ValueError(
            f"weight has {count} rows, but the hasher has {num_slots} slots; "
            "use the hasher that the weights were trained with"
        )


def bag_bounds(
    on: Backend, shape: tuple[int, ...], offsets: Any, include_last_offset: bool
) -> Buffer:
    """int64 [bags + 1], on memory of its own: bag b is the flat ids from [b] to [b + 1]."""
    if len(shape) != 1 or offsets is None:
        raise neither_flat_nor_even(shape, offsets)
    starts, size = on.read(offsets, "offsets"), shape[0]
    if starts.ndim != 1:
        raise ValueError(f"offsets must have one dimension, not the shape {tuple(starts.shape)}")
    if not len(starts):
        if size or include_last_offset:
            raise ValueError("offsets is empty, but must start with 0, where the first bag does")
        return even_bounds(on, 0, 0)
    if (dtype := on.dtype(starts)).kind not in "iu":
        raise TypeError(f"offsets must hold integers, not {type_name(dtype)}; convert them first")
    bounds = filled(on, (len(starts) + (not include_last_offset),), INT64, size)
    bounds[: len(starts)] = widened(on, starts)
    lowest, highest, least_step = on.range_and_order(bounds)
    if lowest == 0 and highest == size and least_step >= 0:
        return bounds
    found = on.download(starts)  # Only bad input goes to the host.
    if found[0] != 0:
        raise ValueError(f"offsets[0] is {found[0]}, but the first bag starts at 0")
    if (falls := found[1:] < found[:-1]).any():
        at = int(falls.argmax()) + 1
        raise ValueError(
            f"offsets[{at}] is {found[at]} after {found[at - 1]}, but offsets must not decrease; "
            "they are where the bags start, not their lengths"
        )
    rule = "with include_last_offset it must be" if include_last_offset else "it cannot exceed"
    raise ValueError(f"offsets[{found.size - 1}] is {found[-1]}, but {rule} len(ids), {size}")


def neither_flat_nor_even(shape: tuple[int, ...], offsets: Any) -> ValueError:
    state = "None" if offsets is None else "given"
    return ValueError(
        f"ids has the shape {tuple(shape)} and offsets is {state}; "
        "pass flat ids with offsets, or a matrix with one bag in each row and no offsets"
    )


def even_bounds(on: Backend, bags: int, size: int) -> Buffer:
    return on.arange(bags + 1, INT64) * size


def sample_weights(on: Backend, value: Any, shape: tuple[int, ...], dtype: np.dtype) -> Buffer:
    """One flat weight for each id, in the type that a table of `dtype` is summed in."""
    values = as_reals(on, value, "per_sample_weights", shape, f"of ids, {tuple(shape)}")
    return on.convert(values, accumulator(dtype)).reshape(-1)


def refuse_out_of_range_slots(slots: np.ndarray, num_rows: int) -> None:
    if (is_out_of_range := (slots < -1) | (slots >= num_rows)).any():
        at = int(is_out_of_range.argmax())
        raise ValueError(
            f"{position('ids', at, slots.shape)} is {slots.flat[at]}, but a ready slot must be a "
            f"row of weight, below {num_rows}, or -1 for a missing id; raw ids need a hasher"
        )
