"""What `networkx.write_edgelist` writes by default: two nodes, then their attributes as a dict."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longtail.io.cells import Chunk, first_true, trimmed
from longtail.io.source import Source

SCHEMA = pa.schema((name, pa.string()) for name in "123")
ATTRIBUTES = 2  # The column of dicts.


def networkx_chunks(source: Source) -> Iterator[Chunk]:
    pattern = None
    for block in source.line_blocks():
        try:
            text = block.data.decode()
        except UnicodeDecodeError:
            raise ValueError(f"{source.name} is not UTF-8; pass --encoding") from None
        # A comment, unless it is an edge from a node such as #tag.
        lines = trimmed(pa.array(re.sub(r"(?m)^#.*(?<!\})$", "", text).split("\n")))
        numbers = block.first + np.flatnonzero(lines.is_valid())
        if not len(lines := lines.drop_null()):
            continue
        mark = re.escape(lines[0].as_py().partition("{")[0][-1:] or " ")
        pattern = pattern or rf"^(?P<a>[^{mark}]+){mark}(?P<b>[^{mark}]+){mark}(?P<c>\{{.*\}})$"
        cells = pc.extract_regex(lines, pattern)
        where = partial(_where, source.name, numbers)
        if (row := first_true(cells.is_null())) is not None:
            raise ValueError(
                f"{where(row)}: {lines[row].as_py()[:60]!r} is not two nodes and their attributes, "
                "as networkx writes them; if names have spaces, write them with delimiter='\\t'; "
                "if this is another table, pass --delimiter"
            )
        yield Chunk([trimmed(column) for column in cells.flatten()], where)


def attribute(dicts: pa.Array, name: str) -> pa.Array:
    """Its value in each dict, as text. NumPy's numbers print as np.float64(1.5)."""
    pattern = rf"(?:^\{{|, )'{re.escape(name)}': (?:np\.\w+\()?(?P<value>[^,)}}]*)"
    return pc.ascii_trim(pc.extract_regex(dicts, pattern).flatten()[0], "'")


def _where(file: str, numbers: np.ndarray, row: int) -> str:
    return f"{file}, line {numbers[row]:,}"
