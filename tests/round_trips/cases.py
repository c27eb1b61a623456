"""Every writer crossed with the tables that it can hold, and the outcome expected of each."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import longtail as lt
from round_trips import data
from round_trips import writers as w
from round_trips.outcomes import SLOTS, read_clicks, read_edges, read_nodes

# Cases are named role/table/ids/file, and the first pattern that matches one decides. A refusal
# has a regular expression for its cause. A case that matches nothing must be read right.
REFUSED = {
    "*.gml": "GML",
    "*.graphml": "(?-i:GraphML)",  # Not the tag, in a quoted line of the file.
    "*.gexf": "(?-i:GEXF)",
    "*.net": "Pajek",
    "*.lgl": "LGL",
    "*.adjlist": "adjacency list",
    "* adjacency.*": "adjacency matrix|dense",
    "*.orc": r"\bORC\b",
    "*.pkl": "pickle",
    "*.pickle": "pickle",
    "*.json": "JSON.lines",
    "*.svm": "libsvm",
    "*.vw": "Vowpal",
    "clicks/floats/*.parquet": "float|double",
    "clicks/unnamed/*/pandas numbered.csv": "--header",
    "*/pandas index_label=False.csv": "name an index",
    "edges/citing,cited/*/spark csv": "--header",  # Its first part is one row of unknown words.
    "edges/citing,cited/*/p*_index.*": "--edge-columns",
    "edges/*/savetxt edge_index.txt": "transposed",
    "edges/*/pandas header=False with index.csv": "--edge-columns",
    "edges/src,dst/[st]*/pandas numbered.csv": "--header",
    "*s/paper_id/*/pandas header=False with index.csv": "--id-column",
    "*s/paper_id/*/pandas numbered.csv": "--(features|labels)-header",
    "features/integers by row/dense/pandas numbered.csv": "--features-header",
    "*s/paper_id/dense/pandas numbered with index.csv": "--id-column",
    "features/id last/*": "--id-column",
    "features/array with ids/*/savetxt.txt": "--id-column",
}
if not pa.__version__.startswith("21."):  # That one reads it, and rightly.
    REFUSED["clicks/types/decimal(38,0)/duckdb.jsonl"] = "64 bits"
# Only for a file that is, byte for byte, also an ordinary file with another meaning.
WARNED = [
    "clicks/floats/*.csv",  # Ids such as 12.0.
    "edges/*/savetxt floats.txt",
    "edges/*/dense/pandas numbered.csv",  # A first edge from 0 to 1.
    "labels/integers by row/dense/pandas numbered.csv",  # One more node.
]


@dataclass(frozen=True)
class Case:
    name: str
    write: Callable
    value: object
    read: Callable
    clean: Callable

    @property
    def file(self):
        return self.name.rpartition("/")[2]

    def expects(self, outcome, message):
        for pattern, cause in REFUSED.items():
            if fnmatchcase(self.name, pattern):
                return outcome == "refused" and bool(re.search(cause, message, re.IGNORECASE))
        return outcome == ("warned" if any(fnmatchcase(self.name, p) for p in WARNED) else "right")


def _slot(value):
    if isinstance(value, list):
        return [_slot(item) for item in value]
    text = value if isinstance(value, bytes) else str(value)
    return -1 if value is None else int(lt.Hasher(SLOTS)([text])[0])


def _slot_rows(columns, ordered):
    slots = []
    for values in columns:
        # A null among lists stays null.
        known = {"None": None} if isinstance(values[0], list) else {}
        known |= {k: _slot(v) for k, v in {repr(v): v for v in values}.items() if k not in known}
        slots.append([known[repr(value)] for value in values])
    return (list if ordered else sorted)(zip(*slots, strict=True))


def clicks(name, writers, table, clean, flags=()):
    """`clean` maps each column to hash to its values."""
    for file, write in writers.items():
        read = partial(read_clicks, columns=list(clean), flags=flags)
        rows = partial(
            _slot_rows, clean.values(), ordered=bool(Path(file).suffix) and "*" not in file
        )
        yield Case(f"clicks/{name}/{file}", write, table, read, rows)


def edges(name, writers, frame, **options):
    def clean(file):
        ends = frame.iloc[:, :2] + 1 if file.endswith(".mtx") else frame.iloc[:, :2]
        rows = ends.join(frame.weight) if options else ends
        return [*sorted(set(ends.values.ravel().tolist())), *sorted(rows.itertuples(False, None))]

    for file, write in writers.items():
        read = partial(read_edges, **options)
        yield Case(f"edges/{name}/{file}", write, frame, read, partial(clean, file))


def nodes(role, name, writers, frame, edge_text, value=None):
    """`frame` has the ids first. It is what is written, unless `value` is."""

    def clean():
        ordered = frame.sort_values(frame.columns[0])
        ids, rest = ordered.iloc[:, 0].tolist(), ordered.iloc[:, 1:]
        if role == "features":
            rows = [pytest.approx(row, rel=1e-5) for row in data.encoded(rest).tolist()]
            return list(zip(ids, rows, strict=True))
        texts = [None if pd.isna(v) else str(v).removesuffix(".0") for v in rest.iloc[:, 0]]
        return [*zip(ids, texts, strict=True), *sorted(set(texts) - {None})]

    read = partial(read_nodes, role=role, edges=edge_text)
    for file, write in writers.items():
        yield Case(f"{role}/{name}/{file}", write, frame if value is None else value, read, clean)


def _only(writers, *words):
    return {file: write for file, write in writers.items() if any(word in file for word in words)}


def _containers(kind):
    """Compression, separators and folders need only one kind of integer."""
    return w.COMMON | ({} if kind == "sparse" else w.OTHERS)


def _click_cases():
    extras = {"sparse": w.INDEXED | w.ENDS_AS_INDEX | w.FOREIGN_TABLES, "text": w.OTHERS}
    for kind, writers in extras.items():
        frame = data.clicks(data.IDS[kind])
        clean = frame.to_dict("list")
        yield from clicks(f"named/{kind}", w.COMMON | writers, frame, clean)
        by_name, by_place = ({str(i): clean[c] for i, c in enumerate(clean, n)} for n in (0, 1))
        yield from clicks(f"unnamed/{kind}", _only(w.UNNAMED, "numbered"), frame, by_name)
        headerless = _only(w.UNNAMED, "False.csv", "savetxt", "spark")
        yield from clicks(f"unnamed/{kind}", headerless, frame, by_place, ["--no-header"])
    for name, (column, values) in data.TYPES.items():
        table = pa.table({"user": column, "row": range(len(column))})
        writers = w.TYPED | (w.TEXT if name in data.TEXT_TYPES else {})
        if name == "uuid":  # Polars has no such type, and writes plain bytes.
            writers = _only(writers, "pyarrow", "duckdb")
        yield from clicks(f"types/{name}", writers, table, {"user": values})
    values = [12, None, 7, 2**40] * 5
    frame, writers = pd.DataFrame({"user": values, "n": 1}), _only(w.INDEXED, "default")
    yield from clicks("floats/with nulls", writers, frame, {"user": values})
    yield from clicks("nullable/Int64", writers, frame.astype("Int64"), {"user": values})
    written = {"user": [value and f"{value}.0" for value in values]}
    yield from clicks("as written/with nulls", _only(writers, ".csv"), frame, written)
    partitions = {"digits": ["007", "7"], "escaped": ["a b", "c/d=é"], "null": ["a", None]}
    for name, values in partitions.items():
        clean = {"user": list(range(20)), "site": values * 10}
        yield from clicks(f"partitions/{name}", w.PARTITIONED, pd.DataFrame(clean), clean)


def _edge_cases(kind, weighted):
    pairs = weighted[["src", "dst"]]
    graphs = w.GRAPHS | w.BARE_GRAPHS | w.ARCHIVE | (w.MATRICES if kind == "dense" else {})
    writers = graphs | w.FOREIGN_GRAPHS | w.UNNAMED
    writers |= {"dense": w.PAIRS | w.VERTICES | w.FOREIGN_TABLES, "sparse": w.PAIRS, "text": {}}[
        kind
    ]
    yield from edges(f"src,dst/{kind}", writers, pairs)
    # No reader knows these names, so it must find the ends by their place.
    writers = _containers(kind) | w.INDEXED | w.ENDS_AS_INDEX
    yield from edges(f"citing,cited/{kind}", writers, pairs.set_axis(["citing", "cited"], axis=1))
    writers = {file: write for file, write in graphs.items() if file not in w.BARE_GRAPHS}
    writers |= w.COMMON | (w.INDEXED | w.ENDS_AS_INDEX if kind == "dense" else {})
    yield from edges(f"weighted/{kind}", writers, weighted, weight_column="weight")
    yield from edges(f"weights by number/{kind}", w.BARE_GRAPHS, weighted, weight_column=3)
    yield from edges(f"weights unused/{kind}", graphs, weighted)


def _node_cases(kind, table, edge_text):
    for role, columns in {"features": ["a", "b", "year"], "labels": ["label"]}.items():
        cases, frame = partial(nodes, role, edge_text=edge_text), table[["paper_id", *columns]]
        writers = _containers(kind) | w.INDEXED | w.IDS_AS_INDEX | w.UNNAMED
        writers |= w.FOREIGN_TABLES if kind == "dense" else {}
        yield from cases(f"paper_id/{kind}", writers, frame)
        usual = frame.rename(columns={"paper_id": "id"})
        yield from cases(f"id/{kind}", w.INDEXED if kind == "dense" else {}, usual)
        few = _only(w.COMMON, "pandas.csv", "duckdb.parquet")
        yield from cases(f"id last/{kind}", few, frame, value=frame[[*columns, "paper_id"]])
        variants = {
            "features": {"gaps": ["gaps", "a"], "mixed": ["a", "colour", "gaps", "flag"]},
            "labels": {"integers": ["class"], "gaps": ["target"]},
        }
        for name, chosen in variants[role].items():
            yield from cases(f"{name}/{kind}", w.COMMON, table[["paper_id", *chosen]])
    cases = partial(nodes, edge_text=edge_text)
    frame = table[["paper_id", "a", "b"]]
    vectors = frame[["paper_id"]].assign(x=frame[["a", "b"]].values.tolist())
    yield from cases("features", f"list column/{kind}", w.TYPED, frame, value=vectors)
    if kind != "text":
        yield from cases(
            "features",
            f"array with ids/{kind}",
            _only(w.ROWS, "savetxt"),
            frame,
            value=frame.values,
        )
    if kind == "dense":
        ordered = table.sort_values("paper_id").assign(
            n=lambda d: d.year - 2020, m=lambda d: d.flag * 1
        )
        for role, name, writers, columns in [
            ("features", "floats", w.ROWS | w.SPARSE, ["a", "b", "class"]),
            ("features", "integers", w.ROWS, ["n", "m", "class"]),
            ("labels", "integers", w.ROWS, ["class"]),
        ]:
            frame, array = ordered[["paper_id", *columns]], ordered[columns].values.squeeze()
            yield from cases(role, f"{name} by row/{kind}", writers, frame, value=array)


def _cases():
    yield from _click_cases()
    for kind, ids in data.IDS.items():
        graph = data.edges(ids)
        yield from _edge_cases(kind, graph)
        yield from _node_cases(kind, data.nodes(ids), graph[["src", "dst"]].to_csv(index=False))


CASES = list(_cases())
