import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import longtail as lt
from longtail.io import delimited
from longtail.io.plain_rows import plain_columns

CELLS = st.text("ab é\ufeff\0", max_size=3) | st.text("xyz", min_size=14, max_size=42)
TABLES = st.integers(1, 5).flatmap(
    lambda width: st.lists(st.lists(CELLS, min_size=width, max_size=width), min_size=1, max_size=19)
)


@given(TABLES, st.sampled_from(",\t"))
def test_cells_are_those_of_str_split(rows, delimiter):
    data = "".join(delimiter.join(row) + "\n" for row in rows).encode()
    columns = plain_columns(data, delimiter, len(rows[0]))
    for column, wanted in zip(columns, zip(*rows, strict=True), strict=True):
        column.validate(full=True)
        assert column.equals(pa.array([cell or None for cell in wanted], pa.string()))


@pytest.mark.parametrize(
    "data",
    [b'a,"b"\n', b"a,b", b"a,\xff\n", b"a,b\n\n", b"a\nb,c,d\n", b"a,b,c\nd\n", b",,,\n", b""],
)
def test_anything_irregular_is_declined(data):
    assert plain_columns(data, ",", 2) is None


@pytest.mark.parametrize(
    "text",
    [
        "id,n\r\n\ufeffa, 1\r\n,2\r\n",
        "id,n\na,1\rb,2\n,\n\nc,3",
        "id\na\n\nb\n\n",
        "1  2\n 3 4\n",
        "id\tn\n\t1\nb\t\n",
    ],
)
def test_files_read_as_they_do_through_arrow(text, tmp_path, monkeypatch):
    (path := tmp_path / "ids.txt").write_bytes(text.encode())
    wanted = lt.io.read_table(path)
    monkeypatch.setattr(delimited, "_COMPILED_FROM_BYTES", 0)
    assert lt.io.read_table(path).equals(wanted)
