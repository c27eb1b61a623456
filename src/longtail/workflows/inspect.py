"""`longtail inspect`: what a file's ids are like, and what hashing them would cost."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

import pyarrow as pa

from longtail.hashing import Hasher
from longtail.hashing.inspection import IdReport, inspect_ids
from longtail.hashing.recipes import IDENTITY
from longtail.io.cells import holds_ids
from longtail.io.columns import format_names
from longtail.io.options import TextOptions
from longtail.io.parts import Input
from longtail.io.progress import Report, silent
from longtail.io.tables import TableReader
from longtail.workflows.hash_flags import HashFlags, check_flags, expected_names, make_plan
from longtail.workflows.hash_plan import HashPlan, load_plan
from longtail.workflows.id_columns import id_chunks, note_integers_read_as_text, typed_ids
from longtail.workflows.inspect_reading import Reading, readings_of

logger = logging.getLogger(__name__)

_FORMAT, _VERSION = "longtail.inspect", 1


@dataclass(frozen=True)
class Inspection:
    hasher: Hasher | None  # None if no slot count was given.
    columns: list[tuple[str, IdReport]]
    readings: list[Reading] = field(default_factory=list)

    def to_json(self) -> str:
        hasher = None if self.hasher is None else json.loads(self.hasher.to_json())
        columns = [{"name": name, **asdict(report)} for name, report in self.columns]
        whole = {"format": _FORMAT, "version": _VERSION, "hasher": hasher, "columns": columns}
        return json.dumps(whole | {"readings": list(map(asdict, self.readings))}, default=bytes.hex)


def inspect_files(
    paths: Sequence[str], flags: HashFlags, *, text: TextOptions, budget: float = 0.01,
    dim: int = 64, top: int = 5, report: Report = silent, bipartite: bool | None = None,
) -> Inspection:  # fmt: skip
    """The chosen columns are held in memory, because distinct ids are counted exactly."""
    if not 0 < budget < 1:
        raise ValueError(f"--budget is {budget}; give a share above 0 and below 1, such as 0.01")
    # Flags about ids ask about ids alone, and an error is then the answer.
    readings = readings_of(paths[0], text, bipartite) if flags == HashFlags() else []
    if bipartite is not None and not readings:
        raise ValueError(
            f"--{'' if bipartite else 'no-'}bipartite is for the reading of edges, which is not "
            "shown for a pipe or with flags about ids; leave it out"
        )
    is_read = [reading.refusal is None for reading in readings]
    if any(is_read) and not (readings[0].role == "table" and is_read[0]):
        return Inspection(None, [], readings=readings)
    saved = load_plan(flags.hasher)[0] if flags.hasher else None
    measured = saved is not None or flags.slots is not None or bool(flags.column_slots)
    if not measured:
        if flags.recipe or flags.seed is not None or flags.per_field:
            raise ValueError("--recipe, --seed and --per-field change only collisions; add --slots")
        flags = replace(flags, slots=1)

    with Input(*paths, encoding=text.encoding) as input:
        reader = TableReader(input, text, expected=expected_names(flags, saved))
        if flags.columns is None and not isinstance(saved, HashPlan):
            if any(is_read[1:]) and not any(map(holds_ids, reader.schema.types)):
                return Inspection(None, [], readings=readings)
            flags = replace(flags, columns=_every_id_column(reader))
        check_flags(flags, saved)
        plan = make_plan(flags, saved, reader)
        fields = {each.inputs[0] - 1: each for each in plan.fields if len(each.inputs) == 1}
        if not fields:
            raise ValueError(f"{flags.hasher} has only crosses, which are not inspected")
        types, recipe = {at: each.types[0] for at, each in fields.items()}, plan.hasher.recipe
        chunks: dict[int, list[pa.Array]] = {position: [] for position in fields}
        for count, rows in enumerate(id_chunks(reader, types, "Reading", report)):
            if count == 0 and not isinstance(saved, HashPlan):
                note_integers_read_as_text(rows, types, reader.columns, recipe)
            for position, kind in types.items():
                some = typed_ids(reader, rows, position, kind, recipe)
                if recipe == IDENTITY:  # Here a stray id's line is still known.
                    some.slots(plan.hasher_for(fields[position]))
                chunks[position].append(some.values)

    columns: list[tuple[str, IdReport]] = []
    for position, each in fields.items():
        report("Counting", len(columns), len(fields))
        hasher = plan.hasher_for(each) if measured else None
        ids = _joined(chunks.pop(position))
        found = inspect_ids(ids, hasher, budget=budget, dim=dim, top=top)
        columns.append((plan.columns[position] or str(position + 1), found))
    return Inspection(plan.hasher if measured else None, columns, readings)


def _every_id_column(reader: TableReader) -> str:
    usable = [holds_ids(field.type) for field in reader.schema]
    others = format_names(
        [name for name, ok in zip(reader.schema.names, usable, strict=True) if not ok]
    )
    if not any(usable):
        raise ValueError(f"{reader.input.name} has no column of integers or text, only {others}")
    if others:
        logger.info(f"Left out, as neither integers nor text: {others}")
    # Ranges, because a bare number might be some column's name.
    return ",".join(f"{number}-{number}" for number, ok in enumerate(usable, start=1) if ok)


def _joined(chunks: list[pa.Array]) -> pa.ChunkedArray:
    """Files may differ in a column's type; an integer then counts as its digits."""
    if len({chunk.type for chunk in chunks}) == 1:
        return pa.chunked_array(chunks)
    return pa.chunked_array([chunk.cast(pa.large_string()) for chunk in chunks], pa.large_string())
