"""Each source's best destinations, as the table `source, destination, rank, score`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longtail.io.pipeline import ordered_map
from longtail.io.writing import table_format, table_writer
from longtail.runtime.saving import check_output

_BYTES_IN_A_CHUNK = 1 << 22


class Ranked(NamedTuple):
    """Some rows of the table, with each id as its position in a list."""

    sources: np.ndarray
    destinations: np.ndarray
    ranks: np.ndarray  # From 1.
    scores: np.ndarray


def check_rankings_output(path: str, inputs: Sequence[str]) -> None:
    table_format(path, None)
    if path != "-":
        check_output(path, inputs)


def write_rankings(
    path: str, source_ids: pa.Array, destination_ids: pa.Array, batches: Iterable[Ranked], *,
    inputs: Sequence[str] = (), guard_formulas: bool = True,
) -> None:  # fmt: skip
    """Holds a few batches at a time. The ids are integers or text."""
    ids = source_ids, destination_ids
    types = [each.type if pa.types.is_integer(each.type) else pa.string() for each in ids]
    types += [pa.int64(), pa.float32()]
    schema = pa.schema(zip(("source", "destination", "rank", "score"), types, strict=True))
    step = max(1, _BYTES_IN_A_CHUNK // (sum(map(_longest, ids)) + 12))

    def chunks() -> Iterator[Ranked]:
        for batch in batches:
            for start in range(0, len(batch.ranks), step):
                yield Ranked(*(column[start : start + step] for column in batch))

    format = table_format(path, None)
    with table_writer(path, schema, format, inputs=inputs, guard_formulas=guard_formulas) as writer:

        def encode(rows: Ranked) -> Any:
            ends = source_ids.take(rows.sources), destination_ids.take(rows.destinations)
            columns = *ends, pa.array(rows.ranks), pa.array(rows.scores)
            return writer.encode(list(map(pc.cast, columns, types)))

        for encoded in ordered_map(encode, chunks()):
            writer.write(encoded)


def _longest(ids: pa.Array) -> int:
    return 8 if pa.types.is_integer(ids.type) else pc.max(pc.binary_length(ids)).as_py() or 0
