"""`longtail hash` on a Criteo-like log, against pyarrow copying the same file as text.

Each contender is a process of its own, timed from start to exit. The file is synthetic:
a label, 13 counts and 26 hex ids a row, with long-tailed values and empty cells.
"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

import longtail as lt
from benchmarks.harness import Result, measure_python

FILE_BYTES = 2 * 10**9
SLOTS = 1 << 20
COUNTS, IDS = 13, 26

# pyarrow in its best form for a file of any size: streamed, no types guessed, no quotes written,
# and one thread writing while another reads. Unlike longtail, it does not wait for the disk.
PYARROW_COPY = """
import sys, pyarrow as pa
from concurrent.futures import ThreadPoolExecutor
from pyarrow import csv, parquet
source, target = sys.argv[1:]
names = [str(number) for number in range(1, 41)]
reader = csv.open_csv(
    source,
    csv.ReadOptions(column_names=names, block_size=1 << 22),
    csv.ParseOptions(delimiter="\\t"),
    csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
)
if target.endswith(".parquet"):
    writer = parquet.ParquetWriter(target, reader.schema)
else:
    options = csv.WriteOptions(include_header=False, delimiter="\\t", quoting_style="none")
    writer = csv.CSVWriter(target, reader.schema, write_options=options)
with writer, ThreadPoolExecutor(1) as thread:
    writes = []
    for batch in reader:
        writes.append(thread.submit(writer.write, batch))
        if len(writes) > 2:
            writes.pop(0).result()
    for write in writes:
        write.result()
"""


def click_log(rows: int) -> pa.Table:
    generator = np.random.default_rng(0)
    columns = [pa.array(generator.integers(0, 2, rows))]
    for index in range(COUNTS):
        counts = generator.lognormal(index % 5, 1.5, rows).astype(np.int64) - (index == 1)
        columns.append(pa.array(counts, mask=generator.random(rows) < index % 4 * 0.15))
    for index in range(IDS):
        ranks = generator.zipf(1.1, rows) % int(10 ** (1 + index % 7))
        ids = ((ranks + index) * 0x9E3779B1).astype(">u4")
        text = np.frombuffer(ids.tobytes().hex().encode(), "S8")
        missing = generator.random(rows) < (0.45 if index % 5 == 3 else 0)
        columns.append(pa.array(text, mask=missing).cast(pa.string()))
    return pa.table(columns, [str(number + 1) for number in range(len(columns))])


def write_log(path: Path, table: pa.Table, size: int) -> None:
    text = pa.BufferOutputStream()
    options = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    csv.write_csv(table, text, options)
    block = text.getvalue()
    with path.open("wb") as file:
        for _ in range(max(1, round(size / len(block)))):
            file.write(block)
        os.fsync(file.fileno())  # Or the contenders would pay for writing it.


def hash_file(source: Path, target: Path, table: pa.Table) -> tuple[float, int]:
    flags = ["--columns", "15-40", "--slots", SLOTS, "--no-header", "-o", target]
    figures = measure_python("-m", "longtail", "hash", source, *flags)
    if target.suffix == ".parquet":
        head = next(parquet.ParquetFile(target).iter_batches(1000))
    else:
        options = csv.ReadOptions(column_names=table.column_names)
        head = next(csv.open_csv(target, options, csv.ParseOptions(delimiter="\t")))[:1000]
    for name in table.column_names[1 + COUNTS :]:
        assert np.array_equal(head[name], lt.Hasher(SLOTS)(table[name][:1000]))
    target.unlink()
    return figures


def copy_file(source: Path, target: Path) -> float:
    seconds, _ = measure_python("-c", PYARROW_COPY, source, target)
    target.unlink()
    return seconds


def run(size: int = FILE_BYTES) -> Iterator[Result]:
    table = click_log(100_000)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small, large = folder / "small.tsv", folder / "large.tsv"
        write_log(small, table[:1000], 1)
        hash_file(small, folder / "out.tsv", table)  # Warms the compile cache.
        write_log(small, table, size // 10)
        write_log(large, table, size)
        for kind, target in (("TSV", folder / "out.tsv"), ("Parquet", folder / "out.parquet")):
            work = f"`longtail hash`, {size / 1e9:g} GB of Criteo-like TSV to {kind}"
            _, small_peak = hash_file(small, target, table)
            seconds, peak = hash_file(large, target, table)
            peer = copy_file(large, target)
            yield Result(
                work, seconds, "pyarrow, copying it as text on two threads", peer, bar=1 / 1.5
            )
            for against, limit, bar in (("1 GB", 1e9, 1), ("a tenth of the file", small_peak, 0.9)):
                yield Result(f"{work}: peak memory", peak, against, limit, bar, "B", is_peer=False)
