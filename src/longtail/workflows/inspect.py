"""`longtail inspect`: what a file's ids are like, and what hashing them would cost."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import pyarrow as pa

from longtail.hashing import Hasher
from longtail.hashing.inspection import IdReport, inspect_ids
from longtail.io.cells import holds_ids
from longtail.io.columns import listing
from longtail.io.options import TextOptions
from longtail.io.progress import Report, silent
from longtail.io.tables import TableReader
from longtail.workflows.hash_flags import Hashing, check_flags, expected_names, make_plan
from longtail.workflows.hash_plan import HashPlan, load_plan
from longtail.workflows.id_files import note_integers_read_as_text, open_id_files, typed_ids

logger = logging.getLogger(__name__)

_FORMAT, _VERSION = "longtail.inspect", 1


@dataclass(frozen=True)
class Inspection:
    hasher: Hasher | None  # None if no slot count was given.
    columns: list[tuple[str, IdReport]]

    def to_json(self) -> str:
        hasher = None if self.hasher is None else json.loads(self.hasher.to_json())
        columns = [{"name": name, **asdict(report)} for name, report in self.columns]
        whole = {"format": _FORMAT, "version": _VERSION, "hasher": hasher, "columns": columns}
        return json.dumps(whole, default=bytes.hex)


def inspect_files(
    paths: Sequence[str], hashing: Hashing, *, text: TextOptions, budget: float = 0.01,
    dim: int = 64, top: int = 5, report: Report = silent,
) -> Inspection:  # fmt: skip
    """The chosen columns are held in memory, because distinct ids are counted exactly."""
    if not 0 < budget < 1:
        raise ValueError(f"--budget is {budget}; give a share above 0 and below 1, such as 0.01")
    saved = load_plan(hashing.hasher)[0] if hashing.hasher else None
    measured = saved is not None or hashing.slots is not None
    if not measured:
        if hashing.recipe or hashing.seed is not None or hashing.per_field:
            raise ValueError("--recipe, --seed and --per-field change only collisions; add --slots")
        hashing = replace(hashing, slots=1)

    with open_id_files(paths, text, expected_names(hashing, saved)) as files:
        if hashing.columns is None and not isinstance(saved, HashPlan):
            hashing = replace(hashing, columns=_every_id_column(files.first))
        check_flags(hashing, saved)
        plan = make_plan(hashing, saved, files.first)
        fields = {field.inputs[0] - 1: field for field in plan.fields if len(field.inputs) == 1}
        if not fields:
            raise ValueError(f"{hashing.hasher} has only crosses, which are not inspected")
        types, recipe = {at: field.types[0] for at, field in fields.items()}, plan.hasher.recipe
        chunks: dict[int, list[pa.Array]] = {position: [] for position in fields}
        for count, rows in enumerate(files.rows(types, "Reading", report)):
            if count == 0 and not isinstance(saved, HashPlan):
                note_integers_read_as_text(rows, types, files.first.columns, recipe)
            for position, kind in types.items():
                chunks[position].append(typed_ids(rows, position, kind, recipe))

    columns: list[tuple[str, IdReport]] = []
    for position, field in fields.items():
        report("Counting", len(columns), len(fields))
        hasher = plan.hasher_for(field) if measured else None
        ids = _joined(chunks.pop(position))
        found = inspect_ids(ids, hasher, budget=budget, dim=dim, top=top)
        columns.append((plan.columns[position] or str(position + 1), found))
    return Inspection(plan.hasher if measured else None, columns)


def _every_id_column(reader: TableReader) -> str:
    usable = [holds_ids(field.type) for field in reader.schema]
    others = listing([name for name, ok in zip(reader.schema.names, usable, strict=True) if not ok])
    if not any(usable):
        raise ValueError(f"{reader.source.name} has no column of integers or text, only {others}")
    if others:
        logger.info(f"Left out, as neither integers nor text: {others}")
    # Ranges, because a bare number might be some column's name.
    return ",".join(f"{number}-{number}" for number, ok in enumerate(usable, start=1) if ok)


def _joined(chunks: list[pa.Array]) -> pa.ChunkedArray:
    """Files may differ in a column's type; an integer then counts as its digits."""
    if len({chunk.type for chunk in chunks}) == 1:
        return pa.chunked_array(chunks)
    return pa.chunked_array([chunk.cast(pa.large_string()) for chunk in chunks], pa.large_string())
