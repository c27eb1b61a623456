"""How other programs write files. Each table maps a file's name to `write(value, path)`."""

from pathlib import Path

import duckdb
import igraph
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from pyarrow import csv, dataset, feather, orc, parquet
from scipy import io, sparse

_DUCKDB = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 2})


def duck(options="", select="*"):
    def write(table, path):
        _DUCKDB.register("t", pa.table(table))
        _DUCKDB.execute(f"COPY (SELECT {select} FROM t) TO '{path}' {options}")

    return write


def polars(table):
    return pl.from_arrow(pa.table(table))


def plain(**options):
    return lambda d, p: d.to_csv(p, index=False, **options)


def numbered(frame):
    return frame.set_axis(range(frame.shape[1]), axis=1)


def thirds(frame):
    return [frame.iloc[rows] for rows in np.array_split(np.arange(len(frame)), 3)]


def glob(write):
    return lambda d, p: [write(part, p.replace("*", str(i))) for i, part in enumerate(thirds(d))]


def spark(suffix, write):
    def write_folder(frame, path):
        Path(path).mkdir()
        for i, part in enumerate([frame[:0], *thirds(frame)]):
            name = f"part-{i:05}-5f1c-c000.{suffix}"
            write(part, f"{path}/{name}")
            Path(path, f".{name}.crc").write_bytes(b"crc\0\0\0\2\0\x9a\x11\xf3\x07")
        Path(path, "_SUCCESS").touch()

    return write_folder


def hive(write):
    """Partitions by the last column, or by a new one where that has many values."""

    def write_folder(frame, path):
        if frame.iloc[:, -1].nunique() > 5:
            frame = frame.assign(day=frame.index % 3)
        write(frame, path, frame.columns[-1])

    return write_folder


def _both(frames):
    return {
        f"pandas {name}.{to}": lambda d, p, change=change, to=to: getattr(change(d), f"to_{to}")(p)
        for name, change in frames.items()
        for to in ("csv", "parquet")
    }


def _filtered(frame):
    twice = frame.loc[frame.index.repeat(2)].reset_index(drop=True)
    return twice[twice.index % 2 == 1]


def _shuffled(frame):
    """The index that `sample` leaves, on rows that keep their order."""
    return frame.set_axis(frame.sample(frac=1, random_state=4).index)


_INDEXES = {
    "default": lambda d: d,
    "shuffled": _shuffled,
    "filtered": _filtered,
    "named index": lambda d: d.set_index(d.columns[0]),
    "MultiIndex": lambda d: d.set_index(d.columns[0], append=True),
    "concat with keys": lambda d: pd.concat(thirds(d), keys=list("xyz")),
    "reset_index": lambda d: _shuffled(d).reset_index(),
}
INDEXED = {
    **_both(_INDEXES),
    "pandas shuffled.feather": lambda d, p: _shuffled(d).to_feather(p),
    "pandas saved twice.csv": lambda d, p: (d.to_csv(p), pd.read_csv(p).to_csv(p, index=False)),
    "pandas index_label=False.csv": lambda d, p: d.to_csv(p, index_label=False),
    "polars with_row_index.csv": lambda d, p: polars(d).with_row_index().write_csv(p),
}
ENDS_AS_INDEX = _both({"two as index": lambda d: d.set_index(list(d.columns[:2]))})
IDS_AS_INDEX = _both({"unnamed ids": lambda d: d.set_index(d.columns[0]).rename_axis(None)})
UNNAMED = {
    "pandas header=False.csv": plain(header=False),
    "pandas header=False with index.csv": lambda d, p: d.to_csv(p, header=False),
    "pandas numbered.csv": lambda d, p: numbered(d).to_csv(p, index=False),
    "pandas numbered with index.csv": lambda d, p: numbered(d).to_csv(p),
    "pandas numbered.parquet": lambda d, p: numbered(d).to_parquet(p),
    "savetxt.txt": lambda d, p: np.savetxt(p, d.astype(object), fmt="%s"),
    "spark headerless": spark("csv", plain(header=False)),
}
TYPED = {
    "pyarrow.parquet": lambda d, p: parquet.write_table(pa.table(d), p, row_group_size=25),
    "pyarrow.feather": lambda d, p: feather.write_feather(pa.table(d), p),
    "polars.parquet": lambda d, p: polars(d).write_parquet(p),
    "polars.arrow": lambda d, p: polars(d).write_ipc(p),
    "duckdb.parquet": duck(),
}
TEXT = {"duckdb.csv": duck(), "duckdb.jsonl": duck("(FORMAT json)")}
COMMON = {
    **TYPED,
    **TEXT,
    "pandas.csv": plain(),
    "pandas.jsonl": lambda d, p: d.to_json(p, orient="records", lines=True),
    "polars.csv": lambda d, p: polars(d).write_csv(p),
}
PARTITIONED = {
    "pandas hive": hive(lambda d, p, by: d.to_parquet(p, partition_cols=[by])),
    "polars hive": hive(lambda d, p, by: polars(d).write_parquet(p, partition_by=by)),
    "duckdb hive": hive(lambda d, p, by: duck(f"(FORMAT parquet, PARTITION_BY {by})")(d, p)),
    "duckdb csv hive": hive(lambda d, p, by: duck(f"(FORMAT csv, PARTITION_BY {by})")(d, p)),
}
OTHERS = {
    **PARTITIONED,
    **{f"pandas.csv.{suffix}": plain() for suffix in ("gz", "bz2", "xz", "zip")},
    **{f"pandas sep={ord(sep)}.txt": plain(sep=sep) for sep in "\t;| "},
    "pandas quoted for Excel.csv": plain(quoting=1, encoding="utf-8-sig", lineterminator="\r\n"),
    "polars.ndjson": lambda d, p: polars(d).write_ndjson(p),
    "polars stream.arrows": lambda d, p: polars(d).write_ipc_stream(p),
    "duckdb.csv.zst": duck(),
    "duckdb.jsonl.gz": duck("(FORMAT json)"),
    "duckdb per thread": duck("(FORMAT parquet, PER_THREAD_OUTPUT)"),
    "pyarrow.csv": lambda d, p: csv.write_csv(pa.table(d), p),
    "pyarrow dataset": lambda d, p: dataset.write_dataset(pa.table(d), p, format="feather"),
    "savetxt header.txt": lambda d, p: np.savetxt(p, d.astype(object), "%s", header=" ".join(d)),
    "spark parquet": spark("snappy.parquet", lambda d, p: d.to_parquet(p, index=False)),
    "spark csv": spark("csv", plain()),
    "spark json": spark("json", lambda d, p: polars(d).write_ndjson(p)),
    "glob-*.csv": glob(plain()),
    "glob-*.parquet": glob(lambda d, p: d.to_parquet(p)),
}


def _sparse_rows(line):
    def write(frame, path):
        rows = (" ".join(f"{j}:{v}" for j, v in enumerate(row, 1)) for row in frame.values)
        Path(path).write_text("".join(line.format(i % 2, row) for i, row in enumerate(rows)))

    return write


FOREIGN_TABLES = {
    "pyarrow.orc": lambda d, p: orc.write_table(pa.table(d), p),
    "pandas.pkl": lambda d, p: d.to_pickle(p),
    "pandas.json": lambda d, p: d.to_json(p),
    "pandas records.json": lambda d, p: d.to_json(p, orient="records", indent=2),
    "polars.json": lambda d, p: polars(d).write_json(p),
    "rows.svm": _sparse_rows("{} {}\n"),
    "rows.vw": _sparse_rows("{} |f {}\n"),
}


def _digraph(frame):
    return nx.from_pandas_edgelist(frame, "src", "dst", list(frame)[2:] or None, nx.DiGraph)


def _nx(write, **options):
    return lambda d, p: write(_digraph(d), p, **options)


def _ig(format):
    def write(frame, path):
        graph = igraph.Graph.DataFrame(frame.astype({"src": str, "dst": str}), use_vids=False)
        graph.write(path, format)

    return write


def _matrix(frame):
    return sparse.coo_array((frame.get("weight", np.ones(len(frame))), (frame.src, frame.dst)))


GRAPHS = {
    "networkx.edgelist": _nx(nx.write_edgelist),
    "networkx.edgelist.gz": _nx(nx.write_edgelist),
    "networkx commas.edgelist": _nx(nx.write_edgelist, delimiter=","),
    "networkx to_pandas.csv": lambda d, p: nx.to_pandas_edgelist(_digraph(d)).to_csv(p),
}
BARE_GRAPHS = {
    "networkx weighted.edgelist": _nx(nx.write_weighted_edgelist),
    "igraph.ncol": _ig("ncol"),
}
FOREIGN_GRAPHS = {
    **{f"networkx.{to}": _nx(getattr(nx, f"write_{to}")) for to in ("gml", "graphml", "gexf")},
    **{f"igraph.{to}": _ig(to) for to in ("gml", "graphml", "net", "lgl", "pickle")},
    "networkx.net": _nx(nx.write_pajek),
    "networkx.adjlist": _nx(nx.write_adjlist),
    "networkx multiline.adjlist": _nx(nx.write_multiline_adjlist),
    "networkx adjacency.csv": lambda d, p: nx.to_pandas_adjacency(_digraph(d)).to_csv(p),
    "igraph adjacency.txt": _ig("adjacency"),
    "numpy adjacency.npy": lambda d, p: np.save(p, nx.to_numpy_array(_digraph(d), dtype=int)),
    "savetxt adjacency.txt": lambda d, p: np.savetxt(p, nx.to_numpy_array(_digraph(d))),
}
PAIRS = {
    "pairs.npy": lambda d, p: np.save(p, d.values),
    "edge_index.npy": lambda d, p: np.save(p, d.values.T),
    "edge_index.npz": lambda d, p: np.savez_compressed(p, edge_index=d.values.T),
    "savetxt edge_index.txt": lambda d, p: np.savetxt(p, d.values.T, fmt="%d"),
    "savetxt floats.txt": lambda d, p: np.savetxt(p, d.values),
}
ARCHIVE = {"savez.npz": lambda d, p: np.savez(p, **{c: np.array(d[c].tolist()) for c in d})}
ROWS = {
    "numpy.npy": lambda x, p: np.save(p, x),
    "numpy.npz": lambda x, p: np.savez(p, x),
    "savetxt.txt": lambda x, p: np.savetxt(p, x),
    "savetxt.csv": lambda x, p: np.savetxt(p, x, fmt="%.12g", delimiter=","),
    "pandas numbered.csv": lambda x, p: pd.DataFrame(x).to_csv(p, index=False),
    "polars.csv": lambda x, p: pl.DataFrame(x).write_csv(p),
    **_both(
        {"frame": pd.DataFrame, "sampled": lambda x: pd.DataFrame(x).sample(frac=1, random_state=5)}
    ),
}
SPARSE = {
    **{
        f"{to}.npz": lambda x, p, to=to: sparse.save_npz(p, sparse.coo_array(x).asformat(to))
        for to in ("csr", "csc", "coo", "dia")
    },
    "bsr.npz": lambda x, p: sparse.save_npz(p, sparse.bsr_array(x, blocksize=(3, 3))),
    "mmwrite.mtx": lambda x, p: io.mmwrite(p, sparse.coo_array(x)),
}
MATRICES = {name: lambda d, p, w=w: w(_matrix(d), p) for name, w in SPARSE.items()}
VERTICES = {
    "igraph.edgelist": lambda d, p: igraph.Graph(d.values.tolist(), directed=True).write_edgelist(p)
}
