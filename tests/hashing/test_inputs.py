"""Every way of holding ids gives the same slots, and what is no id is refused."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

import longtail as lt
from longtail.backends.cpu import hashing as cpu
from longtail.hashing import reference
from support import run_python

PRIME = 1_000_003
HASHER = lt.Hasher(PRIME)
TEXTS = ["", "a", None, "123", "twelve bytes", "thirteen byte", "é🙂", None, "a", "x" * 70] * 3
NUMBERS = [5, None, -1, 0, 2**62 + 1, 5, None, 7, 8, 9] * 3


def one_by_one(values):
    return [-1 if value is None else int(HASHER(value)) for value in values]


def chunked(values, kind):
    whole = pa.array(values, kind)
    return pa.chunked_array([whole[:3], whole[3:3], whole[3:11], whole[11:]])


TEXT_FORMS = {
    "list": list,
    "tuple with NaN": lambda v: tuple(np.nan if text is None else text for text in v),
    "objects": lambda v: np.array(v, object),
    "masked": lambda v: np.ma.array([text or "" for text in v], mask=[text is None for text in v]),
    "string": pa.array,
    "large": lambda v: pa.array(v, pa.large_string()),
    "binary": lambda v: pa.array(v, pa.binary()),
    "view": lambda v: chunked(v, pa.string_view()),
    "sliced": lambda v: pa.array(["skipped", None] * 5 + v + ["z"])[10:-1],
    "chunked": lambda v: chunked(v, pa.string()),
    "dictionary": lambda v: chunked(v, pa.string()).dictionary_encode(),
    "null in dictionary": lambda v: pa.array(v).dictionary_encode(null_encoding="encode"),
    "pandas": pd.Series,
    "pandas objects": lambda v: pd.Series(v, dtype=object),
    "pandas python strings": lambda v: pd.array(v, "string[python]"),
    "pandas categories": pd.Categorical,
    "pandas index": pd.Index,
    "polars": pl.Series,
    "polars categories": lambda v: pl.Series(v, dtype=pl.Categorical),
}
if hasattr(np.dtypes, "StringDType"):  # From NumPy 2 on.
    TEXT_FORMS["StringDType"] = lambda v: np.array(v, np.dtypes.StringDType(na_object=None))
NUMBER_FORMS = {
    "list": list,
    "masked": lambda v: np.ma.array([n or 0 for n in v], mask=[n is None for n in v]),
    "chunked": lambda v: chunked(v, pa.int64()),
    "dictionary": lambda v: pa.array(v).dictionary_encode(),
    "pandas": lambda v: pd.Series(v, dtype="Int64"),
    "pandas objects": lambda v: pd.Series([pd.NA if n is None else n for n in v], dtype=object),
    "polars": pl.Series,
}


@pytest.mark.parametrize(
    ("values", "form"),
    [pytest.param(TEXTS, form, id=f"text {name}") for name, form in TEXT_FORMS.items()]
    + [pytest.param(NUMBERS, form, id=f"numbers {name}") for name, form in NUMBER_FORMS.items()],
)
def test_forms_with_missing_values(values, form):
    slots, fingerprints = HASHER.with_fingerprints(form(values))
    assert slots.tolist() == one_by_one(values)
    assert not fingerprints[slots < 0].any()
    other = np.arange(len(values))
    crossed = HASHER.cross(other, form(values))
    expected = reference.cross([other, lt.as_ids(values, missing=0)], PRIME)
    np.testing.assert_array_equal(crossed, np.where(slots < 0, -1, expected))


def test_fixed_width_text():
    texts = ["", "ab", "a\0b", "12345", "hello there", "z"]
    for form in ("U", "S", ">U11"):
        values = np.array(texts, form).reshape(2, 3).T
        assert HASHER(values).T.ravel().tolist() == one_by_one(texts)
    assert HASHER(np.array(["é", "a"])).tolist() == one_by_one(["é", "a"])
    assert HASHER(pa.array([b"ab", b"cd", b"ef"], pa.binary(2))[1:]).tolist() == one_by_one(
        ["cd", "ef"]
    )


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "u8", ">i8"])
def test_integers_are_widened_by_value(dtype):
    limits = np.iinfo(np.dtype(dtype).newbyteorder("="))
    values = [limits.min, limits.max, 0, 1]
    assert HASHER(np.array(values, dtype)).tolist() == one_by_one(map(str, values))


def test_shapes_and_layouts():
    ids = np.arange(-30, 30).reshape(3, 4, 5)
    frozen = ids.copy()
    frozen.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + ids.tobytes(), np.int64, offset=1)
    for form in (ids.T, ids[::-1, :, ::2], frozen, unaligned, ids[:0], np.array(7), ids.tolist()):
        expected = reference.slots(np.asarray(form), PRIME)
        np.testing.assert_array_equal(HASHER(form), expected, strict=True)
    for nothing in ([], pa.chunked_array([], pa.string()), pa.array([], pa.int64())):
        assert HASHER(nothing).shape == lt.as_ids(nothing).shape == (0,)
    assert HASHER(pa.nulls(2)).tolist() == HASHER([None, None]).tolist() == [-1, -1]


def test_lists_keep_every_bit():
    assert lt.as_ids([-1, 2**63 + 1, 2**64 - 1]).tolist() == [-1, -(2**63) + 1, -1]
    assert lt.as_ids([1, "1", b"1", None], missing=2**64 - 1).tolist() == [1, 1, 1, -1]
    assert lt.as_ids(range(3)).tolist() == [0, 1, 2]


def test_a_tensor_gives_tensors():
    ids = torch.arange(12).reshape(3, 4).T
    expected = torch.from_numpy(reference.slots(ids.numpy(), PRIME))
    out = torch.empty(4, 3, dtype=torch.int32)
    assert HASHER(ids, out=out) is out
    slots, fingerprints = HASHER.with_fingerprints(ids)
    assert all(torch.equal(result, expected) for result in (HASHER(ids), out, slots))
    assert fingerprints.dtype == torch.uint16
    assert HASHER.cross(ids.numpy(), ids).dtype == torch.int32
    assert torch.equal(lt.as_ids(ids.int()), ids)


@pytest.mark.parametrize("threads", [1, 3])
def test_many_tiles_batches_and_chunks(set_threads, monkeypatch, threads):
    set_threads(threads)
    monkeypatch.setattr(cpu, "_BATCH_ROWS", 70_001)
    monkeypatch.setattr(cpu, "_STREAM_FROM_IDS", 1000)
    ids = np.random.default_rng(1).integers(-(10**12), 10**12, 300_007)
    whole = pa.array(ids)
    parts = pa.chunked_array([whole[:5], whole[5:200_000], whole[200_000:]])
    texts = parts.cast(pa.string())
    for form in (ids, parts, texts, texts.dictionary_encode()):
        out = np.full(ids.size + 2, 2**32 - 1, np.uint32)
        HASHER(form, out=out[1:-1])
        np.testing.assert_array_equal(out[1:-1], reference.slots(ids, PRIME))
        assert out[0] == out[-1] == 2**32 - 1


@pytest.mark.parametrize(
    ("ids", "error", "message"),
    [
        (np.ones(2), TypeError, "float64; a float has already lost"),
        (pd.Series([1, None]), TypeError, "Int64"),
        (pa.array([1.0]), TypeError, "low digits"),
        (torch.ones(2, dtype=torch.bfloat16), TypeError, "bfloat16"),
        ([[1, 2], [3, 4.0]], TypeError, r"ids\[1, 1\] is the float 4.0"),
        ([1, np.nan], TypeError, "float nan"),
        ([1, True], TypeError, r"ids\[1\] is the bool"),
        (np.ones(2, bool), TypeError, "not bool"),
        ([[1], [2, 3]], TypeError, "equal length"),
        (pa.array([[1]]), TypeError, "flatten"),
        (pd.DataFrame({"a": [1]}), TypeError, "one of its columns"),
        ([0, 2**64], ValueError, r"ids\[1\] is 18446744073709551616"),
        (["a", "\ud800"], ValueError, r"ids\[1\].*UTF-8"),
        (torch.empty(2, dtype=torch.int64, device="meta"), ValueError, "meta"),
    ],
)
def test_what_is_no_id_is_refused(ids, error, message):
    with pytest.raises(error, match=message):
        HASHER(ids)


def test_as_ids_has_no_id_for_a_missing_value():
    with pytest.raises(ValueError, match=r"values\[1\] is missing; pass missing="):
        lt.as_ids(["a", None])


def test_damaged_arrow_arrays_are_refused():
    offsets = pa.py_buffer(np.array([0, 2**30, 2], np.int32))
    text = pa.Array.from_buffers(pa.string(), 2, [None, offsets, pa.py_buffer(b"ab")])
    buffers = [None, pa.py_buffer(np.array([20, 0, 0, 2**30], np.int32)), pa.py_buffer(bytes(20))]
    views = pa.Array.from_buffers(pa.string_view(), 1, buffers)
    coded = pa.DictionaryArray.from_arrays([0, 5], ["a"], safe=False)
    backwards, before = (
        pa.Array.from_buffers(pa.string(), 3, [None, pa.py_buffer(ends), pa.py_buffer(bytes(64))])
        for ends in (np.array([0, 9, 4, 12], np.int32), np.array([0, -4, 4, 12], np.int32))
    )
    for damaged in (text, views, coded, backwards, before, before[1:]):
        with pytest.raises(ValueError, match="damaged Arrow"):
            HASHER(damaged)
    buffers[0] = pa.py_buffer(b"\0")
    assert HASHER(pa.Array.from_buffers(pa.string_view(), 1, buffers)).tolist() == [-1]


def test_numpy_and_lists_load_neither_torch_nor_arrow():
    done = run_python(
        "import sys, numpy as np, longtail as lt\n"
        f"hasher = lt.Hasher({PRIME})\n"
        "hasher(np.arange(3)), hasher(['a', None]), hasher(np.array(['a']))\n"
        "print({'torch', 'pyarrow', 'pandas'} & set(sys.modules))"
    )
    assert done.stdout.strip() == "set()"
