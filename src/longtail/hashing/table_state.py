"""A SlotTable's exported form: named int64 arrays, with a version."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from longtail.hashing.distinct import distinct
from longtail.runtime import arrays

POLICIES = (None, "lru", "lfu")  # Stored by position.
_VERSION = 1
_MOST_COUNT = 2**62


class TableState(NamedTuple):
    capacity: int
    min_count: int
    evict: str | None
    ids: np.ndarray  # These three are by row.
    counts: np.ndarray
    last_seen: np.ndarray
    waiting_ids: np.ndarray
    waiting_counts: np.ndarray


def write(state: TableState) -> dict[str, np.ndarray]:
    extra = {"evict": POLICIES.index(state.evict), "rows": np.arange(state.ids.size)}
    values = {"version": _VERSION} | state._asdict() | extra
    return {name: np.asarray(value, np.int64) for name, value in values.items()}


def read(saved: Mapping[str, Any]) -> TableState:
    """Kernels trust what this lets through."""
    if not isinstance(saved, Mapping):
        raise TypeError(f"state must be what SlotTable.export gave, not {type(saved).__name__}")
    if (version := int(_field(saved, "version", 0))) != _VERSION:
        raise ValueError(
            f"the SlotTable was exported in version {version} of its format, and this longtail "
            f"reads version {_VERSION}; upgrade longtail"
        )
    capacity, min_count, evict = (int(_field(saved, name, 0)) for name in TableState._fields[:3])
    ids, counts, last_seen, waiting_ids, waiting_counts = (
        _field(saved, name, 1) for name in TableState._fields[3:]
    )
    rows = _field(saved, "rows", 1)
    order = np.argsort(rows, kind="stable")
    everyone = np.concatenate([ids, waiting_ids])
    faults = {
        "evict is unknown": not 0 <= evict < len(POLICIES),
        "its arrays differ in length": len({ids.size, rows.size, counts.size, last_seen.size}) > 1
        or waiting_ids.size != waiting_counts.size,
        "it holds more ids than its capacity": ids.size > capacity,
        "rows must hold each of 0, 1, 2, ... once": (rows[order] != np.arange(rows.size)).any(),
        "an id is in it twice": distinct(everyone).values.size < everyone.size,
        "a count is out of range": _outside(counts, 1, _MOST_COUNT)
        or _outside(waiting_counts, 1, min_count - 1),
        "last_seen is out of range": _outside(last_seen, 0, _MOST_COUNT),
    }
    for fault, is_present in faults.items():
        if is_present:
            raise ValueError(f"the exported SlotTable is damaged: {fault}")
    by_row = ids[order], counts[order], last_seen[order]
    return TableState(capacity, min_count, POLICIES[evict], *by_row, waiting_ids, waiting_counts)


def _field(saved: Mapping[str, Any], name: str, dimensions: int) -> np.ndarray:
    if name not in saved:
        raise ValueError(f"state is not an exported SlotTable: it has no {name!r}")
    values = arrays.as_input(saved[name], name)
    if values.dtype != np.int64 or values.ndim != dimensions:
        raise ValueError(
            f"the exported SlotTable is damaged: {name} must be int64 with {dimensions} "
            f"dimensions, not {values.dtype} of shape {values.shape}"
        )
    return values


def _outside(values: np.ndarray, least: int, most: int) -> bool:
    return bool(values.size) and not least <= int(values.min()) <= int(values.max()) <= most
