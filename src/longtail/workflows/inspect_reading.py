"""How each command would read a file: its own readers run on the start, and their notices kept."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path

import pyarrow as pa

from longtail.io.columns import format_names
from longtail.io.edges import read_edges
from longtail.io.features import read_features
from longtail.io.formats import NAMES
from longtail.io.graphs import read_graph
from longtail.io.labels import read_labels
from longtail.io.node_kinds import check_if_bipartite, number_by_kind
from longtail.io.node_tables import ColumnRoles
from longtail.io.ogb import find_ogb_folder
from longtail.io.options import TextOptions, delimiter_name
from longtail.io.parts import Input, can_read_twice, find_parts
from longtail.io.progress import silent
from longtail.io.saved_graphs import is_safetensors
from longtail.io.tables import TableReader

logger = logging.getLogger("longtail.io")

_NO_NODES = pa.array([], pa.int64())


@dataclass(frozen=True)
class Reading:
    role: str  # "table", "edges", "features", "labels" or "graph".
    notices: list[str]
    refusal: str | None = None


def readings_of(path: str, text: TextOptions, bipartite: bool | None = None) -> list[Reading]:
    """Empty for a pipe, which can be read only once."""
    if is_safetensors(path) or find_ogb_folder(Path(path)):
        return [_attempt("graph", path, lambda: _describe_graph(path, bipartite))]
    if not can_read_twice(find_parts(path)):
        return []
    start = replace(text, most_chunks=1)
    features, labels = (replace(start, header_flag=f"{of}-header") for of in ("features", "labels"))
    readers: dict[str, Callable[[Input], object]] = {
        "table": lambda input: logger.info(_describe(TableReader(input, start))),
        "edges": lambda input: _describe_edges(input, start, bipartite),
        "features": lambda input: read_features(
            input, features, ColumnRoles(), _NO_NODES, None, silent
        ),
        "labels": lambda input: read_labels(input, labels, ColumnRoles(), _NO_NODES, None),
    }
    readings = []
    for role, read in readers.items():
        with Input(path, encoding=text.encoding) as input:
            readings.append(_attempt(role, path, partial(read, input)))
    return readings


def _attempt(role: str, path: str, read: Callable[[], object]) -> Reading:
    with _kept_notices() as records:
        try:
            read()
            refusal = None
        except (ValueError, TypeError) as error:
            refusal = str(error).removeprefix(f"{path}: ")
    notices = [
        "warning: " * (record.levelno >= logging.WARNING)
        + record.getMessage().removeprefix(f"{path}: ")
        for record in records
        # The table's line says how the text is laid out, unless that is in doubt.
        if record.levelno >= logging.WARNING or record.name != "longtail.io.layout"
    ]
    return Reading(role, [] if refusal else notices, refusal)


@contextmanager
def _kept_notices() -> Iterator[list[logging.LogRecord]]:
    handler, level = BufferingHandler(sys.maxsize), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield handler.buffer
    finally:
        logger.propagate = True
        logger.setLevel(level)
        logger.removeHandler(handler)


def _describe(reader: TableReader) -> str:
    table, input = reader.first, reader.input
    facts = [NAMES[table.kind]]
    if not input.is_one_file:
        facts.append(f"in {len(input.parts):,} file(s)")
    if table.text:
        layout = table.text.layout
        facts += [input.source.encoding, f"separated by {delimiter_name(layout.delimiter)}"]
        facts += ["a header" if layout.has_header else "no header"]
        facts += [f"rows from line {layout.data_line + 1:,}"]
    typed = (
        name if table.text else f"{name} ({kind})"
        for name, kind in zip(reader.schema.names, reader.schema.types, strict=True)
    )
    return f"{', '.join(facts)}; {len(reader.columns):,} column(s): {format_names(list(typed))}"


def _describe_edges(input: Input, text: TextOptions, bipartite: bool | None) -> None:
    edges = read_edges(input, text, silent, bipartite=bool(bipartite))
    if bipartite is None:
        check_if_bipartite(input.name, edges)
    elif bipartite and any(len(ids) for ids in edges.src):
        nodes, src, dst = number_by_kind(input.name, edges)
        first = " -> ".join(repr(nodes[ends[0]].as_py()) for ends in (src, dst))
        logger.info(f"the ends are two kinds of node, and the first edge is {first}")


def _describe_graph(path: str, bipartite: bool | None) -> None:
    data = read_graph(path, directed=True, bipartite=bipartite)
    width = 0 if data.features is None else data.features.shape[1]
    sizes = "".join(f", {len(nodes):,} {part}" for part, nodes in data.splits.items())
    logger.info(f"{data.graph!r}, {width:,} features, {len(data.classes):,} classes{sizes}")
