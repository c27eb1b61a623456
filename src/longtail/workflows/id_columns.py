"""A table's columns of ids, read alike by `hash` and `inspect`."""

import logging
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longtail.hashing import Hasher
from longtail.hashing.identity import IdOutOfRange
from longtail.hashing.recipes import READ_DIGITS, takes_integers
from longtail.io import cells
from longtail.io.columns import Columns, selection_items
from longtail.io.progress import Report
from longtail.io.tables import TableReader
from longtail.io.typed_tables import to_arrow

logger = logging.getLogger(__name__)

TEXT = "text"
INTEGER_TYPES = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))

_INTEGER_ADVICE = "; --integers takes a type, as in id:uint64, and other ids are hashed as text"


class Ids(NamedTuple):
    """One column of a chunk. `lists` is the column as it was read, if each row holds a list."""

    values: pa.Array
    lists: pa.Array | None
    place: cells.Locator

    def slots(self, hasher: Hasher) -> np.ndarray:
        try:
            return hasher(self.values)
        except IdOutOfRange as error:
            raise ValueError(f"{self.place(error.row)}: the id is {error.problem}") from None

    def shaped(self, results: np.ndarray) -> pa.Array:
        """A result for each id, as a column: in lists if the ids were."""
        if self.lists is None:
            return to_arrow(results)
        offsets = pa.array(np.append(0, _list_ends(self.lists)), pa.int32())
        return pa.ListArray.from_arrays(offsets, results, mask=self.lists.is_null())


def id_chunks(
    reader: TableReader,
    used: Collection[int],
    stage: str,
    report: Report,
    coded: Collection[int] = (),
) -> Iterator[cells.Chunk]:
    """`used` are the columns of ids; the others are left as they are. `coded` is the reader's."""
    verbatim = set(range(len(reader.columns))) - set(used)
    for count, chunk in enumerate(reader.chunks(verbatim, coded)):
        for position in used if count == 0 else ():
            cells.warn_of_mangled_ids(_head(chunk, position), reader.place(chunk, position))
        yield chunk
        report(stage, reader.share_read(), 1 if reader.input.source.size else None)


def _head(chunk: cells.Chunk, position: int) -> pa.Array:
    head = chunk.columns[position][:1000]
    return head.dictionary_decode() if cells.is_dictionary_text(head.type) else head


def _declared_integers(columns: Columns, integers: str | None, recipe: str) -> dict[int, str]:
    """`--integers user,item:int32` as each column's type."""
    if integers is not None and not takes_integers(recipe):
        raise ValueError(f"the recipe {recipe!r} hashes only text; leave out --integers")
    types: dict[int, str] = {}
    for item in selection_items(integers):
        name, _, kind = item.rpartition(":")
        name, kind = (name, kind) if kind in INTEGER_TYPES else (item, "int64")
        types |= {column.position: kind for column in columns.select([name], "--integers")}
    return types


def id_types(
    reader: TableReader, used: Collection[int], integers: str | None, recipe: str
) -> dict[int, str]:
    """How each column is hashed: as text, or as integers of a type. Values play no part."""
    declared = _declared_integers(reader.columns, integers, recipe)
    if unused := declared.keys() - set(used):
        column = reader.columns.describe(min(unused))
        raise ValueError(f"--integers names {column}, which is not among the chosen columns")
    types = dict.fromkeys(used, TEXT)
    for position in used if recipe not in READ_DIGITS else ():
        kind = reader.schema.field(position).type
        while hasattr(kind, "value_type"):  # Of a list, a dictionary or runs.
            kind = kind.value_type
        column = reader.columns.describe(position)
        if pa.types.is_integer(kind) and not takes_integers(recipe):
            logger.info(f"{recipe} hashes only text, so {column} is hashed as its decimal digits")
        elif pa.types.is_integer(kind):
            types[position] = str(kind)
    return types | declared


def typed_ids(
    reader: TableReader, chunk: cells.Chunk, position: int, kind: str, recipe: str
) -> Ids:
    column, place = chunk.columns[position], reader.place(chunk, position)
    lists = column if cells.is_list(column.type) else None
    if lists is not None:
        column, place = lists.flatten(), _place_in_lists(lists, place)
    ids = cells.id_cells(column, place)
    if kind != TEXT:
        ids = cells.integers(ids, pa.type_for_alias(kind), place, _INTEGER_ADVICE)
    elif pa.types.is_integer(ids.type) and recipe not in READ_DIGITS:
        ids = ids.cast(pa.string())
    return Ids(ids, lists, place)


def _list_ends(lists: pa.Array) -> np.ndarray:
    return np.cumsum(pc.list_value_length(lists).fill_null(0))


def _place_in_lists(lists: pa.Array, place: cells.Locator) -> cells.Locator:
    return lambda item: place(
        min(int(_list_ends(lists).searchsorted(item, "right")), len(lists) - 1)
    )


def note_integers_read_as_text(
    chunk: cells.Chunk, types: dict[int, str], columns: Columns, recipe: str
) -> None:
    if recipe in READ_DIGITS or not takes_integers(recipe):
        return
    found = []
    for position, kind in types.items():
        head = _head(chunk, position)
        if kind == TEXT and cells.is_text(head.type):
            head = head.cast(pa.string()).drop_null()
            if len(head) and cells.canonical_integers(head) is not None:
                found.append(columns.names[position])
    if found:
        logger.info(
            f"{', '.join(found)}: these integers are hashed as text. If your system holds them "
            f"as integers, {recipe} needs --integers to match it"
        )
