"""Columns of ids from several files, read alike by `hash` and `inspect`."""

import logging
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from longtail.hashing.recipes import RECIPES
from longtail.io import cells
from longtail.io.columns import Columns, items
from longtail.io.options import TextOptions
from longtail.io.progress import Report
from longtail.io.source import Source
from longtail.io.tables import TableReader

logger = logging.getLogger(__name__)

TEXT = "text"
INTEGER_TYPES = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))

_INTEGER_ADVICE = "; --integers takes a type, as in id:uint64, and other ids are hashed as text"


class Rows(NamedTuple):
    """A chunk, with its columns in the first file's order."""

    columns: list[pa.Array]
    places: list[cells.Place]


class IdFiles:
    def __init__(self, first: TableReader, paths: Sequence[str]) -> None:
        self.first, self._paths = first, paths

    def rows(self, used: Collection[int], stage: str, report: Report) -> Iterator[Rows]:
        """`used` are the columns of ids; the others are left as they are."""
        for index, (reader, order) in enumerate(self._readers()):
            verbatim = {own for position, own in enumerate(order) if position not in used}
            for count, chunk in enumerate(reader.chunks(verbatim)):
                rows = Rows(
                    [chunk.columns[own] for own in order],
                    [reader.place(chunk, own) for own in order],
                )
                for position in used if count == 0 else ():
                    cells.warn_of_mangled_ids(rows.columns[position], rows.places[position])
                yield rows
                total = len(self._paths) if reader.source.size else None
                report(stage, index + reader.share_read(), total)

    def _readers(self) -> Iterator[tuple[TableReader, list[int]]]:
        columns = self.first.columns
        options = replace(self.first.options, header_is_usual=columns.has_header)
        yield self.first, list(range(len(columns)))
        expected = columns.names if columns.has_header else ()
        for path in self._paths[1:]:
            with Source(path, options.encoding) as source:
                reader = TableReader(source, options, expected=expected)
                order = reader.columns.matched_to(columns.names, columns.has_header, columns.file)
                yield reader, order


@contextmanager
def open_id_files(
    paths: Sequence[str], options: TextOptions, expected: Sequence[str]
) -> Iterator[IdFiles]:
    if list(paths).count("-") > 1:
        raise ValueError("standard input (-) can be read only once")
    for path in paths:
        if path != "-":
            os.stat(path)  # A mistyped last name should not wait for the files before it.
    with Source(paths[0], options.encoding) as source:
        yield IdFiles(TableReader(source, options, expected=expected), paths)


def declared_integers(columns: Columns, integers: str | None, recipe: str) -> dict[int, str]:
    """`--integers user,item:int32` as each column's type."""
    if integers is not None and RECIPES[recipe].of_integer is None:
        raise ValueError(f"the recipe {recipe!r} hashes only text; leave out --integers")
    types: dict[int, str] = {}
    for item in items(integers):
        name, _, kind = item.rpartition(":")
        name, kind = (name, kind) if kind in INTEGER_TYPES else (item, "int64")
        types |= {column.position: kind for column in columns.select([name], "--integers")}
    return types


def id_types(
    reader: TableReader, used: Collection[int], integers: str | None, recipe: str
) -> dict[int, str]:
    """How each column is hashed: as text, or as integers of a type. Values play no part."""
    declared = declared_integers(reader.columns, integers, recipe)
    if unused := declared.keys() - set(used):
        column = reader.columns.describe(min(unused))
        raise ValueError(f"--integers names {column}, which is not among the chosen columns")
    types = dict.fromkeys(used, TEXT)
    for position in used if recipe != "fmix64" else ():
        kind = reader.schema.field(position).type
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        column = reader.columns.describe(position)
        if pa.types.is_integer(kind) and RECIPES[recipe].of_integer is None:
            logger.info(f"{recipe} hashes only text, so {column} is hashed as its decimal digits")
        elif pa.types.is_integer(kind):
            types[position] = str(kind)
    return types | declared


def typed_ids(rows: Rows, position: int, kind: str, recipe: str) -> pa.Array:
    place = rows.places[position]
    ids = cells.id_cells(rows.columns[position], place)
    if kind != TEXT:
        return cells.integers(ids, pa.type_for_alias(kind), place, _INTEGER_ADVICE)
    # fmix64 gives an integer and its digits one slot.
    return ids.cast(pa.string()) if pa.types.is_integer(ids.type) and recipe != "fmix64" else ids


def note_integers_read_as_text(
    rows: Rows, types: dict[int, str], columns: Columns, recipe: str
) -> None:
    if recipe == "fmix64" or RECIPES[recipe].of_integer is None:
        return
    found = []
    for position, kind in types.items():
        head = rows.columns[position][:1000]
        if kind == TEXT and cells.is_text(head.type):
            head = head.cast(pa.string()).drop_null()
            if len(head) and cells.canonical_integers(head) is not None:
                found.append(columns.names[position])
    if found:
        logger.info(
            f"{', '.join(found)}: these integers are hashed as text. If your system holds them "
            f"as integers, {recipe} needs --integers to match it"
        )
