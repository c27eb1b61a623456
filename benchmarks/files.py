"""`longtail hash` on text, against pyarrow copying it; and on Parquet, against DuckDB and Polars.

Each contender is a process of its own, timed from start to exit. The files are synthetic. The
Criteo-like log has a label, 13 counts and 26 hex ids a row, with long tails and empty cells.
"""

import importlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

import longtail as lt
from benchmarks.harness import Result, measure_python, optional

FILE_BYTES = 2 * 10**9
SLOTS = 1 << 20
COUNTS, IDS = 13, 26
GROUP_ROWS = 1 << 20  # pyarrow's and pandas's row group.
ROUNDS = 3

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

# The same job with each peer's own hash, which is its fastest: rows in order, int32 slots, and -1
# for a missing id. Neither writes checksums or waits for the disk.
DUCKDB = """
import os, sys, duckdb
source, target, form, slots, *names = sys.argv[1:]
hashed = ", ".join(
    f'if("{name}" IS NULL, -1, (hash("{name}") & {int(slots) - 1})::INT) AS "{name}"'
    for name in names
)
duckdb.connect(config={"threads": os.environ["OMP_NUM_THREADS"]}).execute(
    f"COPY (SELECT * REPLACE ({hashed}) FROM '{source}') TO '{target}' (PARQUET_VERSION {form})"
)
"""
POLARS = """
import os, sys
os.environ["POLARS_MAX_THREADS"] = os.environ["OMP_NUM_THREADS"]
import polars as pl
source, target, form, slots, *names = sys.argv[1:]
hashed = [
    pl.when(ids.is_null()).then(-1)
    .otherwise((ids.hash() & int(slots) - 1).cast(pl.Int32)).alias(name)
    for name, ids in zip(names, map(pl.col, names))
]
pl.scan_parquet(source).with_columns(hashed).sink_parquet(target, compression=form)
"""
# Each peer's module, script and forms, of which the fastest counts.
PEERS = {
    "DuckDB": (
        "duckdb",
        DUCKDB,
        ("V2", "V1, DICTIONARY_SIZE_LIMIT 0", "V2, DICTIONARY_SIZE_LIMIT 0"),
    ),
    "Polars": ("polars", POLARS, ("snappy", "lz4")),
}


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


def event_log(rows: int) -> pa.Table:
    """A time, a label, and int64 ids of 100 million users, a million items and 10,000 shops."""
    generator = np.random.default_rng(0)
    columns = {
        "time": 1_700_000_000_000 + np.cumsum(generator.integers(0, 20, rows)),
        "label": generator.integers(0, 2, rows, np.int8),
    }
    for name, count in (("user", 10**8), ("item", 10**6), ("shop", 10**4)):
        ranks = (generator.zipf(1.1, rows) % count).astype(np.uint64)
        columns[name] = (ranks * np.uint64(0x9E3779B97F4A7C15)).view(np.int64)
    return pa.table(columns)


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


def write_groups(path: Path, group: pa.Table, count: int) -> None:
    """Row groups share nothing, so one that is repeated costs as much as different ones."""
    with path.open("wb") as file:
        with parquet.ParquetWriter(file, group.schema) as writer:
            for _ in range(count):
                writer.write_table(group)
        os.fsync(file.fileno())


def check_slots(target: Path, group: pa.Table, names: list[str], rows: int, is_ours: bool) -> None:
    """A peer's hash is its own, so its slots need only be a well-spread function of the ids."""
    file = parquet.ParquetFile(target)
    assert file.metadata.num_rows == rows
    got = pa.table(next(file.iter_batches(10_000)))
    given = group[: got.num_rows]
    assert got.column_names == given.column_names
    assert got.drop_columns(names).columns == given.drop_columns(names).columns
    for name in names:
        slots, ours = got[name].to_numpy(), lt.Hasher(SLOTS)(given[name])
        assert slots.dtype == np.int32
        assert np.array_equal(slots < 0, ours < 0)
        assert not is_ours or np.array_equal(slots, ours)
        ids = given[name].to_pylist()
        assert len(set(zip(ids, slots, strict=True))) == len(set(ids)) < 1.05 * len(set(slots))


def race_on_parquet(what: str, group: pa.Table, names: list[str], count: int) -> Iterator[Result]:
    rows = count * group.num_rows
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "in.parquet"), Path(folder, "out.parquet")
        write_groups(source, group, count)
        flags = ["--columns", ",".join(names), "--slots", SLOTS, "-o", target]
        commands = {("longtail", ""): ["-m", "longtail", "hash", source, *flags]}
        for peer, (module, script, forms) in PEERS.items():
            with optional(peer):
                importlib.import_module(module)
                for form in forms:
                    commands[peer, form] = ["-c", script, source, target, form, SLOTS, *names]
        runs = []
        for turn in range(ROUNDS):  # The first also warms the compile cache.
            for (who, form), command in commands.items():
                runs.append((*measure_python(*command), target.stat().st_size, who, form))
                if turn == 0:
                    check_slots(target, group, names, rows, who == "longtail")
                target.unlink()
    best = {who: (figures, form) for *figures, who, form in sorted(runs, reverse=True)}
    work = f"`longtail hash`, Parquet to Parquet, {rows:,} rows {what}"
    ours, _ = best.pop("longtail")
    for at, (suffix, unit) in enumerate((("", "s"), (": peak memory", "B"), (": output", "B"))):
        for peer, (theirs, form) in sorted(best.items()):
            bar = 1 if unit == "s" else None
            yield Result(work + suffix, ours[at], f"{peer}, {form}", theirs[at], bar, unit)


def run_on_parquet() -> Iterator[Result]:
    clicks = click_log(GROUP_ROWS)
    ids = clicks.column_names[1 + COUNTS :]
    start_up = race_on_parquet("(start-up)", clicks[:1000], ids, 1)
    yield from (replace(result, bar=None) for result in start_up if result.unit == "s")
    yield from race_on_parquet("of 26 text ids", clicks, ids, 4)
    yield from race_on_parquet(
        "of 3 int64 ids", event_log(GROUP_ROWS), ["user", "item", "shop"], 32
    )


def run(size: int = FILE_BYTES) -> Iterator[Result]:
    yield from run_on_text(size)
    yield from run_on_parquet()


def run_on_text(size: int) -> Iterator[Result]:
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
