"""The rules for reading cells. They decide users' slots, so these values must never change."""

import bz2
import csv
import gzip
import io
import lzma
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from longtail.io import delimited, layout, read_table, source

CLEAN = "id,city,n\n007,Zürich,1\n1e500123,NA,\n#tag,null,-1\n"
CELLS = {
    "id": ["007", "1e500123", "#tag"],
    "city": ["Zürich", "NA", "null"],
    "n": ["1", None, "-1"],
}


def zipped(*names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in names:
            archive.writestr(zipfile.ZipInfo(name), CLEAN)
    return buffer.getvalue()


SAVED_AS = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 with no mark": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "padded": CLEAN.replace(",", " ,  "),
    "quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "padded and quoted": '"' + CLEAN.replace(",", '" , "').replace("\n", '"\n"')[:-1],
    "comments": '# a, b\n\n% 5" wide\n' + CLEAN,
    "blank rows": "\n" + CLEAN.replace("\n", '\n\n  \n,,\n , ,""\n,\n'),
    "title": "Cities, by id\n" + CLEAN,
    "padded title": "Cities,,\n,,\n" + CLEAN,
    "export details": "Exported,today,\nBy,me,\n\n" + CLEAN,
    "excel separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter below the header": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "gzip": gzip.compress(CLEAN.encode("utf-16"), mtime=0),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped("table.csv"),
}


@pytest.fixture(params=[7, source._BLOCK_BYTES], ids=["tiny blocks", "one block"])
def any_blocks(request, monkeypatch):
    monkeypatch.setattr(source, "_BLOCK_BYTES", request.param)


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_clean_cells(write, any_blocks, form):
    path = write(SAVED_AS[form])
    assert read_table(path).to_pydict() == CELLS
    assert read_table(path, columns="CITY,Id").to_pydict() == {k: CELLS[k] for k in ("city", "id")}


def rows_of(path, **options):
    return [list(row.values()) for row in read_table(path, **options).to_pylist()]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("1\t\t3\n\t5\t\n", [["1", None, "3"], [None, "5", None]]),
        ("  1   2 \n\n3 4\n5\t6\n", [["1", "2"], ["3", "4"], ["5", "6"]]),
        ('1 "a  b"\n2   "c\td"\n', [["1", "a  b"], ["2", "c\td"]]),
        ("1\ta b\n2\tc, d\n", [["1", "a b"], ["2", "c, d"]]),
        ("1,5;2,5\n3,5;4,5\n", [["1,5", "2,5"], ["3,5", "4,5"]]),
        ('1,5" disk\n2,"Al" Smith\n', [["1", '5" disk'], ["2", '"Al" Smith']]),
        ('1," a "\n2,"b\r\nc"\n3,""""\n', [["1", "a"], ["2", "b\nc"], ["3", '"']]),
        ("1,\u00a0a\n2,e\u0301\n", [["1", "\u00a0a"], ["2", "e\u0301"]]),
        ("id\n\n1\n \n\n2\n\n\n", [[None], ["1"], [None], [None], ["2"]]),
        ('id\n1\n""\n', [["1"], [None]]),
        ("city\nNew York\nLos Angeles\n", [["New York"], ["Los Angeles"]]),
        ("tags\na|b\nc|d\n", [["a|b"], ["c|d"]]),
        ("id,n\n\ufeffa,1\n\ufeffb,2\n", [["\ufeffa", "1"], ["\ufeffb", "2"]]),
        ("Clicks\n1,a\n2,b\n", [["1", "a"], ["2", "b"]]),
        ("Clicks,,\n,,\n1,,a\n2,b,c\n", [["1", None, "a"], ["2", "b", "c"]]),
        ('id,note\n5" disk,"a\nb",\ntape,c,\n', [['5" disk', "a\nb"], ["tape", "c"]]),
        ("id,note\ndisk,a,\n6,c,\n", [["disk", "a"], ["6", "c"]]),
        ("Stock list\nid,n\n1,2,\n3,4,\n5,6,\n", [["1", "2"], ["3", "4"], ["5", "6"]]),
        ("Stock list\nid,n,\n1,2,\n3,4,\n", [["1", "2"], ["3", "4"]]),
        ("Exported,2024\nid,n,\n1,2,\n3,4,\n", [["1", "2"], ["3", "4"]]),
        ("Source,warehouse\nid,n,\n1,2,\n3,4,\n", [["1", "2"], ["3", "4"]]),
        ('Stock\n"Spring\nid,n\n1,2\n3,4\n', [["1", "2"], ["3", "4"]]),
        ('Exported,2024\n"Spring\nid,n,\n1,2,\n3,4,\n', [["1", "2"], ["3", "4"]]),
        ("id,n\n", []),
        ("id,n", []),
    ],
)
def test_cells(write, any_blocks, text, rows):
    assert rows_of(write(text, "table.txt")) == rows


@pytest.mark.parametrize("lines", [300, 2 * delimited._SAMPLE_LINES])
@pytest.mark.parametrize(
    ("above", "line", "ending"), [("", "b,c,\n", ""), ("0,c,\n", "b\n", ",")], ids=["bare", "spare"]
)
def test_lines_inside_a_cell_say_nothing_of_how_rows_end(write, lines, above, line, ending):
    note = f"a,\n{line * lines}d"
    rows = rows_of(write(f'id,note\n{above}1,"{note}"{ending}\n'), columns="id,note")
    assert rows[-1] == ["1", note]


CELL = st.text('ab1 ,;"\n\t#é', max_size=5)


@settings(max_examples=150)
@given(
    rows=st.lists(st.tuples(CELL, CELL), max_size=8),
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n"]),
    block=st.integers(4, 40),
)
# The sample ends inside a cell, whose start would pass for a row of another layout.
@example(
    rows=[("", "\n\n"), (" 1\n", "1 1")],
    delimiter="\t",
    quoting=csv.QUOTE_MINIMAL,
    ending="\n",
    block=4,
)
@example(rows=[("\n\n", ",\n\n")], delimiter=",", quoting=csv.QUOTE_MINIMAL, ending="\n", block=4)
def test_no_cell_depends_on_its_block(write, monkeypatch, rows, delimiter, quoting, ending, block):
    monkeypatch.setattr(source, "_BLOCK_BYTES", block)
    monkeypatch.setattr(delimited, "_SAMPLE_BYTES", 1)
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=ending)
    writer.writerows([("left", "right"), *rows])
    expected = [[cell.strip(" \t") or None for cell in row] for row in rows]
    actual = rows_of(write(text.getvalue()), columns="left,right")
    assert actual == [row for row in expected if any(row)]


@pytest.mark.parametrize(
    ("text", "header"),
    [
        ("src,dst\n1,2\n", True),
        ("0,1\n1,2\n", False),
        ("68fd1e64,abcdef12\n12345678,87654321\n", False),
        ("who,what\nu1,i1\nu2,i2\n", True),
        ("u0,i0\nu1,i1\nu2,i2\n", False),
        ("ann,bob\nbob,cy\n", False),
        ("NA,1\n2,3\n", False),
        (",0,1\n0,5,6\n1,7,8\n", True),
        ("0,1,2\n0.5,0.1,0.2\n", True),
        ("year,2020,2021\n1,5,6\n", True),
        ("fruit,colour\napple,red\n", True),
    ],
)
def test_a_header_is_guessed_reported_and_can_be_overruled(write, caplog, text, header):
    path, lines = write(text), text.count("\n")
    assert read_table(path).num_rows == lines - header
    assert f"pass {'--no-header' if header else '--header'}" in caplog.text
    caplog.clear()
    assert read_table(path, header=not header).num_rows == lines - (not header)
    assert not caplog.text


def test_a_header_written_as_a_comment_is_found_by_its_names(write):
    path = write("# Nodes: 2\n# From\tTo\n1\t2\n")
    assert read_table(path, columns="to").to_pydict() == {"To": ["2"]}
    assert read_table(path).to_pydict() == {"1": ["1"], "2": ["2"]}


def test_a_first_row_that_looks_like_a_comment_is_reported(write, caplog):
    path = write("#tag,1\nother,2\n")
    assert rows_of(path) == [["other", "2"]]
    assert "--skip-rows" in caplog.text
    assert rows_of(path, skip_rows=0) == [["#tag", "1"], ["other", "2"]]


@pytest.mark.parametrize(("row", "warning"), [("Total,3", "totals"), ("a,b", "repeats the header")])
def test_rows_that_may_be_no_data_are_pointed_out(write, caplog, row, warning):
    assert len(rows_of(write(f"a,b\n1,2\n{row}\n"), columns="a")) == 2
    assert "line 3" in caplog.text
    assert warning in caplog.text


def test_flags_settle_encoding_and_quotes(write):
    assert rows_of(write("1,é\n".encode("cp1252")), encoding="cp1252") == [["1", "é"]]
    assert rows_of(write('1,"a\n2,b"\n'), quotes=False) == [["1", '"a'], ["2", 'b"']]


REFUSED = {
    "short row": ('# c\na,b\n1,"x\ny"\n\n3\n4,5\n', r"line 6: 1 cell\(s\) where the table has 2"),
    "long row": ("a,b\n1,2\n3,4,5\n", "line 3: 3 cell"),
    "short first row": ("1,2\n3,4,5\n6,7,8\n9,10,11\n", "line 2: 3 cell"),
    "short header": ("a,b\n1,2,3\n4,5,6\n", "line 2: 3 cell"),
    "cut last row": ("1 2\n3 4\n5", "line 3: 1 cell"),
    "two cells in one column": ("id\n1\n2,3\n", "line 3: 2 cell"),
    "open quote": ('a,b\n1,2\n3,"x\n4,5\n', "line 3: a quote opens .* --no-quotes"),
    "quote closed by a later cell": ('a,b\n1,"x\n2,"y"\n', "line 2: a quote opens"),
    "latin-1 cell": (b"a,b\n1,2\n3,\xe9\n", "line 3 is not UTF-8.*--encoding"),
    "latin-1 header": (b"\xe9,b\n1,2\n", "line 1 is not UTF-8"),
    "cut gzip": (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "truncated"),
    "cut zstd": (pa.compress(CLEAN.encode(), "zstd", asbytes=True)[:-5], "truncated"),
    "cut utf-16": (CLEAN.encode("utf-16")[:-1], "truncated"),
    "empty": ("", "is empty"),
    "only comments": ("#a\n#b\n", "no rows.*--skip-rows 0"),
    "binary": (bytes(range(256)), "is not text"),
    "workbook": (zipped("[Content_Types].xml", "xl/workbook.xml"), "workbook"),
    "json": ('{"a": 1}', "is JSON"),
    "cut parquet": (b"PAR1\x15\x04 cut short", "truncated"),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_bad_files_are_refused_with_their_line(write, any_blocks, fault):
    content, message = REFUSED[fault]
    with pytest.raises(ValueError, match=message):
        read_table(write(content))


def test_rows_beyond_the_sample_are_held_to_the_same_rules(write):
    rows = "1,2,\n" * 500
    with pytest.raises(ValueError, match="line 503: '9' is in a column that the header does not"):
        read_table(write(f"a,b,\n{rows}\n1,2,9\n"))


def test_limits(write, monkeypatch):
    with pytest.raises(ValueError, match="the limit is 100,000"):
        read_table(write("1," * layout._MAX_COLUMNS + "1\n"))
    monkeypatch.setattr(source, "_BLOCK_BYTES", 50)
    monkeypatch.setattr(source, "MAX_ROW_BYTES", 100)
    monkeypatch.setattr(delimited, "_SAMPLE_BYTES", 1)
    with pytest.raises(ValueError, match="line 7: the row is over"):
        read_table(write("1,2\n" * 6 + "3," + "x" * 300 + "\n"))


@pytest.mark.parametrize(
    ("columns", "names"),
    [
        ("2", ["b"]),
        ([4, "A"], ["User ID", "a"]),
        ("2-3", ["b", "c-d"]),
        ("-2,4-", ["a", "b", "User ID"]),
        ("c-d", ["c-d"]),
        ("b-user_id", ["b", "c-d", "User ID"]),
    ],
)
def test_columns_by_name_number_and_range(write, columns, names):
    assert read_table(write("a,b,c-d,User ID\n1,2,3,4\n"), columns=columns).column_names == names


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("0", "from 1 to 3"),
        ("3-2", "from 1 to 3"),
        ("z", "no column 'z'; its columns are 'a', 'Bb', 'bB'"),
        ("bb", "columns 2 and 3"),
        ("a,1", "twice"),
        ("a,", "empty item"),
    ],
)
def test_bad_columns(write, columns, message):
    with pytest.raises(ValueError, match=message):
        read_table(write("a,Bb,bB\n1,2,3\n"), columns=columns)


def test_typed_formats_keep_their_types_and_text(tmp_path):
    table = pa.table({"id": pa.array([2**63, None], pa.uint64()), "text": [" a ", ""]})
    parquet.write_table(table, tmp_path / "a")
    for name, create in (("b", pa.ipc.new_file), ("c", pa.ipc.new_stream)):
        with create(tmp_path / name, table.schema) as writer:
            writer.write_table(table)
    assert all(read_table(tmp_path / name).equals(table) for name in "abc")
    np.save(tmp_path / "d.npy", np.array([[1, 2], [3, 4]], ">i4"))
    assert read_table(tmp_path / "d.npy").to_pydict() == {"1": [1, 3], "2": [2, 4]}
    np.savez(tmp_path / "e.npz", id=[1, 2], name=["a", "b"])
    assert read_table(tmp_path / "e.npz").to_pydict() == {"id": [1, 2], "name": ["a", "b"]}
    np.save(tmp_path / "f.npy", np.array([{}], object))
    with pytest.raises(ValueError, match="Python objects"):
        read_table(tmp_path / "f.npy")


@pytest.mark.parametrize(
    ("name", "delimiter", "header"),
    [
        ("criteo/train_10k.tsv", "\t", False),
        ("criteo/train.tiny.csv", ",", True),
        ("imdb_hetero/movie_metadata.csv", ",", True),
        ("ml-latest-small/movies.csv", ",", True),
        ("musae_facebook/facebook_target.csv", ",", True),
    ],
)
def test_real_tables_match_the_standard_library(real_data, name, delimiter, header):
    with open(real_data / name, newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file, delimiter=delimiter))[header:]
    expected = [[cell.strip(" \t") or None for cell in row] for row in rows]
    assert rows_of(real_data / name) == expected
