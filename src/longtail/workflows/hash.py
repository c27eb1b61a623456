"""`longtail hash`: replace a table's ids by slots, a chunk at a time."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from longtail.io.cells import Chunk, is_dictionary_text, is_list
from longtail.io.columns import format_names
from longtail.io.options import TextOptions
from longtail.io.parts import Input, input_files
from longtail.io.pipeline import ordered_map
from longtail.io.progress import Report, silent
from longtail.io.tables import TableReader
from longtail.io.typed_tables import to_arrow
from longtail.io.writing import has_writing_thread, table_format, table_writer
from longtail.runtime import get_num_threads
from longtail.runtime.saving import atomic_write, check_output
from longtail.workflows.hash_flags import HashFlags, check_flags, expected_names, make_plan
from longtail.workflows.hash_plan import METADATA_KEY, SIDECAR_SUFFIX, HashPlan, load_plan
from longtail.workflows.id_columns import (
    TEXT,
    Ids,
    id_chunks,
    note_integers_read_as_text,
    typed_ids,
)

logger = logging.getLogger(__name__)


def hash_files(
    paths: Sequence[str], output: str, flags: HashFlags, *, text: TextOptions,
    format: str | None = None, save_hasher: str | None = None, guard_formulas: bool = True,
    report: Report = silent,
) -> None:  # fmt: skip
    """The path "-" is standard input or output."""
    saved, saved_in = load_plan(flags.hasher) if flags.hasher else (None, None)
    check_flags(flags, saved)
    inputs = input_files(*paths, flags.hasher, saved_in)
    # The writer sets the pace, so it must not share its core.
    threads = get_num_threads() - has_writing_thread(output, table_format(output, format))
    text = replace(text, arrow_threads=threads > 1)
    if output != "-":
        check_output(output, inputs)
        save_hasher = save_hasher or output + SIDECAR_SUFFIX
    expected = expected_names(flags, saved)
    if isinstance(saved, HashPlan):
        text = replace(text, header_is_usual=saved.header)

    with Input(*paths, encoding=text.encoding) as input, ExitStack() as outputs:
        reader = TableReader(input, text, expected=expected)
        plan = make_plan(flags, saved, reader)
        types, hash_chunk = plan.types(), _ChunkHasher(plan, reader)
        logger.info(_describe(plan, reader))
        # The hasher is renamed into place only after its table.
        if save_hasher and not (save_hasher == saved_in and plan == saved):
            if Path(save_hasher).resolve() == Path(output).resolve():
                raise ValueError(f"--save-hasher and -o are both {output}; give each its own file")
            sidecar = outputs.enter_context(atomic_write(save_hasher, inputs=inputs))
            sidecar.write_text(plan.to_json(), encoding="utf-8")
        writer = outputs.enter_context(
            table_writer(
                output,
                hash_chunk.schema,
                table_format(output, format, "tsv" if reader.delimiter == "\t" else "csv"),
                inputs=inputs,
                header=reader.columns.has_header,
                guard_formulas=guard_formulas,
            )
        )
        chunks = id_chunks(reader, types, "Hashing", report, hash_chunk.coded)
        if (head := next(chunks, None)) is not None:
            if not isinstance(saved, HashPlan):
                note_integers_read_as_text(head, types, reader.columns, plan.hasher.recipe)
            chunks = chain([head], chunks)

        def encode(chunk: Chunk) -> tuple[int, Any]:
            return chunk.num_rows, writer.encode(hash_chunk(chunk))

        total = 0
        for count, encoded in ordered_map(encode, chunks, threads):
            writer.write(encoded)
            total += count
    if output != "-":
        logger.info(f"Wrote {total:,} rows to {output}, and their hasher to {save_hasher}")


def _describe(plan: HashPlan, reader: TableReader) -> str:
    by_count: dict[int, list[int]] = {}
    crosses = []
    for field in plan.fields:
        count = plan.hasher_for(field).num_slots
        if field.inputs[1:]:
            crosses.append(f"the cross {field.name!r} into {count:,} slots")
        else:
            by_count.setdefault(count, []).append(field.inputs[0] - 1)
    hashed = [f"{reader.columns.describe_all(at)} into {n:,} slots" for n, at in by_count.items()]
    others = len(reader.columns) - sum(map(len, by_count.values()))
    return f"Hashing {'; '.join(hashed + crosses)}; {others:,} column(s) pass through"


class _ChunkHasher:
    """One chunk's output: slots in their ids' places, then crosses, then fingerprints."""

    def __init__(self, plan: HashPlan, reader: TableReader) -> None:
        self._plan, self._types, self._reader = plan, plan.types(), reader
        self._hashers = [plan.hasher_for(field) for field in plan.fields]
        fields, crosses, fingerprints = list(reader.schema), [], []
        self._passed = set(range(len(fields)))
        for field, hasher in zip(plan.fields, self._hashers, strict=True):
            slot, mark = pa.int32() if hasher.num_slots <= 2**31 else pa.int64(), pa.uint16()
            if len(field.inputs) > 1:
                crosses.append(pa.field(field.name, slot))
                continue
            ids = reader.schema[position := field.inputs[0] - 1]
            if is_list(ids.type):
                slot, mark = pa.list_(slot), pa.list_(mark)
            fields[position] = pa.field(ids.name, slot)
            self._passed.discard(position)
            if plan.fingerprints:
                fingerprints.append(pa.field(f"{ids.name}_fingerprint", mark))
        added = [field.name for field in (*crosses, *fingerprints)]
        if taken := [name for name in added if (plan.columns + added).count(name) > 1]:
            raise ValueError(f"the output would have two columns named {format_names(taken[:1])}")
        self.schema = pa.schema([*fields, *crosses, *fingerprints], {METADATA_KEY: plan.to_json()})
        # Of a dictionary, each distinct id is hashed once.
        self.coded = {at for at, kind in self._types.items() if kind == TEXT} - self._passed

    def __call__(self, chunk: Chunk) -> list[pa.Array]:
        reader = self._reader
        reshaped = [
            at
            for at in self._types
            if is_list(chunk.columns[at].type) != is_list(reader.schema[at].type)
        ]
        advice = "hash these files one at a time, with --hasher"
        reader.check_types(chunk, [*self._passed, *reshaped], advice)
        ids = {at: self._ids(chunk, at) for at in self._types}
        columns, crosses, fingerprints = list(chunk.columns), [], []
        for field, hasher in zip(self._plan.fields, self._hashers, strict=True):
            column_ids = ids[position := field.inputs[0] - 1]
            if len(field.inputs) > 1:
                crosses.append(to_arrow(hasher.cross(*(ids[n - 1].values for n in field.inputs))))
            elif self._plan.fingerprints:
                columns[position], marks = map(
                    column_ids.shaped, hasher.with_fingerprints(column_ids.values)
                )
                fingerprints.append(marks)
            else:
                columns[position] = column_ids.shaped(column_ids.slots(hasher))
        return [*columns, *crosses, *fingerprints]

    def _ids(self, chunk: Chunk, at: int) -> Ids:
        if at in self.coded and is_dictionary_text(chunk.columns[at].type):
            return Ids(chunk.columns[at], None, self._reader.place(chunk, at))
        return typed_ids(self._reader, chunk, at, self._types[at], self._plan.hasher.recipe)
