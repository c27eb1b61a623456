"""A file with a vector for each id: what `embed` writes, or a table of an id and numbers."""

import logging
import os
import re
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longtail.io.arrays import NpzArchive, load_npy
from longtail.io.cells import (
    Chunk,
    Locator,
    is_list,
    is_text,
    list_width,
    numbers,
    warn_of_mangled_ids,
)
from longtail.io.columns import Columns, format_names, normalize_name
from longtail.io.edge_table import END_NAMES
from longtail.io.features import FEATURE_ARRAYS, archive_keys
from longtail.io.id_column import IdColumnFinder
from longtail.io.node_output import ids_file
from longtail.io.node_tables import ID_NAMES, LABEL_NAMES, ColumnRoles, open_node_table
from longtail.io.nodes import node_ids, refuse_duplicates, unified
from longtail.io.options import TextOptions
from longtail.io.parts import Input
from longtail.io.progress import Report
from longtail.io.tables import TableReader
from longtail.io.writing import unguarded

logger = logging.getLogger(__name__)

_VECTOR_ARRAYS = ("embedding", "embeddings", "vectors", "z", *FEATURE_ARRAYS)
_ADVICE = "choose the vectors' columns with --feature-columns"
_IF_EDGES = "If the file lists edges, pass a --model"
_NAMED_AS_AN_ID = re.compile(r"[_ ](id|Id|ID)$|[a-z]I[dD]$")
_PRINTED_LIST = re.compile(r"\[[-+.,\s\deEnaif]+\]")
# word2vec's text format, which node2vec and gensim write, starts with the rows and the width.
_WORD2VEC = re.compile(r"(\d+) (\d+) *\r?\n([^\r\n]*)")


class _NodeVectors(NamedTuple):
    ids: pa.Array  # Distinct, in the file's order.
    values: np.ndarray  # [ids, width], float32, and not checked to be finite.
    files: list[str]


def read_node_vectors(
    path: str, text: TextOptions, roles: ColumnRoles, report: Report
) -> _NodeVectors:
    with Input(path, encoding=text.encoding) as input:
        name, files = input.name, [part.path for part in input.parts]
        if input.kind in ("npy", "npz"):
            ids, values = _from_arrays(input, roles, files)
        else:
            ids, values = _from_table(input, text, roles, report)
    if ids is None:
        logger.info(f"{name}: no ids were read, so each vector's id is its row's number, from 0")
        ids = pa.array(np.arange(len(values)))
    logger.info(f"{name}: {len(values):,} vectors of width {values.shape[1]:,}")
    return _NodeVectors(ids, values, files)


def _from_arrays(
    input: Input, roles: ColumnRoles, files: list[str]
) -> tuple[pa.Array | None, np.ndarray]:
    """Adds the file of ids beside a `.npy` file to `files`."""
    source, name = input.source, input.name
    if roles.id_column is not None or roles.feature_columns is not None:
        flag = "--feature-columns" if roles.id_column is None else "--id-column"
        raise ValueError(f"{flag} is for tables, and {name} is not one")
    if input.kind == "npy":
        values = _matrix(name, load_npy(source))
        if roles.by_row or source.path == "-":
            return None, values
        if not os.path.exists(beside := ids_file(source.path)):
            if values.shape[1] == 2 and load_npy(source).dtype.kind in "iu":
                raise ValueError(f"{name} holds pairs of integers. {_IF_EDGES}; if not, --by-row")
            return None, values
        files.append(beside)
        return _ids_beside(beside, name, len(values)), values
    archive = NpzArchive(source)
    array = archive.main_array(_VECTOR_ARRAYS)
    if array is None:
        raise ValueError(
            f"{name}: none of {format_names(list(archive))} is known to be the vectors; save them "
            f"as a dense array named 'embedding'. {_IF_EDGES}"
        )
    values = _matrix(name, archive[array])
    return None if roles.by_row else archive_keys(name, archive, len(values)), values


def _matrix(file: str, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{file} holds {values.dtype}; vectors must be real numbers")
    if values.ndim != 2 or 0 in values.shape:
        raise ValueError(f"{file} has shape {values.shape}; [vectors, width] is needed")
    with np.errstate(over="ignore"):  # The infinity is refused later, by its id.
        return np.ascontiguousarray(values, np.float32)


def _ids_beside(path: str, vectors: str, rows: int) -> pa.Array:
    with Input(path) as input:
        reader = TableReader(input, TextOptions(header_is_usual=False), expected=["id"])
        at = reader.columns.one("id", path) if len(reader.columns) > 1 else 0
        chunks = [node_ids(c.columns[at], reader.place(c, at)) for c in reader.chunks()]
    ids = unified(chunks)[0].combine_chunks()
    if len(ids) != rows:
        raise ValueError(
            f"{path} has {len(ids):,} ids, but {vectors} has {rows:,} rows; write both again, or "
            "pass --by-row to number the rows"
        )
    refuse_duplicates(ids, path)
    logger.info(f"{vectors}: each row's id is read from {path}")
    return unguarded(ids, path)


def _from_table(
    input: Input, text: TextOptions, roles: ColumnRoles, report: Report
) -> tuple[pa.Array | None, np.ndarray]:
    if (stated := _word2vec_rows(input, text)) is not None:
        text = replace(text, skip_rows=1, header=False, delimiter=" ", quotes=False)
        roles = roles if roles.by_row else replace(roles, id_column=roles.id_column or 1)
    reader = open_node_table(input, text, roles.id_column, roles.feature_columns)
    columns, chunks = reader.columns, reader.chunks()
    if (first := next(chunks, None)) is None:
        raise ValueError(f"{columns.file} has no vectors")
    wanted = _wanted(columns, first, roles)
    if (
        roles.id_column is None
        and not roles.by_row
        and columns.find_any(ID_NAMES, "--id-column") is None
    ):
        named = [at for at, name in enumerate(columns.names) if _NAMED_AS_AN_ID.search(name)]
        if len(named) == 1:
            roles = replace(roles, id_column=f"{named[0] + 1}-{named[0] + 1}")
    asked = () if roles.feature_columns is None else set(wanted) - {0}
    finder = IdColumnFinder(reader, first, roles, (), asked, advice=_IF_EDGES)
    blocks: dict[int, list[np.ndarray]] = {
        at: [] for at in wanted if at not in (finder.position, *finder.indexes)
    }
    for chunk in chain([first], chunks):
        finder.add(chunk)
        for at in blocks.keys() - finder.candidates.keys():
            _add(blocks[at], chunk.columns[at], reader.place(chunk, at), text)
        report("Reading vectors", reader.share_read(), 1)
    ids = finder.keys(pa.array([], pa.int64()))
    if finder.position is not None:
        blocks.pop(finder.position, None)
        if ids is not None:
            warn_of_mangled_ids(ids[: first.num_rows], reader.place(first, finder.position))
    for at, block in blocks.items():
        for cells, place in finder.candidate_chunks(at):
            _add(block, cells, place, text)
        if all(np.isnan(each).all() for each in block):
            raise ValueError(f"{columns.file}: {columns.describe(at)} is all empty; {_ADVICE}")
    if not blocks:
        raise ValueError(f"{columns.file} has no numbers beside its ids")
    values = np.column_stack([np.concatenate(block) for block in blocks.values()])
    if ids is None and not roles.by_row and 0 in blocks and (values[:, 0] % 1 == 0).all():
        raise ValueError(
            f"{columns.file}: {columns.describe(0)} holds whole numbers. If they are ids, pass "
            f"--id-column 1; if they are part of the vectors, --by-row. {_IF_EDGES}"
        )
    if stated not in (None, len(values)):
        raise ValueError(f"{columns.file} states {stated:,} vectors, but has {len(values):,}")
    logger.info(
        f"{columns.file}: the vectors are {columns.describe_all(list(blocks))}; {finder.describe()}"
    )
    is_from_embed = reader.delimiter is not None and columns.names[:2] == ["id", "z0"]
    return unguarded(ids, columns.file) if is_from_embed and ids is not None else ids, values


def _wanted(columns: Columns, first: Chunk, roles: ColumnRoles) -> list[int]:
    """The vectors' columns, among which the id may still be."""
    if roles.feature_columns is not None:
        return [c.position for c in columns.select(roles.feature_columns, "--feature-columns")]
    if sum(normalize_name(name) in END_NAMES for name in columns.names) > 1:
        raise ValueError(f"{columns.file} has the columns of edges. {_IF_EDGES}")
    lists = [at for at, cells in enumerate(first.columns) if _holds_lists(cells)]
    if len(lists) > 1:
        raise ValueError(f"{columns.file}: {columns.describe_all(lists)} hold lists; {_ADVICE}")
    label = columns.find_any(LABEL_NAMES, "--feature-columns")
    return lists or [at for at in range(len(columns)) if at != label]


def _holds_lists(cells: pa.Array) -> bool:
    """Text does if it was printed from lists of numbers, as in [0.5, 1] or [0.5 1]."""
    is_printed = is_text(cells.type) and _PRINTED_LIST.fullmatch(cells[0].as_py() or "")
    return bool(is_printed) or is_list(cells.type)


def _word2vec_rows(input: Input, text: TextOptions) -> int | None:
    if input.kind != "text" or text.skip_rows is not None:
        return None
    stated = _WORD2VEC.match(input.source.head_text)
    is_word2vec = stated and len(stated[3].strip().split(" ")) == int(stated[2]) + 1 > 2
    return int(stated[1]) if stated and is_word2vec else None


def _add(block: list[np.ndarray], cells: pa.Array, place: Locator, text: TextOptions) -> None:
    """A column's next chunk, of numbers or of lists, as a matrix. An empty cell is NaN."""
    if is_text(cells.type) and _holds_lists(cells):
        cells = pc.split_pattern_regex(pc.ascii_trim(cells, "[] \n"), r"\s*,\s*|\s+")
    width = 1
    if is_list(cells.type):
        width, cells = list_width(cells, place, *block[:1]), cells.flatten()
    values = numbers(
        cells, lambda item: place(item // width), decimal_comma=text.decimal_comma, advice=_ADVICE,
        gaps=True,
    )  # fmt: skip
    block.append(values.reshape(-1, width))
