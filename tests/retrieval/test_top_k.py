import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import longtail as lt
from longtail.backends.cpu.search import slabs
from longtail.retrieval import reference


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def exclusions(queries, items, edges, seed=0):
    """In no order, with repeats, and as the reference takes them."""
    rng = np.random.default_rng(seed)
    src, dst = rng.integers(0, items, edges), rng.integers(0, queries, edges)
    graph = lt.Graph.from_edges(src, dst, num_nodes=(items, queries))
    return graph, [src[dst == query] for query in range(queries)]


def one_by_one(queries, items, k, **options):
    """A single query is not screened: every item is scored."""
    found = [lt.top_k(query[None], items, k, **options) for query in queries]
    return [np.concatenate(part) for part in zip(*found, strict=True)]


def assert_same(found, wanted):
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.fixture
def small_slabs(monkeypatch):
    monkeypatch.setattr(slabs, "_SLAB_BYTES", 0)


@pytest.mark.parametrize("metric", ["dot", "cosine"])
@pytest.mark.parametrize("count", [1, 5, 37])
@pytest.mark.parametrize("width", [1, 7, 64, 301])
def test_it_matches_the_reference_and_scipy(small_slabs, metric, count, width):
    queries, items = normal(count, width), normal(503, width, seed=1)
    graph, lists = exclusions(count, 503, 200 * count)
    indices, scores = lt.top_k(queries, items, 9, metric=metric, exclude=graph)
    wanted = reference.top_k(queries, items, 9, metric, lists)
    assert (indices.dtype, scores.dtype) == (np.int64, np.float32)
    np.testing.assert_allclose(scores, wanted[1], atol=2e-5)
    every = queries @ items.T if metric == "dot" else 1 - cdist(queries, items, "cosine")
    np.testing.assert_allclose(np.take_along_axis(every, indices, 1), scores, atol=5e-5)
    for row, skipped in zip(indices, lists, strict=True):
        assert len(set(row) - set(skipped)) == 9


@given(
    count=st.integers(0, 20), items=st.integers(0, 220), width=st.integers(0, 9),
    k=st.integers(0, 30), edges=st.integers(0, 900), seed=st.integers(0, 99),
)  # fmt: skip
def test_ties_go_to_the_lower_index_and_what_is_lacking_is_padded(
    small_slabs, count, items, width, k, edges, seed
):
    rng = np.random.default_rng(seed)
    queries, rows = (rng.integers(-2, 3, (n, width)).astype(np.float32) for n in (count, items))
    graph, lists = exclusions(count, items, edges if count and items else 0, seed)
    found = lt.top_k(queries, rows, k, exclude=graph)
    assert_same(found, reference.top_k(queries, rows, k, "dot", lists))


def hard_rows(kind, rng, rows, width):
    x = rng.normal(size=(rows, width))
    if kind == "alike":  # Scores differ by far less than a byte's step.
        return np.cos(np.arange(width)) + 1e-4 * x
    if kind == "flat":  # The largest sums that 16 bits must hold, of either sign.
        return rng.choice([-1, 1], (rows, 1)) * (1 + 1e-2 * x)
    if kind == "half":  # All of the length in one of the two sums.
        return (np.arange(width) % 4 // 2 == rng.integers(0, 2, (rows, 1))) * (1 + 1e-2 * x)
    if kind == "spikes":  # The largest bytes, side by side.
        return (np.arange(width) < 2) * rng.choice([-1, 1], (rows, 1)) + 3e-3 * x
    if kind == "lengths":
        return x * 10.0 ** rng.uniform(-25, 15, (rows, 1))
    if kind == "sparse":
        return x * (rng.random(x.shape) < 0.05)
    # Below one value that sets the scale, every other is rounded down by nearly half a step.
    return np.where(np.arange(width), rng.uniform(0.47, 0.5, x.shape) / kind, 1)


KINDS = ["alike", "flat", "half", "spikes", "lengths", "sparse", 64, 127]


@pytest.mark.parametrize("width", [5, 64, 128, 262])
@pytest.mark.parametrize("metric", ["dot", "cosine"])
def test_the_screen_never_changes_a_bit(small_slabs, width, metric):
    rng = np.random.default_rng(width)
    queries = np.concatenate([hard_rows(kind, rng, 3, width) for kind in KINDS], dtype=np.float32)
    for kind in KINDS:
        items = hard_rows(kind, rng, 301, width).astype(np.float32)
        found = lt.top_k(queries, items, 3, metric=metric)
        assert_same(found, one_by_one(queries, items, 3, metric=metric))


@pytest.mark.parametrize("count", [3, 9, 70])
def test_no_bit_depends_on_the_threads(set_threads, count):
    queries, items = normal(count, 16).round(), normal(40_000, 16, seed=1).round()
    set_threads(1)
    wanted = lt.top_k(queries, items, 50)
    set_threads(3)
    assert_same(lt.top_k(queries, items, 50), wanted)
    assert_same(wanted, reference.top_k(queries, items, 50))


def test_float64_tells_apart_what_float32_cannot():
    items = 1 + 1e-12 * normal(200, 9, dtype=np.float64)
    queries = normal(8, 9, seed=1)
    indices, scores = lt.top_k(queries, items, 4)
    assert scores.dtype == np.float64
    np.testing.assert_array_equal(indices, reference.top_k(queries, items, 4)[0])
    assert_same(lt.top_k(queries, items * 2.0**600, 4), (indices, scores * 2.0**600))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_items_give_the_float32_scores_of_their_values(dtype):
    queries, items = torch.randn(9, 21), torch.randn(300, 21).to(dtype)
    for metric in ("dot", "cosine"):
        wanted = lt.top_k(queries, items.float(), 5, metric=metric)
        assert_same(lt.top_k(queries, items, 5, metric=metric), wanted)


def test_a_cosine_does_not_depend_on_length():
    queries, items = normal(7, 12), normal(60, 12, seed=1)
    items[7], queries[2] = 0, 0
    wanted = reference.top_k(queries, items, 60, "cosine")
    for scale in (1e-30, 1e30):
        indices, scores = lt.top_k(queries * scale, items / np.float32(scale), 60, metric="cosine")
        np.testing.assert_array_equal(indices, wanted[0])
        np.testing.assert_allclose(scores, wanted[1], atol=1e-6)
    assert not scores[2].any()


def test_any_layout_gives_the_same_result():
    queries, items = normal(8, 10), normal(90, 10, seed=1)
    wanted = lt.top_k(queries, items, 4)
    for change in (np.asfortranarray, lambda x: x.astype(">f4"), lambda x: x.repeat(2, 1)[:, ::2]):
        assert_same(lt.top_k(change(queries), change(items), 4), wanted)


def test_it_holds_nothing_like_queries_by_items():
    queries, items = normal(1000, 16), normal(100_000, 16, seed=1)
    lt.top_k(queries[:9], items[:9], 5)
    tracemalloc.start()
    lt.top_k(queries, items, 5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < items.nbytes / 2


@pytest.mark.parametrize("metric", ["dot", "cosine"])
@pytest.mark.parametrize("count", [2, 20])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_is_refused_by_its_place(small_slabs, metric, count, value):
    for name, row in (("queries", 1), ("items", 250)):
        arrays = {"queries": np.zeros((count, 11), np.float32), "items": normal(300, 11)}
        arrays[name][row, 9] = value
        with pytest.raises(ValueError, match=rf"{name}\[{row}, 9\] is {value}"):
            lt.top_k(**arrays, k=2, metric=metric)


@pytest.mark.parametrize("count", [2, 20])
def test_a_score_that_overflows_is_refused(count):
    queries, items = np.full((count, 8), 1e10, np.float32), normal(300, 8)
    items[200] = -1e30
    with pytest.raises(ValueError, match="too large for float32"):
        lt.top_k(queries, items, 2)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"k": -1}, ValueError, "k must be at least 0"),
        ({"k": 2.0}, TypeError, "k must be an integer"),
        ({"k": 10**15}, ValueError, "lower k"),
        ({"metric": "l2"}, ValueError, "'dot' or 'cosine', not 'l2'"),
        ({"queries": normal(4)}, ValueError, r"queries\[None\]"),
        ({"queries": normal(3, 5)}, ValueError, "of one width"),
        ({"queries": np.ones((3, 4))}, TypeError, "queries is float64 but items is float32"),
        ({"items": np.ones((6, 4), int)}, TypeError, "items must be float32"),
        ({"exclude": [[1], [], []]}, TypeError, "exclude must be a Graph"),
        ({"exclude": lt.Graph.from_edges([1], [5], num_nodes=(3, 6))}, ValueError, r"=\(6, 3\)"),
    ],
)
def test_bad_arguments_are_refused(change, error, message):
    with pytest.raises(error, match=message):
        lt.top_k(**({"queries": normal(3, 4), "items": normal(6, 4), "k": 2} | change))
