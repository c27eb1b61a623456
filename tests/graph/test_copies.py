"""Strips of columns and padded copies give the bits that the features themselves give."""

import numpy as np
import pytest
import torch

import longtail as lt
from graphs import random_edges
from longtail.backends.cpu import copies, layer, strips
from longtail.backends.cpu import reduce as whole_rows
from longtail.graph import reference
from longtail.runtime import arrays
from longtail.runtime.backend import Aggregation, Segments

WIDTH = 131  # Its last strip overlaps the one before.


def values(*shape, dtype=torch.float32):
    return torch.tensor(np.random.default_rng(sum(shape)).standard_normal(shape)).to(dtype)


@pytest.fixture
def both_ways(monkeypatch, set_threads):
    def run(call):
        set_threads(1)
        whole, ran, reduce = call(), [], strips.reduce
        set_threads(3)
        with monkeypatch.context() as patch:
            patch.setattr(strips, "pays", lambda a: a.x.shape[1] == WIDTH)
            patch.setattr(strips, "reduce", lambda *given: ran.append(reduce(*given)))
            torch.testing.assert_close(call(), whole, rtol=0, atol=0, equal_nan=True)
        assert ran
        return whole

    return run


@pytest.mark.parametrize(
    ("reduce", "dtype"), [("gcn", torch.float32), ("max", torch.float32), ("mean", torch.bfloat16)]
)
def test_a_weighted_bipartite_aggregation(both_ways, reduce, dtype):
    src, dst = random_edges(700, 301, 30_000, hub=5000)
    graph = lt.Graph.from_edges(src, dst, num_nodes=(700, 305))
    x, own, weights = (
        values(*shape, dtype=dtype) for shape in ((700, WIDTH), (305, WIDTH), (len(src),))
    )
    x[3, 130] = torch.nan

    def call():
        out = torch.full_like(own, 7.0)
        return lt.aggregate(graph, (x, own), reduce=reduce, edge_weights=weights, out=out)

    rows, roots, factors = (array.float().numpy() for array in (x, own, weights))
    expected = reference.aggregate(src, dst, 305, rows, reduce, factors, roots)
    tolerance = 1e-5 if dtype == torch.float32 else 1e-2
    np.testing.assert_allclose(both_ways(call).float(), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(("first", "has_self"), [(False, True), (True, False), (True, True)])
def test_a_layer_and_its_gradients(both_ways, monkeypatch, first, has_self):
    monkeypatch.setattr(layer, "multiplies_first", lambda *_: first)
    graph = lt.Graph.from_edges(*random_edges(300, 300, 9000, hub=2100), num_nodes=300)
    x, weight, bias = (
        values(*shape).requires_grad_() for shape in ((300, WIDTH), (WIDTH, WIDTH), (WIDTH,))
    )

    def call():
        own = weight.T if has_self else None
        out = lt.sage(graph, x, weight, reduce="gcn", self_weight=own, bias=bias, activation="relu")
        return out, *torch.autograd.grad(out.square().sum(), (x, bias))

    both_ways(call)


@pytest.mark.parametrize(
    ("nodes", "degree", "width", "group", "pays"),
    [
        (20_000, 15, 256, 20_000, True),
        (20_000, 15, 256, 100, False),  # Neighbours have just been read,
        (20_000, 4, 256, 20_000, False),  # each row is read too seldom,
        (5_000, 50, 256, 5_000, False),  # the cache holds whole rows,
        (100_000, 15, 256, 100_000, False),  # it would not hold a strip,
        (100, 50, 10**5, 100, False),  # or the launches would take most of the time.
    ],
)
def test_when_strips_pay(nodes, degree, width, group, pays):
    firsts = np.arange(nodes).repeat(degree) // group * group
    columns = firsts + np.random.default_rng(0).integers(group, size=firsts.size)
    segments = Segments(np.arange(nodes + 1) * degree, columns, nodes)
    x = np.broadcast_to(np.float32(0), (nodes, width))
    assert strips.pays(Aggregation(segments, x, "sum", None)) == pays


@pytest.mark.parametrize(("width", "dtype"), [(23, torch.float32), (27, torch.float16)])
def test_padded_rows(monkeypatch, width, dtype):
    graph = lt.Graph.from_edges(*random_edges(300, 300, 9000, hub=2100), num_nodes=300)
    x, weight = values(300, width, dtype=dtype), values(width, 32, dtype=dtype)
    results = []
    for pads in (False, True):
        monkeypatch.setattr(whole_rows, "padding_pays", lambda *_, pads=pads: pads)
        results.append(lt.sage(graph, x, weight, reduce="gcn", self_weight=weight))
    assert torch.equal(*results)


@pytest.mark.parametrize(
    ("width", "offset", "degree", "pays"),
    [
        (16, 4, 20, True),
        (16, 0, 99, False),
        (47, 0, 99, True),
        (47, 0, 9, False),
        (5, 0, 99, False),
    ],
)
def test_when_padding_pays(width, offset, degree, pays):
    x = arrays.empty((20_000 * width + offset,), arrays.FLOAT32)[offset:].reshape(-1, width)
    assert copies.padding_pays(x, degree * len(x)) == pays
