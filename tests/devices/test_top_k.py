"""`top_k` on a device's tensors, against the reference, in tiles so small that there are many."""

from unittest import mock

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.utils._python_dispatch import TorchDispatchMode

import longtail as lt
from longtail.backends.tensors import search
from longtail.retrieval import reference
from longtail.runtime.backend import Exclusions, Search


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(search, "TILE", 600)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def found_on(device, queries, items, k, dtype=None, **options):
    found = lt.top_k(device.put(queries, dtype), device.put(items, dtype), k, **options)
    return [device.get(part) for part in found]


def graph_of(device, is_excluded):
    queries, items = np.repeat(np.nonzero(is_excluded), 2, axis=1)[:, ::-1]
    return lt.Graph.from_edges(items, queries, num_nodes=is_excluded.shape[::-1]).to(device.name)


@pytest.mark.parametrize("tile", [1, 600, 5000])
@pytest.mark.parametrize("share", [None, 0, 0.3, 0.99])
def test_ties_exclusions_and_pads_are_exact(device, share, tile, monkeypatch):
    monkeypatch.setattr(search, "TILE", tile)
    rng = np.random.default_rng(tile)
    edge_cases = [(0, 3, 2, 1), (3, 0, 2, 1), (3, 40, 0, 2), (3, 4, 2, 0), (2, 70, 2, 75)]
    for count, size, width, k in edge_cases + rng.integers(1, [12, 300, 6, 13], (6, 4)).tolist():
        queries, items = normal(count, width).round(), normal(size, width).round()
        is_excluded = rng.random((count, size)) < (share or 0)
        exclude = None if share is None else graph_of(device, is_excluded)
        found = found_on(device, queries, items, k, exclude=exclude)
        expected = reference.top_k(queries, items, k, "dot", list(map(np.flatnonzero, is_excluded)))
        assert [part.dtype for part in found] == [np.int64, np.float32]
        np.testing.assert_equal(found, list(expected))


def test_cosine_of_huge_tiny_and_zero_rows(device):
    queries, items = normal(7, 19), normal(83, 19)
    for values in (queries, items):
        values *= np.resize(np.float32([1e37, 1, 1e-36, 0]), len(values))[:, None]
    indices, scores = found_on(device, queries, items, 83, metric="cosine")
    expected = reference.top_k(queries, items, 83, "cosine")
    assert_array_equal(indices, expected[0])
    assert_allclose(scores, expected[1], atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_scores_have_the_accumulators_type_under_autocast_too(device, dtype):
    if dtype == torch.float64 and device.on.is_ascend:
        pytest.skip("Ascend has no float64")
    queries, items = (device.get(device.put(normal(n, 19), dtype)) for n in (5, 83))
    with torch.autocast(device.on.device.type, torch.bfloat16):
        indices, scores = found_on(device, queries, items, 4, dtype)
    expected = reference.top_k(queries, items, 4)
    assert scores.dtype == (np.float64 if dtype == torch.float64 else np.float32)
    assert_array_equal(indices, expected[0])
    assert_allclose(scores, expected[1], rtol=1e-6)


@pytest.mark.parametrize("metric", ["dot", "cosine"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_is_refused_though_its_item_is_excluded(device, metric, value):
    items, is_excluded = normal(200, 3), np.tile(np.arange(200) == 70, (5, 1))
    items[70, 1] = value
    with pytest.raises(ValueError, match=rf"items\[70, 1\] is {value}"):
        found_on(device, np.ones((5, 3), np.float32), items, 2, metric=metric,
                 exclude=graph_of(device, is_excluded))  # fmt: skip


@pytest.mark.parametrize("sign", [1, -1])
def test_a_score_that_overflows_is_refused_but_the_largest_are_not(device, sign):
    items = np.float32([[3e38], [3e38], [1]])
    assert found_on(device, np.float32([[sign]]), items, 1)[0] == (0 if sign > 0 else 2)
    with pytest.raises(ValueError, match="too large for float32"):
        found_on(device, np.float32([[2 * sign]]), items, 1)


class Work(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names, self.factors, self.largest = [], set(), 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        self.names.append(operator._opname)
        if operator._opname == "mm":
            self.factors.add(arguments[0].dtype)
        out = operator(*arguments, **options or {})
        if torch.is_tensor(out) and not operator.is_view:
            self.largest = max(self.largest, out.numel())
        return out


def test_memory_is_bounded_and_no_tile_waits(device):
    keys = device.put(np.arange(20) * 500)
    excluded = Exclusions(device.put(np.arange(21)), keys)
    problem = Search(device.put(normal(20, 3)), device.put(normal(500, 3)), True, excluded)
    with Work() as work:
        device.on.top_k(problem, 3)
    assert work.names.count("mm") > 20
    assert work.largest <= search.TILE + 1
    waits = {"_local_scalar_dense", "is_nonzero", "nonzero", "masked_select", "index"}
    assert [name for name in work.names if name in waits] == ["_local_scalar_dense"]


def test_products_are_not_left_to_tf32_or_hf32(device):
    queries, items = normal(5, 19), normal(83, 19)
    with mock.patch.object(type(device.on), "allows_tf32", return_value=True), Work() as work:
        if device.on.is_ascend:
            with pytest.raises(ValueError, match="allow_hf32 = False"):
                found_on(device, queries, items, 4)
            return
        device.on.top_k(Search(device.put(queries), device.put(items), False, None), 4)
    assert work.factors == {torch.float64}


@pytest.mark.parametrize("metric", ["dot", "cosine"])
def test_gradients(device, metric):
    def scores_of(queries, items):
        if metric == "cosine":
            queries, items = map(torch.nn.functional.normalize, (queries, items))
        return (queries @ items.T).topk(3).values

    values, upstream = (normal(4, 5), normal(9, 5)), normal(4, 3)
    leaves = [device.put(part, grad=True) for part in values]
    found = torch.autograd.grad(
        lt.top_k(*leaves, 3, metric=metric)[1], leaves, device.put(upstream)
    )
    leaves = [torch.tensor(part, dtype=torch.float64, requires_grad=True) for part in values]
    expected = torch.autograd.grad(scores_of(*leaves), leaves, torch.tensor(upstream).double())
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(device.get(ours), theirs, atol=1e-5)


def test_everything_must_lie_on_the_device(device):
    x = device.put(normal(2, 3))
    with pytest.raises(ValueError, match="queries is a ndarray on the host"):
        lt.top_k(normal(2, 3), x, 1)
    with pytest.raises(ValueError, match="the graph is on the CPU"):
        lt.top_k(x, x, 1, exclude=lt.Graph.from_edges([0], [1]))
