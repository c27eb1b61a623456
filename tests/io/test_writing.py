import csv
import errno
import itertools

import lz4.frame
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from longtail.io import columnar, read_table, writing
from longtail.io.writing import table_format, table_writer


def save(path, table, rows=2, **options):
    with table_writer(path, table.schema, table_format(path, None), **options) as writer:
        for batch in table.to_batches(rows):
            writer.write(writer.encode(batch.columns))


def csv_rows(path):
    with open(path, newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize(
    "name", ["a.csv", "a.TSV", "a.csv.gz", "a.csv.zst", "a.tsv.xz", "a.parquet", "a.arrow"]
)
@pytest.mark.parametrize("width", [1, 2])
def test_round_trip(tmp_path, name, width):
    cells = ["007", "é", 'a "b", c', "x\ty", "two\nlines", "NA", None]
    table = pa.table({"id": cells, "name": cells[::-1]}).select(range(width))
    save(tmp_path / name, table)
    assert read_table(tmp_path / name, header=True).equals(table)


def test_outputs_carry_checksums_and_no_time(tmp_path):
    def saved(name):
        save(tmp_path / name, pa.table({"id": ["abcdefgh"]}))
        return (tmp_path / name).read_bytes()

    assert saved("a.csv.zst")[4] & 4  # The frame header's Content_Checksum_flag.
    assert lz4.frame.get_frame_info(saved("a.csv.lz4"))["content_checksum"]
    assert saved("a.csv.gz")[4:8] == bytes(4)
    damaged = saved("a.parquet").replace(b"abcdefgh", b"abcdefgi", 1)
    with pytest.raises(OSError, match="checksum"):
        parquet.read_table(pa.BufferReader(damaged), page_checksum_verification=True)


def test_only_cells_that_need_quotes_get_them(tmp_path):
    save(tmp_path / "a.csv", pa.table({"a": ["x", "y,z", None], "b": [1, 2, 3]}))
    assert (tmp_path / "a.csv").read_text() == 'a,b\nx,1\n"y,z",2\n,3\n'


def test_formulas_are_guarded_and_numbers_are_not(write, caplog):
    formulas = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", " =A1"]
    harmless = ["-1", "+1.5", "-1e-3", "-", "a=b", " a"]
    table, path = pa.table({"=name": formulas + harmless}), write("")
    save(path, table)
    assert csv_rows(path) == [["'" + cell] for cell in ["=name", *formulas]] + [
        [cell] for cell in harmless
    ]
    assert "7 cell(s)" in caplog.text
    save(path, table, guard_formulas=False)
    assert csv_rows(path) == [[cell] for cell in ["=name", *formulas, *harmless]]


def test_arrow_files_take_changing_dictionaries(tmp_path):
    column = pa.chunked_array([pa.array([text]).dictionary_encode() for text in "ab"])
    save(tmp_path / "a.arrow", pa.table({"id": column}))
    assert read_table(tmp_path / "a.arrow").to_pydict() == {"id": ["a", "b"]}


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet.gz", "a.csv.zip"])
def test_a_name_never_lies_about_its_format(name):
    with pytest.raises(ValueError, match=name):
        table_format(name, None)


def integer_columns(rows):
    generator = np.random.default_rng(0)
    spread = generator.integers(0, 2**20, rows, np.int32)
    wide = generator.integers(0, 2**64, rows, np.uint64)
    times = np.cumsum(generator.integers(0, 20, rows))
    return {
        "slots": pa.array(spread - 1),
        "few": pa.array(generator.choice(spread[:5], rows)),
        "gaps": pa.array(spread, mask=spread % 3 == 0),
        "time": pa.array(times, pa.timestamp("us")),
        "random": pa.array(wide),
        "wide gaps": pa.array(wide.view(np.int64), mask=spread % 3 == 0),
        "narrow gaps": pa.array(wide.astype(np.uint32), mask=spread % 3 == 0),
        "ends": pa.array(np.arange(rows, dtype=np.uint64) + np.uint64(2**63 - 100)),
        "lists": pa.ListArray.from_arrays(np.arange(rows + 1) // 2, spread),
        "nulls": pa.nulls(rows, pa.int64()),
        "text": pa.array(spread % 7).cast(pa.string()),
    }


def test_integers_get_the_encoding_that_suits_them_and_others_read_it(tmp_path):
    import duckdb
    import pandas as pd
    import polars as pl

    table, path = pa.table(integer_columns(5003)), tmp_path / "a.parquet"
    save(path, table, rows=1000)
    group = parquet.read_metadata(path).row_group(0)
    encodings = {name: group.column(at).encodings for at, name in enumerate(table.column_names)}
    assert set().union(*encodings.values()) == {"PLAIN", "RLE", "RLE_DICTIONARY"}  # All read these.
    coded = [name for name, used in encodings.items() if "RLE_DICTIONARY" in used]
    assert coded == ["few", "nulls", "text"]
    assert read_table(path).equals(table)
    frame = pd.read_parquet(path, dtype_backend="pyarrow")
    for other in (frame, pl.read_parquet(path), duckdb.read_parquet(str(path))):
        assert pa.table(other).cast(table.schema).equals(table)


def test_integers_may_share_their_name_with_text(tmp_path):
    columns = integer_columns(5003)
    table = pa.table([columns["slots"], columns["text"]], ["a", "a"])
    save(tmp_path / "a.parquet", table, rows=1000)
    assert parquet.ParquetFile(tmp_path / "a.parquet").read().equals(table)


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
@pytest.mark.parametrize("rows", [0, 20_011])
def test_row_groups_are_the_same_on_any_threads(tmp_path, monkeypatch, name, rows):
    monkeypatch.setattr(columnar, "_ROW_GROUP_BYTES", 250_000)
    table, written = pa.table(integer_columns(20_011))[:rows], set()
    for threads in (1, 2):
        monkeypatch.setattr(writing, "get_num_threads", lambda threads=threads: threads)
        save(tmp_path / name, table, rows=1000)
        written.add((tmp_path / name).read_bytes())
    assert len(written) == 1
    assert read_table(tmp_path / name).equals(table)


@pytest.mark.parametrize("failing", [0, 2])
def test_a_write_that_fails_in_the_background_is_reported(tmp_path, monkeypatch, failing):
    monkeypatch.setattr(columnar, "_ROW_GROUP_BYTES", 1)
    monkeypatch.setattr(writing, "get_num_threads", lambda: 2)
    groups = itertools.count()

    def write_group(self, group):
        if next(groups) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(columnar.ColumnarWriter, "_write_group", write_group)
    with pytest.raises(OSError, match=r"No space left on device: .*/a\.parquet"):
        save(tmp_path / "a.parquet", pa.table({"id": range(6)}))
    assert not list(tmp_path.iterdir())
