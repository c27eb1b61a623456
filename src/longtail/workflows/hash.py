"""`longtail hash`: replace a table's ids by slots, a chunk at a time."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from longtail.io.columns import listing
from longtail.io.options import TextOptions
from longtail.io.pipeline import ordered_map
from longtail.io.progress import Report, silent
from longtail.io.source import input_files
from longtail.io.tables import TableReader
from longtail.io.writing import table_format, table_writer
from longtail.runtime.saving import atomic_write, check_output
from longtail.workflows.hash_flags import Hashing, check_flags, expected_names, make_plan
from longtail.workflows.hash_plan import METADATA_KEY, SIDECAR_SUFFIX, HashPlan, load_plan
from longtail.workflows.id_files import (
    Rows,
    note_integers_read_as_text,
    open_id_files,
    typed_ids,
)

logger = logging.getLogger(__name__)


def hash_files(
    paths: Sequence[str], output: str, hashing: Hashing, *, text: TextOptions,
    format: str | None = None, save_hasher: str | None = None, guard_formulas: bool = True,
    report: Report = silent,
) -> None:  # fmt: skip
    """The path "-" is standard input or output."""
    saved, saved_in = load_plan(hashing.hasher) if hashing.hasher else (None, None)
    check_flags(hashing, saved)
    inputs = input_files(*paths, hashing.hasher, saved_in)
    table_format(output, format)
    if output != "-":
        check_output(output, inputs)
        save_hasher = save_hasher or output + SIDECAR_SUFFIX
    expected = expected_names(hashing, saved)
    if isinstance(saved, HashPlan):
        text = replace(text, header_is_usual=saved.header)

    with open_id_files(paths, text, expected) as files, ExitStack() as outputs:
        first = files.first
        plan = make_plan(hashing, saved, first)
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
