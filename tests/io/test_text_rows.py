import csv
import io

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from longtail.io.text_rows import delimited_rows


def test_integers_of_every_length():
    edges = [
        sign * (10**power + step) for sign in (1, -1) for power in range(10) for step in (-1, 0)
    ]
    generator = np.random.default_rng(0)
    scattered = generator.integers(-(2**31), 2**31, 50_000) >> generator.integers(0, 31, 50_000)
    values = [*edges, 2**31 - 1, -(2**31), *range(0, 10**8, 9_999), *scattered.tolist()]
    text = delimited_rows([pa.array(values, pa.int32())], ",").tobytes().decode()
    assert text.splitlines() == list(map(str, values))


TEXT = st.none() | st.text('abé,\t"\n\r', max_size=20)
ROW = st.tuples(TEXT, st.integers(-(2**31), 2**31 - 1), TEXT, st.none() | st.integers(0, 2**31 - 1))


@given(st.lists(ROW, min_size=1, max_size=6), st.integers(1, 4), st.sampled_from(",\t"))
def test_rows_equal_the_standard_librarys(rows, width, delimiter):
    kinds = [pa.string(), pa.int32(), pa.large_string(), pa.int32()][:width]
    columns = [pa.array([row[i] for row in rows], kind)[1:] for i, kind in enumerate(kinds)]
    expected = ""
    for row in rows[1:]:
        line = io.StringIO()
        csv.writer(line, delimiter=delimiter).writerow(row[:width])
        expected += line.getvalue().removesuffix("\r\n") + "\n"
    assert delimited_rows(columns, delimiter).tobytes().decode() == expected


def test_a_null_that_holds_bytes_is_empty():
    _, offsets, data = pa.array(["a", "hidden"]).buffers()
    column = pa.Array.from_buffers(pa.string(), 2, [pa.py_buffer(b"\x01"), offsets, data])
    assert delimited_rows([column, column], ",").tobytes() == b"a,a\n,\n"
