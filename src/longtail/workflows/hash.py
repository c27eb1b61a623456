"""`longtail hash`: replace a table's ids by slots, a chunk at a time."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from longtail.hashing import Hasher
from longtail.io.columns import Columns, listing, named_in
from longtail.io.options import TextOptions
from longtail.io.pipeline import ordered_map
from longtail.io.progress import Report, silent
from longtail.io.tables import TableReader
from longtail.io.writing import table_format, table_writer
from longtail.runtime.saving import atomic_write, check_output
from longtail.workflows.hash_plan import METADATA_KEY, SIDECAR_SUFFIX, Field, HashPlan, load_plan
from longtail.workflows.id_files import (
    Rows,
    id_types,
    note_integers_read_as_text,
    open_id_files,
    typed_ids,
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hashing:
    """What to hash and how, as the flags say it."""

    columns: str | None = None
    cross: Sequence[str] = ()
    slots: int | None = None
    recipe: str | None = None
    seed: int | None = None
    per_field: bool = False
    fingerprints: bool = False
    integers: str | None = None
    hasher: str | None = None  # A file.


def hash_files(
    paths: Sequence[str],
    output: str,
    hashing: Hashing,
    *,
    text: TextOptions,
    format: str | None = None,
    save_hasher: str | None = None,
    guard_formulas: bool = True,
    report: Report = silent,
) -> None:
    """The path "-" is standard input or output."""
    saved, saved_in = load_plan(hashing.hasher) if hashing.hasher else (None, None)
    _check_flags(hashing, saved)
    inputs = [path for path in (*paths, hashing.hasher) if path and path != "-"]
    table_format(output, format)
    if output != "-":
        check_output(output, inputs)
        save_hasher = save_hasher or output + SIDECAR_SUFFIX
    expected = named_in(hashing.columns, *hashing.cross)
    if isinstance(saved, HashPlan) and saved.header and not expected:
        expected = [saved.columns[position] for position in saved.types()]

    with open_id_files(paths, text, expected) as files, ExitStack() as outputs:
        first = files.first
        if isinstance(saved, HashPlan):
            plan = _reused_plan(saved, hashing, first.columns)
        else:
            plan = _new_plan(saved, hashing, first)
        types, step = plan.types(), _Step(plan, first)
        # The hasher is renamed into place only after its table.
        if save_hasher and not (save_hasher == saved_in and plan == saved):
            if Path(save_hasher).resolve() == Path(output).resolve():
                raise ValueError(f"--save-hasher and -o are both {output}; give each its own file")
            sidecar = outputs.enter_context(atomic_write(save_hasher, inputs=inputs))
            sidecar.write_text(plan.to_json(), encoding="utf-8")
        writer = outputs.enter_context(
            table_writer(
                output,
                step.schema,
                table_format(output, format, "tsv" if first.delimiter == "\t" else "csv"),
                inputs=inputs,
                header=first.columns.has_header,
                guard_formulas=guard_formulas,
            )
        )
        chunks = files.rows(types, "Hashing", report)
        if (head := next(chunks, None)) is not None:
            if not isinstance(saved, HashPlan):
                note_integers_read_as_text(head, types, first.columns, plan.hasher.recipe)
            chunks = chain([head], chunks)

        def encode(rows: Rows) -> tuple[int, Any]:
            return len(rows.columns[0]), writer.encode(step(rows))

        total = 0
        for count, encoded in ordered_map(encode, chunks):
            writer.write(encoded)
            total += count
    if output != "-":
        logger.info(f"Wrote {total:,} rows to {output}, and their hasher to {save_hasher}")


def _check_flags(hashing: Hashing, saved: HashPlan | Hasher | None) -> None:
    settled = [] if saved is None else ["slots", "recipe", "seed"]
    if isinstance(saved, HashPlan):
        settled += ["cross", "per_field", "fingerprints", "integers"]
    elif hashing.columns is None and not hashing.cross:
        raise ValueError("say which columns hold ids, as in --columns user,item or --columns 15-40")
    for name in settled:
        value = getattr(hashing, name)
        if value or type(value) is int:
            flag = "--" + name.replace("_", "-")
            raise ValueError(f"{hashing.hasher} already settles {flag}; leave out one of the two")
    if saved is None and hashing.slots is None:
        raise ValueError(
            "give the number of slots, as in --slots 1048576; `longtail inspect` recommends one"
        )


def _new_plan(hasher: Hasher | None, hashing: Hashing, reader: TableReader) -> HashPlan:
    if hasher is None:
        assert hashing.slots is not None
        hasher = Hasher(hashing.slots, recipe=hashing.recipe or "fmix64", seed=hashing.seed)
    columns = reader.columns
    chosen = [] if hashing.columns is None else columns.select(hashing.columns, "--columns")
    groups = [[column] for column in chosen]
    for cross in hashing.cross:
        groups.append(columns.select(cross, "--cross"))
        if len(groups[-1]) < 2:
            raise ValueError(f"--cross {cross} is one column; give two or more, as in user,item")
    used = {column.position for group in groups for column in group}
    types = id_types(reader, used, hashing.integers, hasher.recipe)
    fields = [
        Field(
            "_x_".join(column.name for column in group),
            [column.position + 1 for column in group],
            [types[column.position] for column in group],
        )
        for group in groups
    ]
    return HashPlan(
        hasher, columns.names, columns.has_header, fields, hashing.per_field, hashing.fingerprints
    )


def _reused_plan(saved: HashPlan, hashing: Hashing, columns: Columns) -> HashPlan:
    """The saved plan, renumbered for this file's order of columns."""
    if hashing.columns is None:
        try:
            order = dict(enumerate(columns.matched_to(saved.columns, saved.header, "the hasher")))
        except ValueError as error:
            if not (saved.header and columns.has_header):
                raise
            raise ValueError(f"{error}. To hash it even so, name its ids in --columns") from None
        fields = saved.fields
    else:
        own = Columns(str(hashing.hasher), saved.columns, saved.header)
        wanted = {column.position for column in own.select(hashing.columns, "--columns")}
        fields = [f for f in saved.fields if all(number - 1 in wanted for number in f.inputs)]
        if unused := wanted - {number - 1 for field in fields for number in field.inputs}:
            raise ValueError(f"{hashing.hasher} does not hash {own.describe(min(unused))} alone")
        order = {i: columns.one([saved.columns[i]], "--columns") for i in wanted}
    fields = [replace(f, inputs=[order[number - 1] + 1 for number in f.inputs]) for f in fields]
    return replace(saved, columns=columns.names, header=columns.has_header, fields=fields)


class _Step:
    """One chunk's output: slots in their ids' places, then crosses, then fingerprints."""

    def __init__(self, plan: HashPlan, reader: TableReader) -> None:
        self._plan, self._types = plan, plan.types()
        self._hashers = [plan.hasher_for(field) for field in plan.fields]
        slot = pa.int32() if plan.hasher.num_slots <= 2**31 else pa.int64()
        fields, crosses, fingerprints = list(reader.schema), [], []
        for field in plan.fields:
            if len(field.inputs) > 1:
                crosses.append(pa.field(field.name, slot))
                continue
            name = fields[field.inputs[0] - 1].name
            fields[field.inputs[0] - 1] = pa.field(name, slot)
            if plan.fingerprints:
                fingerprints.append(pa.field(f"{name}_fingerprint", pa.uint16()))
        added = [field.name for field in (*crosses, *fingerprints)]
        if taken := [name for name in added if (plan.columns + added).count(name) > 1]:
            raise ValueError(f"the output would have two columns named {listing(taken[:1])}")
        self.schema = pa.schema([*fields, *crosses, *fingerprints], {METADATA_KEY: plan.to_json()})

    def __call__(self, rows: Rows) -> list[pa.Array]:
        recipe = self._plan.hasher.recipe
        ids = {at: typed_ids(rows, at, kind, recipe) for at, kind in self._types.items()}
        columns: list[Any] = list(rows.columns)
        crosses, fingerprints = [], []
        for field, hasher in zip(self._plan.fields, self._hashers, strict=True):
            position = field.inputs[0] - 1
            if len(field.inputs) > 1:
                crosses.append(hasher.cross(*(ids[number - 1] for number in field.inputs)))
            elif self._plan.fingerprints:
                columns[position], marks = hasher.with_fingerprints(ids[position])
                fingerprints.append(marks)
            else:
                columns[position] = hasher(ids[position])
        columns += [*crosses, *fingerprints]
        columns = [pa.array(each) if isinstance(each, np.ndarray) else each for each in columns]
        for column, field, place in zip(columns, self.schema, rows.places, strict=False):
            if column.type != field.type:
                raise TypeError(
                    f"{place(0)} holds {column.type}, but {field.type} in the first file; "
                    "hash these files one at a time, with --hasher"
                )
        return columns
