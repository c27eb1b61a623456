"""A SlotTable's exported form: named int64 arrays, with a version."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from longtail.hashing.distinct import distinct
from longtail.runtime import arrays

POLICIES = (None, "lru", "lfu")  # Stored by position.
_PACKED, _WITH_GAPS = 1, 2  # Versions. In the first, no row before a used one is free.
_MOST_COUNT = 2**62
NO_IDS = np.empty(0, np.int64)
DUPLICATE_ID = "an id is in it twice"


class Snapshot(NamedTuple):
    capacity: int
    min_count: int
    evict: str | None
    ids: np.ndarray  # These three go with `rows`.
    counts: np.ndarray | None  # A served table may lack these two.
    last_seen: np.ndarray | None
    waiting_ids: np.ndarray
    waiting_counts: np.ndarray
    rows: np.ndarray  # Rising.


def write(state: Snapshot) -> dict[str, np.ndarray]:
    version = _WITH_GAPS if _outside(state.rows[-1:], 0, state.rows.size - 1) else _PACKED
    values = {"version": version} | state._asdict() | {"evict": POLICIES.index(state.evict)}
    return {name: np.asarray(value, np.int64) for name, value in values.items()}


def read(saved: Mapping[str, Any], may_lack: bool = False) -> Snapshot:
    """Check an export, which kernels then trust. `Occupancy` checks for an id with two rows.

    With `may_lack`, these may be absent: counts, sightings, waiting ids, and rows that are packed.
    """
    if not isinstance(saved, Mapping):
        raise TypeError(f"state must be what SlotTable.export gave, not {type(saved).__name__}")
    if (version := int(_field(saved, "version", 0))) not in (_PACKED, _WITH_GAPS):
        raise ValueError(
            f"the SlotTable was exported in version {version} of its format, and this longtail "
            f"reads versions {_PACKED} and {_WITH_GAPS}; upgrade longtail"
        )
    capacity, min_count, evict = (int(_field(saved, name, 0)) for name in Snapshot._fields[:3])
    ids = _field(saved, "ids", 1)
    history: Any = {
        name: _field(saved, name, 1)
        for name in Snapshot._fields[4:]
        if name in saved or not may_lack
    }
    counts, last_seen = history.get("counts"), history.get("last_seen")
    waiting_ids, waiting_counts = (history.get(name, NO_IDS) for name in Snapshot._fields[6:8])
    rows = history["rows"] if "rows" in history else np.arange(ids.size, dtype=np.int32)
    sizes = {values.size for values in (ids, rows, counts, last_seen) if values is not None}
    if len(sizes) > 1 or waiting_ids.size != waiting_counts.size:
        raise damaged("its arrays differ in length")
    if not _is_rising(rows):
        order = np.argsort(rows)
        ids, rows = ids[order], rows[order]
        counts, last_seen = (v if v is None else v[order] for v in (counts, last_seen))
    faults = {
        "evict is unknown": not 0 <= evict < len(POLICIES),
        "it holds more ids than its capacity": ids.size > capacity,
        "rows must hold each of 0, 1, 2, ... once": version == _PACKED
        and (_outside(rows, 0, rows.size - 1) or not _is_rising(rows)),
        "rows must be distinct and below its capacity": _outside(rows, 0, capacity - 1)
        or not _is_rising(rows),
        DUPLICATE_ID: distinct(waiting_ids).values.size < waiting_ids.size,
        "a count is out of range": _outside(counts, 1, _MOST_COUNT)
        or _outside(waiting_counts, 1, min_count - 1),
        "last_seen is out of range": _outside(last_seen, 0, _MOST_COUNT),
    }
    for fault, is_present in faults.items():
        if is_present:
            raise damaged(fault)
    settings, waiting = (capacity, min_count, POLICIES[evict]), (waiting_ids, waiting_counts)
    return Snapshot(*settings, ids, counts, last_seen, *waiting, rows)


def damaged(fault: str) -> ValueError:
    return ValueError(f"the exported SlotTable is damaged: {fault}")


def _field(saved: Mapping[str, Any], name: str, dimensions: int) -> np.ndarray:
    if name not in saved:
        raise ValueError(f"state is not an exported SlotTable: it has no {name!r}")
    values = arrays.as_input(saved[name], name)
    if values.dtype != np.int64 or values.ndim != dimensions:
        raise damaged(
            f"{name} must be int64 with {dimensions} dimensions, "
            f"not {values.dtype} of shape {values.shape}"
        )
    return values


def _is_rising(rows: np.ndarray) -> bool:
    return bool((rows[1:] > rows[:-1]).all())


def _outside(values: np.ndarray | None, least: int, most: int) -> bool:
    if values is None or not values.size:
        return False
    return not least <= int(values.min()) <= int(values.max()) <= most
