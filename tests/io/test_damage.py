"""A damaged file gives a sound result, or an error that names it."""

import bz2
import gzip
import io
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import feather, parquet
from scipy import sparse

import longtail as lt
from mutation import mutated_bytes, share_refused

# NumPy takes some damaged headers for Python 2's.
pytestmark = pytest.mark.filterwarnings("ignore:Reading `.npy`")

ROUNDS = 40
PAIRS = np.array([[0, 1], [1, 2], [2, 0]])
VALUES = np.arange(1, 10, dtype=np.float32).reshape(3, 3)
CSV = b'src,dst,note\n0,1,"a, ""b"""\n1,2,\n\n2,0,"c\nd"\n'
TABLE = pa.table({"src": PAIRS[:, 0], "dst": ["1", "2", "0"]})


def saved(save, *arguments, **options):
    file = io.BytesIO()
    save(file, *arguments, **options)
    return file.getvalue()


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return file.getvalue()


def members(whole):
    with zipfile.ZipFile(io.BytesIO(whole)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


GRAPH = members(saved(np.savez, edges=PAIRS, x=VALUES, y=[0, 1, 1], train_mask=[1, 1, 0]))
MATRIX = members(saved(sparse.save_npz, sparse.csr_array(VALUES)))
COORDINATES = b"%%MatrixMarket matrix coordinate real symmetric\n3 3 3\n2 1 1.5\n3 2 1\n3 1 2\n"
FILES = {
    "edges.csv": CSV,
    "edges.txt": b'# A graph\n# From To\n0\t1\n1   "2"\r\n 2 0\n',
    "edges.utf16": "Title;\n\nsrc;dst\n0;1\n1;2\n2;0\n".encode("utf-16"),
    "edges.gz": gzip.compress(CSV, mtime=0),
    "edges.bz2": bz2.compress(CSV),
    "edges.zip": zipped({"edges.csv": CSV}),
    "edges.npy": saved(np.save, PAIRS),
    "edges.npz": zipped(GRAPH),
    "edges.mtx": COORDINATES,
    "edges.parquet": saved(lambda file: parquet.write_table(TABLE, file, store_schema=False)),
    "edges.arrow": saved(lambda file: feather.write_feather(TABLE, file, "uncompressed")),
    "features.csv": b"id,a,b,label\n0,1.5,2,x\n1,3,4e1,y\n2,5,-6,x\n",
    "features.json": b'{"0": [1, 5], "1": [], "2": [3, 3, 0]}',
    "features.npy": saved(np.save, VALUES),
    "features.npz": zipped(MATRIX),
    "features.mtx": COORDINATES,
    "labels.csv": b"id,label,split\n0,1,train\n1,2.0,val\n2,,test\n",
    "labels.txt": b'label\ncat\n\n"dog"\n',
}


@pytest.fixture
def reader(write):
    """`reader(name)` takes the bytes of that file, and reads a graph with it."""
    edges = write(CSV, "whole.csv")

    def of(name):
        def read(content):
            files = {"edges": edges, name.partition(".")[0]: write(content, name)}
            data = lt.io.read_graph(**files, directed=True)
            assert len(data.node_ids) == data.graph.num_nodes
            for rows in (data.features, data.labels):
                assert rows is None or rows.shape[0] == data.graph.num_nodes
            if sparse.issparse(data.features):
                data.features.check_format(full_check=True)

        return read

    return of


@pytest.mark.parametrize("name", FILES)
def test_damaged_bytes(reader, name):
    read = reader(name)
    read(FILES[name])
    assert share_refused(read, mutated_bytes(FILES[name], ROUNDS), name) > 0


@pytest.mark.parametrize(
    ("name", "arrays"), [("edges.npz", GRAPH), ("edges.npz", MATRIX), ("features.npz", MATRIX)]
)
def test_damaged_arrays_under_a_right_checksum(reader, name, arrays):
    archives = (
        zipped(arrays | {member: data})
        for member, whole in arrays.items()
        for data in mutated_bytes(whole, ROUNDS // 4)
    )
    assert share_refused(reader(name), archives, name) > 0


@pytest.mark.parametrize("name", ["edges.csv", "edges.txt", "labels.txt"])
def test_a_damaged_table_has_the_same_cells_in_any_blocks(write, monkeypatch, name):
    def read(content):
        path, tables = write(content, name), []
        for size in (1 << 22, 5):
            monkeypatch.setattr("longtail.io.source._BLOCK_BYTES", size)
            tables.append(lt.io.read_table(path))
        tables[0].validate(full=True)
        assert tables[0].equals(tables[1])

    assert share_refused(read, mutated_bytes(FILES[name], ROUNDS), name) < 1


def with_array(arrays, name, values):
    return zipped(arrays | {name: saved(np.save, values)})


SCATTERED = members(saved(sparse.save_npz, sparse.coo_array(VALUES)))
HUGE = saved(np.save, PAIRS).replace(b"(3, 2), }" + b" " * 16, b"(3" + b"0" * 16 + b", 2), }")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("edges.npy", FILES["edges.npy"].replace(b"2), }", b"2 , ("), "damaged"),
        ("edges.npy", saved(np.save, PAIRS * 1j), "complex128"),
        ("edges.npz", zipped({"edges.npy": HUGE}), "too large for memory"),
        ("edges.zip", FILES["edges.zip"].replace(b"\x03\x14\0", b"\x03\x94\0"), "damaged"),
        ("edges.arrow", FILES["edges.arrow"].replace(b"src", b"s\xffc"), "damaged"),
        ("features.npz", with_array(MATRIX, "format.npy", 7), "damaged"),
        ("features.npz", with_array(SCATTERED, "shape.npy", [10**17, 3]), "rows .* would take"),
        ("features.npz", saved(np.savez, x=VALUES, id=[1j, 2, 3]), "complex128"),
        ("labels.npy", saved(np.save, np.longdouble([0, 1, 1])), "one class for each node"),
        ("features.json", b'{"\\ud800": [1]}', "half a character"),
        ("features.json", b'{"0": [' + b"9" * 5000 + b"]}", "JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_that_libraries_answer_with_other_errors(reader, name, content, message):
    with pytest.raises((ValueError, TypeError), match=message) as caught:
        reader(name)(content)
    assert name in str(caught.value)
