"""scikit-learn's own FeatureHasher is the oracle, to the bit."""

import enum
import pickle
import signal
import sys
from collections import Counter, OrderedDict, defaultdict
from decimal import Decimal
from fractions import Fraction
from itertools import groupby, repeat
from types import MappingProxyType

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction import FeatureHasher as Theirs
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks, murmurhash3_32

import longtail as lt
from longtail.sklearn import FeatureHasher
from support import run_python

LOWEST = b"U\x07o\x83"  # Its hash is -2^31, which has no int32 magnitude.


class Colour(str, enum.Enum):  # noqa: UP042  Its `str` is not its text.
    RED = "red"


class Doubled(dict):
    def items(self):
        return [(name, 2 * value) for name, value in super().items()]


class Old(dict):
    def iteritems(self):
        yield "old", 3


def assert_same(found, expected):
    assert (type(found), found.shape) == (type(expected), expected.shape)
    assert found.has_canonical_format
    for part in ("indptr", "indices", "data"):
        ours, theirs = getattr(found, part), getattr(expected, part)
        assert ours.dtype == theirs.dtype
        assert ours.flags.writeable
        np.testing.assert_array_equal(ours, theirs)
        numbers = ~np.isnan(ours)  # A NaN's sign is up to the compiler.
        assert np.array_equal(np.signbit(ours[numbers].real), np.signbit(theirs[numbers].real))


def check(samples, *size, **options):
    """`samples` may be a function that makes them, for those that can be read only once."""
    make = samples if callable(samples) else lambda: samples
    found = FeatureHasher(*size, **options).transform(make())
    assert_same(found, Theirs(*size, **options).transform(make()))
    return found


NAMES = st.text(max_size=20) | st.sampled_from("abcdef") | st.binary(max_size=9)
VALUES = st.floats() | st.integers(-3, 3) | st.integers() | st.booleans() | st.text(max_size=40)


@given(
    st.lists(st.lists(st.tuples(NAMES, VALUES), max_size=40), min_size=1, max_size=4),
    st.sampled_from([1, 2, 7, 1000, 2**20, 2**31 - 1]),
    st.booleans(),
)
def test_any_samples_give_the_same_matrix(rows, size, signed):
    check(rows, size, input_type="pair", alternate_sign=signed)
    check(list(map(dict, rows)), size, alternate_sign=signed)
    check([[name for name, _ in row] for row in rows], size, input_type="string")


@pytest.mark.parametrize("size", [1, 5, 300, 2**20])
@pytest.mark.parametrize("dtype", ["f8", "f4", "g", "c16", "i8", "i2", "?"])
def test_duplicates_add_in_scipys_order(size, dtype):
    random = np.random.default_rng(size)
    rows = [
        [(f"w{word}", random.normal() * 100) for word in random.zipf(1.3, length)]
        for length in [0, 1, 2, 3, 16, 17, 700, 0, *random.integers(0, 60, 40)]
    ]
    check(rows, size, input_type="pair", dtype=dtype)


def test_whole_numbers_that_round_add_in_scipys_order():
    row = [("ab"[i % 2], [2**24, 1, -(2**24), 1, 1][i % 5]) for i in range(90)]
    check([row], input_type="pair", dtype=np.float32)


def test_a_sorted_row_is_sorted_again_only_beside_an_unsorted_one():
    row = [("a", value) for value in np.random.default_rng(0).lognormal(0, 5, 99).tolist()]
    unsorted = [("b", 1), ("c", 1), ("b", 1)]
    check([row], input_type="pair")
    check([row, unsorted], input_type="pair")


def test_rows_that_are_long_or_far_from_uniform():
    words = np.array([f"w{i}" for i in range(50_000)])
    crowded = words[lt.Hasher(2**20, recipe="sklearn")(words) < 100].tolist()
    assert len(crowded) > 1
    check([crowded * 200, ["x"]], input_type="string")
    check([["a", "b", "c"] * 360_000, ["x"]], input_type="string")


def test_many_rows_on_any_number_of_threads(set_threads):
    random = np.random.default_rng(0)
    rows = [[f"w{word}" for word in random.zipf(1.2, i % 70)] for i in range(3000)]
    for threads in (1, 3):
        set_threads(threads)
        check(rows, input_type="string")


def test_zeros_are_skipped_but_sums_of_zero_stay():
    rows = [[("a", 1), ("a", -1), ("b", 0), (None, -0.0), ("\ud800", False)], []]
    assert check(rows, input_type="pair").data.tolist() == [0]
    assert check([{"a": 0.5}], dtype=int).data.tolist() == [0]
    assert check([{}, {}]).nnz == 0


@pytest.mark.parametrize("size", [1, 3, 1000, 2**20, 2**31 - 1])
def test_the_lowest_hash(size):
    assert murmurhash3_32(LOWEST) == -(2**31)
    assert check([{LOWEST: 2}], size).indices.tolist() == [2**31 % size]


def test_unusual_objects():
    values = [np.float32(0.1), np.float64(-1), np.int8(-1), np.uint64(2**64 - 1), np.bool_(True)]
    values += [Decimal("0.1"), Fraction(1, 3), np.array(2.0), -1, 2**53 + 1, np.nan]
    values += [np.str_("é"), Colour.RED, "", "a\0b", "😀" * 300]
    names = ["", "é", b"\xff", np.str_("n"), np.bytes_(b"b"), Colour.RED, "long" * 99]
    check([{name: value} for name in names for value in values])
    check([{7: "x", None: "y", (1, 2): "z"}])
    row = {"a": 1, "b": 2, "c": 3}
    moved = OrderedDict(row)
    moved.move_to_end("a")
    kinds = [Counter, Doubled, Old, MappingProxyType, pd.Series]
    check([moved, defaultdict(int, row), vars(Theirs(dtype="f")), *(kind(row) for kind in kinds)])
    check(lambda: [[["a", 2], "bc", iter(["d", 4])], row.items()], input_type="pair")
    check([{"a", "b"}, "letters", np.array(["c", "d"]), ("e",), row], input_type="string")
    check(np.array([["a", "b"], ["c", "a"]]), np.int64(9), input_type="string", alternate_sign=0)


def test_each_sample_is_read_before_the_next_is_drawn():
    def refilled():
        row = {}
        for i in range(50):
            row.clear()
            row[f"n{i}"] = f"v{i}"
            yield row

    assert check(refilled).nnz == 50
    check(lambda: (group for _, group in groupby(["a", "b", "cc", "d"], len)), input_type="string")


def changing(change):
    class Changing:
        def __float__(self):
            change(row)
            return float(len([f"other {i}" * 9 for i in range(99)]))

    row = {"".join(["name "] * 13): Changing(), "last": 1}
    return [row]


def test_a_value_may_replace_itself_in_its_dict():
    check(lambda: changing(lambda row: row.update(dict.fromkeys(row, 5))))


def failing():
    yield "a"
    raise KeyError("from the generator")


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda: [], {}),
        (lambda: 5, {}),
        (lambda: [5], {}),
        (lambda: [{5: 1}], {}),
        (lambda: [{"a": None}], {}),
        (lambda: [{"a": b"1"}], {}),
        (lambda: [{"a": [1]}], {}),
        (lambda: [{"a": 10**400}], {}),
        (lambda: [{"\ud800": 1}], {}),
        (lambda: [{"\ud800": "a"}], {}),
        (lambda: [{"a": "\ud800"}], {}),
        (lambda: [{"a": np.str_("\ud800")}], {}),
        (lambda: [{"a": 300, "b": 1}], {"dtype": np.int8}),
        (lambda: [{"a": -1, "b": 1}], {"dtype": np.uint8, "alternate_sign": False}),
        (lambda: [{"a": np.nan, "b": 1}], {"dtype": int}),
        (lambda: [{"a": np.inf}], {"dtype": int}),
        (lambda: [{"a": 1}], {"dtype": np.float16}),
        (lambda: [{"a": 1}], {"dtype": "no type"}),
        (lambda: [{"a": 1}], {"n_features": 8.0}),
        (lambda: [[("a", 1, 2)]], {"input_type": "pair"}),
        (lambda: [[("a",)]], {"input_type": "pair"}),
        (lambda: [[5]], {"input_type": "pair"}),
        (lambda: [None], {"input_type": "pair"}),
        (lambda: ["a text"], {"input_type": "string"}),
        (lambda: [["a", 5]], {"input_type": "string"}),
        (lambda: changing(dict.clear), {}),
        (lambda: changing(lambda row: row.update(more=1)), {}),
        (lambda: [failing()], {"input_type": "string"}),
        (lambda: ([word] for word in failing()), {"input_type": "string"}),
    ],
)
def test_the_same_errors(make, options):
    if np.__version__ < "2" and options.get("dtype") in (np.int8, np.uint8, np.float16):
        pytest.skip("under NumPy 1 and its SciPy, scikit-learn accepts these")
    with pytest.raises(Exception) as expected:  # noqa: PT011
        Theirs(**options).transform(make())
    with pytest.raises(expected.type) as found:
        FeatureHasher(**options).transform(make())
    # Cython has its own words for unpacking, and counts a surrogate's place from the name's start.
    if expected.type is not UnicodeEncodeError and "unpack" not in str(found.value):
        assert str(found.value) == str(expected.value)


def test_errors_of_our_own():
    with pytest.raises(TypeError, match="In sample 2 of raw_X"):
        FeatureHasher().transform([{}, {"a": 1}, {"a": None}])
    with pytest.raises(ValueError, match="empty sequence"):
        FeatureHasher(input_type="string").transform([])
    for name, value in [("n_features", 0), ("n_features", 2**31), ("input_type", "text")]:
        with pytest.raises(ValueError, match=f"'{name}' parameter"):
            FeatureHasher(**{name: value}).transform([{"a": 1}])


def test_no_reference_is_kept_or_lost():
    name, text, number, subclass = "".join("name"), "".join("text"), float("2.5"), np.str_("s")
    pairs = [(name, text), [name, number], (subclass, text), (name, subclass), (text, 0)]
    words, bad = [name, subclass], [(name, object()), (number, 1), [name], (name, "\ud800")]
    row, other = {name: text, text: number}, Doubled({name: number})
    watched = [name, text, number, subclass, pairs, *pairs, words, *bad, row, other]
    before = list(map(sys.getrefcount, watched))
    FeatureHasher().transform([row, other] * 9)
    FeatureHasher(input_type="pair").transform([pairs] * 9)
    FeatureHasher(input_type="string").transform([words] * 9)
    for i in range(len(bad)):
        with pytest.raises((TypeError, ValueError)):
            FeatureHasher(input_type="pair").transform([pairs, [*pairs, bad[i]]])
    assert list(map(sys.getrefcount, watched)) == before


def test_a_signal_gets_through():
    FeatureHasher().transform([{}])
    samples = repeat({"a": 0, "b": 0, "c": 0}, 10**8)  # No Python code runs to draw these.
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
        with pytest.raises(KeyboardInterrupt):
            FeatureHasher().transform(samples)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert next(samples, None) is not None


@pytest.mark.skipif("sparse_interface" not in sklearn.get_config(), reason="an older scikit-learn")
def test_the_configured_class_of_matrix():
    with sklearn.config_context(sparse_interface="sparray"):
        assert type(check([{"a": 1}])).__name__ == "csr_array"


def table(rows=300):
    random = np.random.default_rng(0)
    words = np.array(["", "a", "é", "more than twelve bytes", "x" * 40, "123"])

    def cells(values, kind=None):
        return pa.array(values, kind, mask=random.random(rows) < 0.2)

    lists = [[*random.choice(words, i % 4), None][: i % 5] for i in range(rows)]
    return pa.table(
        {
            "text": cells(random.choice(words, rows)),
            "float": cells(random.normal(size=rows)),
            "naïve": cells(random.normal(size=rows).astype(np.float32)),
            "count": cells(random.integers(-2, 3, rows)),
            "large": pa.array(random.integers(0, 2**64, rows, np.uint64)),
            "flag": cells(random.random(rows) < 0.5),
            "price": cells([Decimal(int(n)) / 1000 for n in random.integers(0, 10**15, rows)]),
            "category": cells(random.choice(words, rows)).dictionary_encode(),
            "nothing": pa.nulls(rows),
            "tags": cells(lists, pa.list_(pa.string())),
        }
    )


def as_pairs(table):
    return [
        [
            (name, value)
            for name, cell in row.items()
            for value in (cell if isinstance(cell, list) else [cell])
            if value is not None
        ]
        for row in table.to_pylist()
    ]


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table,
        lambda table: table.combine_chunks().to_batches()[0],
        lambda table: table.to_pandas().set_axis(range(table.num_rows, 0, -1)),
        lambda table: table.to_pandas().astype(object),
        lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
        pl.from_arrow,
    ],
)
@pytest.mark.parametrize(("size", "signed"), [(3, True), (1000, False), (2**20, True)])
def test_a_table_gives_the_matrix_of_its_rows(convert, size, signed):
    whole = table().drop_columns("large")
    chunked = pa.concat_tables([whole.slice(3, 100), whole.slice(0, 0), whole.slice(150)])
    expected = Theirs(size, input_type="pair", alternate_sign=signed).transform(as_pairs(chunked))
    assert_same(FeatureHasher(size, alternate_sign=signed).transform(convert(chunked)), expected)


@pytest.mark.parametrize(
    "cells",
    [
        table()["large"],
        pa.array([1.5, np.nan, -np.inf]),
        pa.array([3, None, 3, 0]).dictionary_encode(),
        pa.array([["a", "b"], None, ["a", "a"]], pa.list_(pa.string(), 2)),
        pa.array([["a"], [], ["b", None]], pa.large_list(pa.dictionary(pa.int8(), pa.string()))),
        pa.array([[], None]),
    ],
    ids=lambda cells: str(cells.type),
)
@pytest.mark.parametrize("signed", [True, False])
def test_other_types_of_column(cells, signed):
    one = pa.table({"a": cells})
    expected = Theirs(input_type="pair", alternate_sign=signed).transform(as_pairs(one))
    assert_same(FeatureHasher(alternate_sign=signed).transform(one), expected)


@pytest.mark.parametrize("dtype", [">f8", "g", pd.SparseDtype(float, 0), pd.SparseDtype(float)])
def test_numbers_that_arrow_does_not_take(dtype):
    frame = pd.DataFrame({"a": [0, 1.5, np.nan]}).astype(dtype)
    assert_same(FeatureHasher().transform(frame), Theirs().transform([{}, {"a": 1.5}, {}]))


class Ragged(dict):
    columns = ("a", "b")


def test_frames_without_names_or_columns():
    unnamed = pd.DataFrame([["a", "b"], ["c", "a"]])
    assert_same(FeatureHasher().transform(unnamed), Theirs().transform(unnamed.to_dict("records")))
    assert_same(FeatureHasher().transform(unnamed[[]]), Theirs().transform([{}, {}]))


@pytest.mark.parametrize(
    ("frame", "error", "message"),
    [
        (pd.DataFrame({"day": pd.to_datetime(["2026-01-31"])}), TypeError, "'day' .* timestamp"),
        (pa.table({"ids": [[1, 2]]}), TypeError, "'ids' .* lists of text"),
        (pa.table({"raw": [b"a"]}), TypeError, "'raw' .* binary"),
        (pd.DataFrame({"mixed": [1, "a"]}), TypeError, "'mixed' .* share no type"),
        (pd.DataFrame([[1.5]]), TypeError, "names must be strings.* 0"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), ValueError, "more than one column called 'a'"),
        (Ragged(a=pa.array([1]), b=pa.array([1])), ValueError, "has 1 cells, but raw_X has 2 rows"),
        (pl.LazyFrame({"a": [1]}), TypeError, "collect it first"),
        (table().slice(0, 0), ValueError, "empty sequence"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_tables_that_are_refused(frame, error, message):
    with pytest.raises(error, match=message):
        FeatureHasher().transform(frame)
    with pytest.raises(ValueError, match='use input_type="dict"'):
        FeatureHasher(input_type="string").transform(frame)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("input_type", ["dict", "pair", "string"])
def test_estimator_checks(input_type):
    hasher = FeatureHasher(input_type=input_type)
    estimator_checks.check_estimator(hasher)
    pytest.importorskip("sklearn", "1.6")
    # That skips most checks for an estimator that takes no matrices. These need none.
    for name in (
        "no_attributes_set_in_init", "parameters_default_constructible", "get_params_invariance",
        "set_params", "estimator_repr", "valid_tag_types", "mixin_order", "param_validation",
        "do_not_raise_errors_in_init_or_set_params",
    ):  # fmt: skip
        getattr(estimator_checks, f"check_{name}")("FeatureHasher", hasher)


def test_in_a_searched_pipeline():
    users = np.arange(120) % 12
    frame = pd.DataFrame({"user": [f"u{user}" for user in users], "age": 1.0})
    frame["words"] = [["a", f"w{i % 5}"] for i in range(120)]
    columns = ColumnTransformer(
        [
            ("table", FeatureHasher(), ["user", "age"]),
            ("words", FeatureHasher(16, input_type="string"), "words"),
        ]
    )
    grid = {"columntransformer__table__n_features": [1, 512]}
    search = GridSearchCV(make_pipeline(columns, LogisticRegression()), grid, cv=2)
    search.fit(frame, users % 2)
    assert search.best_params_ == {"columntransformer__table__n_features": 512}
    assert pickle.loads(pickle.dumps(search)).score(frame, users % 2) == 1
    assert type(clone(FeatureHasher(8))) is FeatureHasher


def test_without_scikit_learn():
    code = """
import sys
sys.modules["sklearn"] = None
try:
    import longtail.sklearn
except ModuleNotFoundError as error:
    print(error)
"""
    assert "pip install '.[sklearn]'" in run_python(code).stdout
