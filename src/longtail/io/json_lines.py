"""JSON lines: an object on each line, whose keys are the columns."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json

from longtail.io.cells import Chunk, Place, retyped
from longtail.io.pipeline import ordered_map
from longtail.io.source import Lines

_WIDE_INTEGERS = (pa.uint64(), pa.decimal128(38, 0))


def find_schema(blocks: Iterable[tuple[str, Lines]]) -> pa.Schema:
    """The columns of all these blocks of named files. Writers leave out a key whose value is null.

    Arrow would make times of some text, and floats of integers beyond int64. Both change an id.
    """
    schema, wide = pa.schema([]), dict[str, pa.DataType]()
    for file, block, own, its_wide in ordered_map(lambda each: _survey(*each), blocks):
        try:
            schema = pa.unify_schemas([schema, own], promote_options="permissive")
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise ValueError(
                f"{file}, from line {block.first:,}: a key has two types ({error}); "
                "write all its values as text"
            ) from None
        wide |= {
            name: kind for name, kind in its_wide.items() if wide.get(name) in (None, pa.uint64())
        }
    return pa.schema((field.name, wide.get(field.name, field.type)) for field in schema)


def json_chunks(file: str, blocks: Iterable[Lines], schema: pa.Schema) -> Iterator[Chunk]:
    def chunk(block: Lines) -> Chunk:
        columns = _parse(file, block, schema).columns
        return Chunk([column.combine_chunks() for column in columns], _locator(file, block))

    return (each for each in ordered_map(chunk, blocks) if each.num_rows)


def _survey(file: str, block: Lines) -> tuple[str, Lines, pa.Schema, dict[str, pa.DataType]]:
    table, wide = _parse(file, block, None), dict[str, pa.DataType]()
    for name, values in zip(table.column_names, table.columns, strict=True):
        leaves = pc.list_flatten(values) if pa.types.is_list(values.type) else values
        if leaves.type != pa.float64() or (pc.max(pc.abs(leaves)).as_py() or 0) < 2.0**63:
            continue
        for whole in _WIDE_INTEGERS:
            kind = pa.list_(whole) if pa.types.is_list(values.type) else whole
            with suppress(pa.ArrowInvalid):  # Not whole numbers that fit it.
                _read(block, pa.schema([(name, kind)]), others="ignore")
                wide.setdefault(name, kind)
    schema = retyped(
        pa.struct(table.schema), lambda t: pa.string() if pa.types.is_timestamp(t) else t
    )
    return file, block, pa.schema(schema), wide


def _read(block: Lines, schema: pa.Schema | None, others: str) -> pa.Table:
    return json.read_json(
        pa.BufferReader(block.data),
        json.ReadOptions(use_threads=False, block_size=len(block.data) + 1),
        json.ParseOptions(schema, unexpected_field_behavior=others),
    )


def _parse(file: str, block: Lines, schema: pa.Schema | None) -> pa.Table:
    try:
        block.data.decode()  # Arrow does not check it.
        return _read(block, schema, "infer" if schema is None else "error")
    except UnicodeDecodeError as error:
        line = block.first + block.data.count(b"\n", 0, error.start)
        raise ValueError(f"{file}, line {line:,} is not UTF-8; pass --encoding") from None
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        problem, _, row = str(error).partition(" in row ")
        where = _locator(file, block)(int(row) if row.isdecimal() else 0)
        raise ValueError(
            f"{where}: {problem.rstrip('.')}. Each line must be one object, and each key keep to "
            "one type; from a pipe, the first 16 MiB settle the keys and their types"
        ) from None


def _locator(file: str, block: Lines) -> Place:
    def where(row: int) -> str:
        starts = (match.start() for match in re.finditer(rb"(?m)^[ \t]*\S", block.data))
        above = block.data.count(b"\n", 0, next(islice(starts, row, None), len(block.data) - 1))
        return f"{file}, line {block.first + above:,}"

    return where
