"""Tables out: CSV, TSV, Parquet and Arrow, to a file or to standard output."""

import io
import json
import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longtail.io.cells import text_buffers, uuid_text
from longtail.io.columnar import ColumnarWriter
from longtail.io.compressors import COMPRESSORS
from longtail.io.source import COMPRESSED_SUFFIXES, plain_suffix
from longtail.io.text_rows import delimited_rows
from longtail.runtime import get_num_threads
from longtail.runtime.saving import PathLike, atomic_write, is_out_of_room

logger = logging.getLogger(__name__)

_FORMATS = ("csv", "tsv", "parquet", "arrow")

_SUFFIXES = {f".{name}": name for name in _FORMATS} | {
    ".tab": "tsv",
    ".pq": "parquet",
    ".feather": "arrow",
}
_WRITE_BACK_BYTES = 1 << 25
# A spreadsheet runs a cell that starts with one of these, and some skip spaces to find it.
_FORMULA = r"^(?:[\t\r]|\s*[-+=@])(?s:.)"
_PLAIN_NUMBER = r"(?i)^\s*[-+]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?|inf)\s*$"
_STARTS_A_FORMULA = np.isin(np.arange(256), list(b"-+=@\t\r\n "))


def table_format(
    path: PathLike, requested: str | None, default: str = "csv", others: str = ""
) -> str:
    """The format that was asked for, else the one that the name implies."""
    if requested is not None and requested.lower() not in _FORMATS:
        raise ValueError(f"--format is {requested!r}; choose one of {', '.join(_FORMATS)}")
    suffix, outer = plain_suffix(path), Path(path).suffix.lower()
    chosen = requested.lower() if requested else _SUFFIXES.get(suffix, default)
    if not requested and suffix not in (*_SUFFIXES, "", ".txt"):
        raise ValueError(
            f"the format of {path} is unknown; "
            f"end its name with {others}.csv, .tsv, .parquet or .arrow"
        )
    if outer in COMPRESSED_SUFFIXES and (outer not in COMPRESSORS or chosen not in ("csv", "tsv")):
        raise ValueError(f"{path} cannot be written; only text is compressed, as .gz or .zst, say")
    return chosen


def has_writing_thread(path: PathLike, format: str) -> bool:
    """Arrow encodes a Parquet file on one thread, so that thread does nothing else.

    A pipe is written on the calling thread, where Ctrl-C can stop a write that nobody reads.
    """
    return format == "parquet" and os.fspath(path) != "-" and get_num_threads() > 1


class _EagerFile(io.BufferedWriter):
    """Sends data to the disk as it comes, so that the sync before renaming is short."""

    _unsent = 0

    def write(self, data: Any) -> int:
        size = super().write(data)
        self._unsent += size
        if self._unsent >= _WRITE_BACK_BYTES and hasattr(os, "posix_fadvise"):
            # Starts writing without waiting for it, and frees the pages that are already written.
            os.posix_fadvise(self.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            self._unsent = 0
        return size


def _as_text(cells: pa.Array) -> pa.Array:
    """Lists and records as JSON."""
    if cells.type == pa.uuid():
        return uuid_text(cells)
    if not pa.types.is_nested(cells.type):
        return cells.cast(pa.string())
    if (
        pa.types.is_list(cells.type)
        and pa.types.is_integer(cells.type.value_type)
        and not cells.flatten().null_count
    ):
        items = pc.binary_join(cells.cast(pa.list_(pa.string())), ",")
        return pc.binary_join_element_wise("[", items, "]", "")
    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str).encode
    return pa.array([row if row is None else encode(row) for row in cells.to_pylist()], pa.string())


class _TextWriter:
    def __init__(self, file: Any, delimiter: str, guard_formulas: bool) -> None:
        self._file, self._delimiter, self._guard = file, delimiter, guard_formulas
        self._guarded_counts: list[int] = []

    def encode(self, columns: Sequence[pa.Array]) -> Any:
        return delimited_rows([self._prepared(column) for column in columns], self._delimiter).data

    def write(self, encoded: Any) -> None:
        self._file.write(encoded)

    def finish(self) -> None:
        if guarded := sum(self._guarded_counts):
            logger.warning(
                f"{guarded:,} cell(s) that a spreadsheet would run as formulas now start "
                "with an apostrophe; --no-formula-guard writes them as they are"
            )

    def _prepared(self, cells: pa.Array) -> pa.Array:
        if pa.types.is_integer(cells.type) or cells.type in (pa.float32(), pa.float64()):
            return cells
        try:
            cells = _as_text(cells)
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            raise TypeError(f"a column of {cells.type} cannot be text; write Parquet") from None
        return self._guarded(cells) if self._guard else cells

    def _guarded(self, cells: pa.Array) -> pa.Array:
        bounds, data = text_buffers(cells)
        if not len(data):
            return cells
        rows = np.flatnonzero(_STARTS_A_FORMULA.take(data.take(bounds[:-1], mode="clip")))
        # Negative numbers are the usual suspects, and few of them are distinct.
        suspects = pc.unique(cells.take(rows)) if len(rows) else cells[:0]
        if not len(suspects):
            return cells
        formulas = suspects.filter(_are_formulas(suspects))
        if not len(formulas):
            return cells
        is_formula = pc.is_in(cells, formulas)
        self._guarded_counts.append(is_formula.true_count)
        return pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)


def _are_formulas(cells: pa.Array) -> pa.Array:
    is_number = pc.match_substring_regex(cells, _PLAIN_NUMBER)
    return pc.and_not(pc.match_substring_regex(cells, _FORMULA), is_number)


def unguarded(ids: pa.Array, file: str) -> pa.Array:
    """The ids of a text file that was written here, without the formula guard's apostrophes."""
    if pa.types.is_integer(ids.type) or not (is_marked := pc.starts_with(ids, "'")).true_count:
        return ids
    rest = pc.utf8_slice_codeunits(ids, 1)
    is_guarded = pc.and_(is_marked, _are_formulas(rest))
    if not is_guarded.true_count or _are_formulas(ids).true_count:  # The guard was off.
        return ids
    logger.info(f"{file}: {is_guarded.true_count:,} id(s) lose the formula guard's apostrophe")
    return pc.if_else(is_guarded, rest, ids)


@contextmanager
def _naming_standard_output() -> Iterator[None]:
    """Or a file that is being written alongside would take the blame."""
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        if is_out_of_room(error):
            error.filename = "standard output"
        raise


@contextmanager
def table_writer(
    path: PathLike, schema: pa.Schema, format: str, *, inputs: Iterable[PathLike] = (),
    header: bool = True, guard_formulas: bool = True,
) -> Iterator[_TextWriter | ColumnarWriter]:  # fmt: skip
    """Any thread may `encode` columns; `write` takes the results in order. "-" is stdout."""
    with ExitStack() as stack:
        if os.fspath(path) == "-":
            if format not in ("csv", "tsv") and sys.stdout.isatty():
                raise ValueError(f"{format} is not for a terminal; name a file with -o")
            stack.enter_context(_naming_standard_output())
            file: Any = sys.stdout.buffer
        else:
            temporary = stack.enter_context(atomic_write(path, inputs=inputs))
            file = stack.enter_context(_EagerFile(io.FileIO(temporary, "w")))
            if compressor := COMPRESSORS.get(Path(path).suffix.lower()):
                file = stack.enter_context(compressor(file))
        writer: _TextWriter | ColumnarWriter
        if format in ("csv", "tsv"):
            writer = _TextWriter(file, "," if format == "csv" else "\t", guard_formulas)
            if header:
                writer.write(writer.encode([pa.array([name]) for name in schema.names]))
        else:
            writer = ColumnarWriter(
                file, schema, format, in_background=has_writing_thread(path, format)
            )
            stack.callback(writer.close)
        yield writer
        writer.finish()
