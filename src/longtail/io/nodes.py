"""Node ids: integers if every one of them is written as a plain integer, else text."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longtail.io.cells import Locator, canonical_integers, first_true, id_cells
from longtail.io.typed_tables import to_arrow
from longtail.runtime.arrays import index_type

_TEXT = pa.large_string()


@dataclass
class EdgeList:
    src: list[pa.Array]
    dst: list[pa.Array]
    weights: np.ndarray | None = None
    nodes: range | None = None  # Every node's id, where the file states them.
    isolated: list[pa.Array] = field(default_factory=list)  # More nodes, which may be in no edge.
    names: tuple[str, str] | None = None  # What the file calls the two ends.
    times: np.ndarray | None = None

    @property
    def sides(self) -> tuple[str, str]:
        return self.names or ("src", "dst")


def node_ids(cells: pa.Array, place: Locator) -> pa.Array:
    """One chunk's ids as int64, uint64 or text. `unified` makes the chunks agree."""
    cells = id_cells(cells, place)
    if (row := first_true(cells.is_null())) is not None:
        raise ValueError(f"{place(row)}: the id is missing; fill it in or remove the row")
    if not pa.types.is_integer(cells.type):
        try:
            cells = cells.cast(_TEXT)
        except pa.ArrowInvalid:
            raise TypeError(f"{place(0)} holds bytes that are not text; save them as hex") from None
    values = canonical_integers(cells)
    return cells if values is None else values


def array_ids(values: np.ndarray, place: Locator) -> pa.Array:
    """`node_ids` of a NumPy array."""
    if values.dtype.kind not in "iufSU":  # Floats are refused below, with the reason.
        raise TypeError(f"{place(0)} holds {values.dtype}; save ids as integers or as text")
    return node_ids(to_arrow(values), place)


def as_arrow(ids: np.ndarray) -> pa.Array:
    """From a `GraphData`'s `node_ids`."""
    return pa.array(ids, _TEXT if ids.dtype == object else None)


def unified(*groups: Sequence[pa.Array]) -> list[pa.ChunkedArray]:
    """Each group of chunks as one column, all in the first type that holds every id."""
    if all(pa.types.is_integer(chunk.type) for group in groups for chunk in group):
        for kind in (pa.int64(), pa.uint64()):
            try:
                return [pa.chunked_array([c.cast(kind) for c in group], kind) for group in groups]
            except pa.ArrowInvalid:
                continue
    return [pa.chunked_array([c.cast(_TEXT) for c in group], _TEXT) for group in groups]


def distinct(*groups: Sequence[pa.Array]) -> pa.Array:
    """Every id once, in ascending order, so that the order of a file's rows changes nothing."""
    (ids,) = unified([chunk for group in groups for chunk in group])
    if span := _dense_span(ids, len(ids)):
        seen = np.zeros(len(span), bool)
        for chunk in ids.chunks:
            seen[chunk.to_numpy() - span.start] = True
        return pa.array(np.flatnonzero(seen) + span.start)
    return pc.unique(ids).sort()


def positions(ids: Sequence[pa.Array], nodes: pa.Array) -> np.ndarray:
    """Where each id is among `nodes`, or -1."""
    wanted, known = unified(ids, [nodes])
    span = _dense_span(pa.chunked_array([*wanted.chunks, *known.chunks]), len(wanted) + len(known))
    if not span:
        return pc.index_in(wanted, known.chunk(0)).fill_null(-1).to_numpy()
    table = np.full(len(span), -1, index_type(len(nodes)))
    table[known.to_numpy() - span.start] = np.arange(len(nodes))
    found = [table[chunk.to_numpy() - span.start] for chunk in wanted.chunks]
    return np.concatenate([table[:0], *found])


def refuse_duplicates(keys: pa.Array, file: str, advice: str | None = None) -> None:
    counts = pc.value_counts(keys)
    if (index := first_true(pc.greater(counts.field("counts"), 1))) is not None:
        key = counts.field("values")[index]
        first, second = np.flatnonzero(pc.equal(keys, key))[:2] + 1
        raise ValueError(
            f"{file}: the id {key.as_py()!r} is in rows {first:,} and {second:,} of the data; "
            "keep one row for each node, or name the right column with --id-column"
            + (f". {advice}" if advice else "")
        )


def format_ids(ids: pa.Array) -> str:
    """The first few, for a message."""
    return ", ".join(repr(each.as_py()) for each in ids[:3]) + (", ..." if len(ids) > 3 else "")


def _dense_span(ids: pa.ChunkedArray, count: int) -> range:
    """The ids' range if a table that long is affordable, and faster than hashing; else empty."""
    if ids.type != pa.int64() or not len(ids):
        return range(0)
    low, high = (bound.as_py() for bound in pc.min_max(ids).values())
    return range(low, high + 1) if high - low < 4 * count else range(0)
