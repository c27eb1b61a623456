"""Some ids, as typed after a flag or listed in a file."""

import logging
import os
import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from longtail.io.columns import format_names, normalize_name
from longtail.io.node_tables import ID_NAMES
from longtail.io.nodes import distinct, format_ids, node_ids, positions
from longtail.io.options import TextOptions
from longtail.io.parts import Input
from longtail.io.source import Source
from longtail.io.tables import TableReader

logger = logging.getLogger(__name__)

_TEXT = pa.large_string()
_QUOTED = r'"(?:[^"]|"")*"'
_ITEM = re.compile(rf"\s*{_QUOTED}\s*(?=,|$)|[^,]+")


def names_a_file(argument: str | None) -> bool:
    return argument is not None and (argument == "-" or os.path.exists(argument))


def read_id_list(
    argument: str, flag: str, kind: str | None, known: pa.Array, encoding: str | None
) -> pa.Array:
    """The distinct ids. A whole argument or line that is among the `known` is never split."""
    if names_a_file(argument):
        with Input(argument, encoding=encoding) as input:
            read = _lines if _is_a_list(input.source, kind, known) else _column
            ids = list(read(input, flag, kind, known))
        problem = f"{flag}: {input.name} has no ids"
    else:
        ids = [_cleaned([argument], kind, known)]
        if not _has_known(ids[0], known):
            ids = [_cleaned(_ITEM.findall(argument), kind, known)]
        problem = f"{flag} is {argument!r}; give ids, as in 1,7,42, or a file of them"
    if not any(map(len, ids)):
        raise ValueError(problem)
    return distinct([node_ids(each, lambda row: flag) for each in ids if len(each)])


def _has_known(ids: pa.Array, known: pa.Array) -> bool:
    return bool((positions([ids], known) >= 0).any())


def _unless_known(ids: pa.Array, other: pa.Array, known: pa.Array) -> pa.Array:
    return ids if other.equals(ids) else pc.if_else(positions([ids], known) >= 0, ids, other)


def _bare(ids: pa.Array, kind: str | None, known: pa.Array) -> pa.Array:
    """A file of vectors spells the item 1 as "item:1"."""
    if kind is None or pa.types.is_integer(ids.type):
        return ids
    rest = pc.utf8_slice_codeunits(ids, len(kind) + 1)
    return _unless_known(ids, pc.if_else(pc.starts_with(ids, f"{kind}:"), rest, ids), known)


def _cleaned(texts: list[str], kind: str | None, known: pa.Array) -> pa.Array:
    """Without the spaces, quotes and kind round each id, unless they are part of a known one."""
    ids = pa.array(texts, _TEXT)
    ids = _unless_known(ids, pc.utf8_trim(ids, " \t"), known)
    inner = pc.replace_substring(pc.utf8_slice_codeunits(ids, 1, -1), '""', '"')
    is_quoted = pc.match_substring_regex(ids, f"^{_QUOTED}$")
    ids = _unless_known(ids, pc.if_else(is_quoted, inner, ids), known)
    return _bare(ids.filter(pc.not_equal(ids, "")), kind, known)


def _is_a_list(source: Source, kind: str | None, known: pa.Array) -> bool:
    """Whether it is text with a line that is a known id, which no row of a wider table is."""
    lines = source.head_text.splitlines() if source.kind == "text" else []
    return _has_known(_cleaned(lines, kind, known), known)


def _lines(input: Input, flag: str, kind: str | None, known: pa.Array) -> Iterator[pa.Array]:
    logger.info(f"{flag}: each line of {input.name} is an id")
    yield from _lines_of(input.source, kind, known)
    for source in filter(None, map(input.open, input.parts[1:])):
        with source:
            yield from _lines_of(source, kind, known)


def _lines_of(source: Source, kind: str | None, known: pa.Array) -> Iterator[pa.Array]:
    for block in source.line_blocks():
        try:
            ids = _cleaned(block.data.decode().split("\n"), kind, known)
        except UnicodeDecodeError:
            raise ValueError(f"{source.name} is not UTF-8 text; pass --encoding") from None
        is_named = block.first == 1 and len(ids) and normalize_name(ids[0].as_py()) in _names(kind)
        yield ids[1:] if is_named and not _has_known(ids[:1], known) else ids


def _column(input: Input, flag: str, kind: str | None, known: pa.Array) -> Iterator[pa.Array]:
    text = TextOptions(header_is_usual=False, trailing_delimiter=True)
    reader = TableReader(input, text, expected=[kind] if kind else ())
    at = _id_column(reader, flag, kind, known)
    logger.info(f"{flag}: the ids are {reader.columns.describe(at)} of {input.name}")
    place = f"{input.name}, {reader.columns.describe(at)}"
    for chunk in reader.chunks():
        if len(cells := chunk.columns[at].drop_null()):  # A blank line is null.
            yield _bare(node_ids(cells, lambda row: place), kind, known)


def _names(kind: str | None) -> list[str]:
    return [*([normalize_name(kind)] if kind else []), "source", "src", *ID_NAMES]


def _id_column(reader: TableReader, flag: str, kind: str | None, known: pa.Array) -> int:
    columns = reader.columns
    if len(free := [at for at in range(len(columns)) if at not in columns.row_labels]) == 1:
        return free[0]
    for name in _names(kind):
        if (at := columns.find(name)) is not None:
            return at
    raise ValueError(
        f"{flag}: {columns.file} is no list of known ids ({format_ids(known)}), and as a table any "
        f"of its columns ({format_names(columns.names)}) could hold them; put one id in each line, "
        f"or name their column {kind or 'source'!r}"
    )
