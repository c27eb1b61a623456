"""JSON lines: an object on each line, whose keys are the columns."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json

from longtail.io.cells import Chunk, Locator, retyped
from longtail.io.pipeline import ordered_map
from longtail.io.source import Lines

logger = logging.getLogger(__name__)

_WIDE_INTEGERS = (pa.uint64(), pa.decimal128(38, 0))
_LONG_INTEGER = re.compile(rb"[:,\[] ?-?\d{16,}[,\]} ]")


class _Survey(NamedTuple):
    schema: pa.Schema
    wide: dict[str, pa.DataType]  # For keys with integers beyond int64, the type that holds them.
    large: set[str]  # The paths of integers that a float cannot hold.


def find_schema(blocks: Iterable[tuple[str, Lines]]) -> pa.Schema:
    """The columns of all these blocks of named files. Writers leave out a key whose value is null.

    Arrow would make times of some text, and floats of integers beyond int64. Both change an id.
    """
    schema, wide, large = pa.schema([]), dict[str, pa.DataType](), dict[str, str]()
    for file, block, survey in ordered_map(lambda each: (*each, _survey(*each)), blocks):
        try:
            schema = pa.unify_schemas([schema, survey.schema], promote_options="permissive")
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise ValueError(
                f"{file}, from line {block.first:,}: a key has two types ({error}); "
                "write all its values as text"
            ) from None
        for key, kind in survey.wide.items():
            wide[key] = max(kind, wide.get(key, kind), key=_WIDE_INTEGERS.index)
        large |= dict.fromkeys(survey.large, file)
    schema = pa.schema((f.name, _without_inferred_types(f.type, wide.get(f.name))) for f in schema)
    for field in schema:
        for path, leaves in _leaves(field.name, pa.nulls(0, field.type)):
            if path in large and leaves.type == pa.float64():
                logger.warning(
                    f"{large[path]}: {path!r} is read as floats, which round its long integers; "
                    "write those as text"
                )
    return schema


def json_chunks(file: str, blocks: Iterable[Lines], schema: pa.Schema) -> Iterator[Chunk]:
    def chunk(block: Lines) -> Chunk:
        columns = _parse(file, block, schema).columns
        return Chunk([column.combine_chunks() for column in columns], _locator(file, block))

    return (each for each in ordered_map(chunk, blocks) if each.num_rows)


def _survey(file: str, block: Lines) -> _Survey:
    table, wide, large = _parse(file, block, None), dict[str, pa.DataType](), set[str]()
    for name, values in zip(table.column_names, table.columns, strict=True):
        sizes = {path: _size(leaves) for path, leaves in _leaves(name, values.combine_chunks())}
        large |= {path for path, size in sizes.items() if size > 2**53 - 1}
        if max(sizes.values(), default=0) < 2**63:
            continue
        for whole in _WIDE_INTEGERS:
            with suppress(pa.ArrowInvalid):  # Not whole numbers that fit it.
                _read(
                    block,
                    pa.schema([(name, _without_inferred_types(values.type, whole))]),
                    others="ignore",
                )
                wide.setdefault(name, whole)
    schema = pa.schema(_without_inferred_types(pa.struct(table.schema)))
    return _Survey(schema, wide, large if large and _LONG_INTEGER.search(block.data) else set())


def _without_inferred_types(kind: pa.DataType, floats: pa.DataType | None = None) -> pa.DataType:
    """With text in place of times, and the given type in place of floats."""

    def change(leaf: pa.DataType) -> pa.DataType:
        if pa.types.is_timestamp(leaf):
            return pa.string()
        return floats if floats is not None and leaf == pa.float64() else leaf

    return retyped(kind, change)


def _leaves(path: str, values: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    if pa.types.is_list(values.type):
        yield from _leaves(path, values.flatten())
    elif pa.types.is_struct(values.type):
        for field, inner in zip(values.type, values.flatten(), strict=True):
            yield from _leaves(f"{path}.{field.name}", inner)
    else:
        yield path, values


def _size(values: pa.Array) -> float:
    if values.type not in (pa.int64(), pa.float64()):
        return 0
    return max(abs(bound.as_py() or 0) for bound in pc.min_max(values).values())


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
            f"{where}: each line must be one JSON object, with null in place of NaN, and each key "
            f"keep to one type{', as in the first 16 MiB' if schema else ''} ({problem})"
        ) from None


def _locator(file: str, block: Lines) -> Locator:
    def where(row: int) -> str:
        starts = (match.start() for match in re.finditer(rb"(?m)^[ \t]*\S", block.data))
        above = block.data.count(b"\n", 0, next(islice(starts, row, None), len(block.data) - 1))
        return f"{file}, line {block.first + above:,}"

    return where
