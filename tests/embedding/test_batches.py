"""The same ids give the same rows in every form of batch."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import longtail as lt
from longtail.embedding.cells import read_cells

DIM = 8
BAG = lt.nn.HashedEmbeddingBag(lt.Hasher(1000), DIM).requires_grad_(False)
PLAIN = lt.nn.EmbeddingCollection({"x": BAG})
WEIGHTED = lt.nn.EmbeddingCollection({"x": BAG}, weights={"x": "w"})
IDS = {
    "int64": (st.integers(-(2**63), 2**63 - 1), pa.int64()),
    "int32": (st.integers(-5, 5), pa.int32()),
    "uint64": (st.integers(2**63 - 2, 2**64 - 1), pa.uint64()),
    "text": (st.sampled_from(["", "7", "é", "a\0b", "longer than a view holds"]), pa.string()),
}


def expected(rows, weights=None):
    """Means in plain NumPy, with each id hashed on its own."""
    table, out = BAG.weight.numpy(), np.zeros((len(rows), DIM))
    for at, row in enumerate(rows):
        factors = weights and weights[at]
        if not isinstance(row, list):
            row, factors = [row], weights and [factors]
        pairs = zip(row, factors or [1] * len(row), strict=True)
        if found := [table[BAG.hasher([id])[0]] * w for id, w in pairs if id is not None]:
            out[at] = np.mean(found, 0)
    return out


def assert_gives(collection, batches, wanted):
    for name, batch in batches.items():
        found = collection(batch)["x"].numpy()
        np.testing.assert_allclose(found, wanted, atol=1e-5, err_msg=name)
        assert found.shape == wanted.shape, name


def tables(columns):
    """Arrow arrays in each library's table, and cut in pieces."""
    table = pa.table(columns)
    yield "Table", table.append_column("extra", pa.nulls(len(table), pa.float32()))
    yield "RecordBatch", pa.record_batch(columns)
    yield "sliced", pa.concat_tables([table] * 3).combine_chunks().slice(len(table), len(table))
    yield "chunked", pa.concat_tables([table.slice(0, 1), table.slice(0, 0), table.slice(1)])
    yield "ArrowDtype", table.to_pandas(types_mapper=pd.ArrowDtype)
    yield "Polars", pl.from_arrow(table)
    yield "Series", dict(pl.from_arrow(table).to_dict())
    yield "arrays", columns


def objects(rows):
    return pd.Series([np.nan if row is None else row for row in rows], dtype=object)


def as_view(lists):
    """A list view that stores its rows backwards."""
    backwards = lists[::-1]
    starts, sizes = backwards.offsets[:-1][::-1], lists.value_lengths().fill_null(0)
    return pa.ListViewArray.from_arrays(starts, sizes, backwards.values, mask=lists.is_null())


@pytest.mark.parametrize("kind", IDS)
@settings(max_examples=15)
@given(data=st.data())
def test_single_ids(kind, data):
    ids, arrow_type = IDS[kind]
    rows = data.draw(st.lists(ids | st.none(), max_size=5))
    array = pa.array(rows, arrow_type)
    batches = dict(tables({"x": array}))
    batches |= {"list": {"x": rows}, "tuple": {"x": tuple(rows)}}
    batches |= {"objects": {"x": np.array(rows, object)}}
    batches["dictionary"] = pa.table({"x": array.dictionary_encode()})
    nullable = pd.array(rows, "str" if kind == "text" else kind.title().replace("Ui", "UI"))
    batches["nullable"] = pd.DataFrame({"x": nullable})
    if kind == "text":
        words = sorted({row for row in rows if row is not None})
        batches["category"] = pd.DataFrame({"x": pd.Categorical.from_codes(
            [-1 if row is None else words.index(row) for row in rows], pd.Index(words, object)
        )})  # fmt: skip
        batches["Enum"] = pl.DataFrame({"x": pl.Series(rows, dtype=pl.Enum(words))})
        batches["Categorical"] = pl.DataFrame({"x": pl.Series(rows, dtype=pl.Categorical)})
    else:
        batches["category"] = batches["nullable"].astype("category")
        values = np.array([row or 0 for row in rows], kind)
        batches["masked"] = {"x": np.ma.array(values, mask=[row is None for row in rows])}
        if None not in rows:
            batches["pandas"] = pd.DataFrame({"x": values}, index=range(len(rows), 0, -1))
            batches["tensor"] = {"x": torch.from_numpy(values)}
            batches["strided"] = {"x": np.repeat(values, 2).astype(f">{values.dtype.str[1:]}")[::2]}
    assert_gives(PLAIN, batches, expected(rows))


@pytest.mark.parametrize("kind", IDS)
@settings(max_examples=15)
@given(data=st.data())
def test_lists_and_their_weights(kind, data):
    ids, arrow_type = IDS[kind]
    rows = data.draw(st.lists(st.lists(ids | st.none(), max_size=3) | st.none(), max_size=4))
    weights = [
        row and [None if id is None else i - 0.5 for i, id in enumerate(row)] for row in rows
    ]
    x, w = pa.array(rows, pa.list_(arrow_type)), pa.array(weights, pa.list_(pa.float32()))
    batches = dict(tables({"x": x, "w": w}))
    batches["lists"] = {"x": rows, "w": weights}
    batches["objects"] = pd.DataFrame({"x": objects(rows), "w": objects(weights)})
    batches["large"] = {"x": x.cast(pa.large_list(arrow_type)), "w": weights}
    batches["view"] = {"x": as_view(x), "w": as_view(w)}
    batches["inferred"] = {
        "x": rows if kind == "uint64" else pa.array(rows),
        "w": pa.array(weights),
    }
    coded = pa.ListArray.from_arrays(x.offsets, x.values.dictionary_encode(), mask=x.is_null())
    batches["coded"] = {"x": coded, "w": w}
    if kind == "text" or not x.values.null_count:
        batches["ndarrays"] = pa.table({"x": x, "w": w}).to_pandas()
    if kind != "text" and not x.values.null_count:
        arrays = [np.array(v) for v in (x.values, x.offsets, w.values)]
        values, offsets, flat = map(torch.from_numpy, arrays)
        batches["pair"] = {"x": tuple(arrays[:2]), "w": arrays[2]}
        batches["tensors"] = {"x": (values, offsets), "w": flat}
        batches["two pairs"] = {"x": (values, offsets), "w": (flat, offsets.long())}
        if rows:
            cut = offsets.diff().tolist()
            batches["split"] = {"x": list(values.split(cut)), "w": list(flat.split(cut))}
            nested = [torch.nested.nested_tensor_from_jagged(v, offsets) for v in (values, flat)]
            batches["jagged"] = dict(zip("xw", nested, strict=True))
    assert_gives(PLAIN, batches, expected(rows))
    assert_gives(WEIGHTED, batches, expected(rows, weights))


def test_lists_of_one_length():
    ids, weights = np.arange(6).reshape(3, 2), np.linspace(1, 2, 6).reshape(3, 2)
    fixed = [pa.FixedSizeListArray.from_arrays(values.ravel(), 2) for values in (ids, weights)]
    batches = dict(tables(dict(zip("xw", fixed, strict=True))))
    forms = [np.asfortranarray, torch.from_numpy, np.ndarray.tolist, list]
    forms.append(pa.FixedShapeTensorArray.from_numpy_ndarray)
    batches |= {f"{f}, {g}": {"x": f(ids), "w": g(weights)} for f in forms for g in forms}
    batches["text"] = {"x": ids.astype(str), "w": weights}
    assert_gives(WEIGHTED, batches, expected(ids.tolist(), weights.tolist()))
    masked = {"x": np.ma.masked_equal(ids, 2), "w": np.ma.array(weights, mask=ids == 2)}
    wanted = expected([[0, 1], [None, 3], [4, 5]], weights.tolist())
    assert_gives(WEIGHTED, {"masked": masked}, wanted)
    assert_gives(WEIGHTED, {"no ids": {"x": ids[:, :0], "w": [None] * 3}}, np.zeros((3, DIM)))


def test_values_that_belong_to_no_row_are_left_out():
    values, hidden = pa.array([1, 2, 3, 4, 5, 6]), pa.array([False, True, False])
    padded = torch.arange(1, 10).view(3, 3)
    columns = {
        "list": pa.ListArray.from_arrays([0, 2, 4, 6], values, mask=hidden),
        "fixed": pa.FixedSizeListArray.from_arrays(values, 2, mask=hidden),
        "dictionary": pa.DictionaryArray.from_arrays([1, None, 0], pa.array([[5, 6], [1, 2]])),
        "Array": pl.Series([[1, 2], None, [5, 6]], dtype=pl.Array(pl.Int64, 2)),
        "mixed": [np.uint64([1, 2]), np.array([]), np.int64([5, 6])],
        "narrowed": torch.nested.narrow(
            padded - torch.tensor([[0], [0], [3]]), 1, torch.tensor([0, 0, 1]),
            torch.tensor([2, 0, 2]), layout=torch.jagged,
        ),
    }  # fmt: skip
    batches = {name: {"x": column} for name, column in columns.items()}
    assert_gives(PLAIN, batches, expected([[1, 2], [], [5, 6]]))


def test_columns_with_no_id_in_them():
    assert_gives(PLAIN, {"NaN": pd.DataFrame({"x": [np.nan] * 2})}, np.zeros((2, DIM)))
    no_chunks = pa.table({"x": pa.chunked_array([], pa.list_(pa.int64()))})
    empty = {
        "pandas": pd.DataFrame({"x": []}),
        "Polars": pl.DataFrame({"x": []}),
        "Arrow": no_chunks,
    }
    assert_gives(PLAIN, empty | {"NumPy": {"x": np.array([])}}, np.zeros((0, DIM)))


def test_a_parquet_file_in_each_library(tmp_path):
    rows, path = [[2**62 + 1, 3], None, []], tmp_path / "clicks.parquet"
    pq.write_table(pa.table({"x": rows}), path)
    readers = pd.read_parquet, pl.read_parquet, pq.read_table
    assert_gives(PLAIN, {read.__module__: read(path) for read in readers}, expected(rows))
    pq.write_table(pa.table({"x": [[2**62 + 1, None]]}), path)
    with pytest.raises(TypeError, match=r"'x'.*lost a large id's low digits"):
        PLAIN(pd.read_parquet(path))


def test_contiguous_ids_are_not_copied():
    values = np.arange(6)
    lists = pa.ListArray.from_arrays([0, 1, 4, 6], values)
    columns = [values, pd.Series(values, copy=False), pl.Series(values), pa.array(values)]
    for column in (*columns, lists, lists[1:], pl.from_arrow(lists), (values, np.array([0, 6]))):
        assert np.shares_memory(read_cells(column, "x")[0], values), type(column)


PAIR = torch.tensor([1, 2, 3]), torch.tensor([0, 1, 3])
REFUSALS = [
    ([[1]], TypeError, "batch must be a dict of columns.* not list"),
    (pl.LazyFrame({"x": [1]}), TypeError, "not LazyFrame"),
    ({"y": [1]}, ValueError, r"lacks the column 'x'; it has \['y'\]"),
    (pa.table({"x": [1]}), ValueError, "lacks the column 'w'"),
    (pd.DataFrame([[1, 2, 3]], columns=[*"xxw"]), ValueError, "2 columns named 'x'"),
    (pa.table([[1], [2], [3]], names=[*"xww"]), ValueError, "2 columns named 'w'"),
    ((7, [1]), TypeError, r"batch\['x'\] is the int 7"),
    (("ab", [1, 1]), TypeError, "is the str 'ab'"),
    ((np.int64(7), [1]), (TypeError, ValueError), r"batch\['x'\]"),
    ((torch.zeros(1, 1, 1).long(), [1]), ValueError, r"has the shape \(1, 1, 1\)"),
    (([[1], 2], [[1], [1]]), TypeError, r"batch\['x'\]\[1\] is the int 2, among lists"),
    (([[[1]]], [[1]]), TypeError, "lists of lists"),
    ((pa.array([[[1]]]), [[1]]), TypeError, "one flat list"),
    ((list(PAIR[0]), [1] * 3), TypeError, "stack them"),
    (([1.5], [1]), TypeError, "'x'.*float"),
    (([True], [1]), TypeError, "'x'.*bool"),
    (([2**64], [1]), ValueError, "'x'.*does not fit 64 bits"),
    ((([1, 2], [0, 2]), [1, 1]), TypeError, r"must be \(values, offsets\)"),
    (((PAIR[0],) * 3, [1] * 3), TypeError, "pass rows in a list"),
    (((PAIR[0], PAIR[1][:0]), [1] * 3), ValueError, r"rows \+ 1 entries"),
    (((PAIR[0], PAIR[1][:2]), [1] * 3), ValueError, r"'x'.*offsets\[1\] is 1"),
    ((PAIR, [1, 1]), ValueError, "has 2 weights, but .* has 3 values"),
    ((PAIR, (PAIR[0], torch.tensor([0, 2, 3]))), ValueError, r"\[0\] has 2 weights, .* 1 ids"),
    (([[1, None]], (np.ones(3), np.array([0, 2]))), ValueError, r"'w'.*offsets\[1\] is 2"),
    (([[1, 2]], (np.ones(2), np.array([1, 3]))), ValueError, r"'w'.*offsets\[0\] is 1"),
    (([[1, 2], []], [1, 1]), ValueError, r"batch\['w'\]\[0\] has 1 weights"),
    (([[1], [2, 3]], [[1], None]), ValueError, r"batch\['w'\]\[1\] has 0 weights, .* 2 ids"),
    (([[1], [2]], [[1]]), ValueError, r"batch\['w'\] has 1 rows"),
    (([[1, None], [2]], [[1, None], [None]]), ValueError, r"batch\['w'\]\[1\] has a null"),
    (([1, 2], pa.array([1, None])), ValueError, r"batch\['w'\]\[1\] has a null"),
    (([1, 2], [[], []]), ValueError, r"batch\['w'\]\[0\] has a null"),
    (([1], ["2"]), TypeError, r"batch\['w'\] must hold real numbers"),
    (([1], pa.array(["2"])), TypeError, r"batch\['w'\] must hold real numbers"),
]


@pytest.mark.parametrize(("batch", "error", "message"), REFUSALS)
def test_a_bad_batch_is_refused_by_name(batch, error, message):
    with pytest.raises(error, match=message):
        WEIGHTED(dict(zip("xw", batch, strict=True)) if type(batch) is tuple else batch)
