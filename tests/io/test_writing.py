import csv

import lz4.frame
import pyarrow as pa
import pytest
from pyarrow import parquet

from longtail.io import read_table
from longtail.io.writing import table_format, table_writer


def save(path, table, **options):
    with table_writer(path, table.schema, table_format(path, None), **options) as writer:
        for batch in table.to_batches(2):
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
