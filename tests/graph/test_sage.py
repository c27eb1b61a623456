import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.nn import SAGEConv

import longtail as lt
from graphs import random_edges
from longtail.backends.cpu import layer as forward
from longtail.backends.cpu.shape import fills_lines
from longtail.graph import reference
from longtail.runtime import arrays, buffer_pool, host


def values(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def check(nodes, edges, inputs, outputs, reduce="mean", has_self=True, hub=0, **finish):
    src, dst = random_edges(nodes, nodes, edges, hub=hub)
    x, weight, bias = values(nodes, inputs), values(inputs, outputs), values(outputs)
    self_weight = weight[::-1] if has_self else None
    out = arrays.empty((nodes, outputs), x.dtype)
    out.fill(np.nan)
    graph = lt.Graph.from_edges(src, dst, num_nodes=nodes)
    lt.sage(graph, x, weight, reduce=reduce, self_weight=self_weight, bias=bias, out=out, **finish)
    aggregated = reference.aggregate(src, dst, nodes, x, reduce)
    expected = reference.sage(aggregated, x, weight, self_weight, bias, **finish)
    np.testing.assert_allclose(out, expected, rtol=0, atol=1e-5 * np.abs(expected).max(initial=1))
    return out


@given(
    nodes=st.integers(1, 120),
    edges=st.integers(0, 2000),
    inputs=st.integers(17, 32),
    outputs=st.integers(17, 32),
    reduce=st.sampled_from(["sum", "mean", "gcn", "max"]),
    has_self=st.booleans(),
    normalize=st.booleans(),
    activation=st.sampled_from([None, "relu"]),
)
def test_equals_the_reference(
    nodes, edges, inputs, outputs, reduce, has_self, normalize, activation
):
    check(
        nodes, edges, inputs, outputs, reduce, has_self, normalize=normalize, activation=activation
    )


@pytest.mark.parametrize(
    ("inputs", "outputs"), [(1, 1), (100, 256), (602, 7), (20, 130), (0, 20), (20, 0)]
)
def test_any_widths(inputs, outputs):
    check(101, 5000, inputs, outputs, "gcn", hub=2100)


@pytest.mark.parametrize("reduce", ["sum", "mean", "gcn"])
@pytest.mark.parametrize("first", [False, True])
def test_both_orders_of_a_weighted_bipartite_layer(monkeypatch, reduce, first):
    monkeypatch.setattr(forward, "multiplies_first", lambda *_: first)
    src, dst = random_edges(70, 31, 500)
    x, own, weight = values(70, 20), values(31, 20 if reduce == "gcn" else 5), values(20, 24)
    self_weight, weights = values(own.shape[1], 24), values(500)
    graph = lt.Graph.from_edges(src, dst, num_nodes=(70, 31))
    out = lt.sage(
        graph, (x, own), weight, reduce=reduce, self_weight=self_weight, edge_weights=weights
    )
    aggregated = reference.aggregate(src, dst, 31, x, reduce, weights, own)
    np.testing.assert_allclose(out, reference.sage(aggregated, own, weight, self_weight), atol=2e-4)


def test_threads_lookahead_and_streaming_change_no_bit(monkeypatch, set_threads):
    set_threads(1)
    plain = check(3001, 40_000, 100, 256, hub=5000, activation="relu")
    set_threads(3)
    monkeypatch.setattr(host, "L3_BYTES", 0)
    monkeypatch.setattr(host, "PREFETCHES_DEEPLY", True)
    monkeypatch.setattr(forward, "_is_streamed", fills_lines)
    assert check(3001, 40_000, 100, 256, hub=5000, activation="relu").tobytes() == plain.tobytes()


@pytest.mark.parametrize("normalize", [False, True])
def test_equals_pyg(normalize):
    edges, x = torch.tensor(np.stack(random_edges(80, 80, 700))), torch.tensor(values(80, 20))
    x[7, 0] = torch.nan
    conv = SAGEConv(20, 24, normalize=normalize).requires_grad_(False)
    out = lt.sage(
        lt.Graph.from_edges(*edges, num_nodes=80), x, conv.lin_l.weight.T,
        self_weight=conv.lin_r.weight.T, bias=conv.lin_l.bias,
        normalize=normalize, activation="relu",
    )  # fmt: skip
    torch.testing.assert_close(out, conv(x, edges).relu(), equal_nan=True)


def test_a_zero_row_stays_zero_when_normalized():
    out = lt.sage(lt.Graph.from_edges([0], [1]), values(2, 20), values(20, 24), normalize=True)
    np.testing.assert_allclose(np.linalg.norm(out, axis=1), [0, 1], rtol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("first", [False, True])
def test_other_types_round_once(monkeypatch, dtype, first):
    monkeypatch.setattr(forward, "multiplies_first", lambda *_: first)
    src, dst = random_edges(20, 20, 900)
    rng = np.random.default_rng(0)
    x, weight = (
        rng.integers(0, 9, (20, 20)).astype(float),
        rng.integers(-3, 5, (20, 24)).astype(float),
    )
    given_x, given_weight = torch.tensor(x, dtype=dtype), torch.tensor(weight, dtype=dtype)
    graph = lt.Graph.from_edges(src, dst, num_nodes=20)
    out = lt.sage(graph, given_x, given_weight, self_weight=given_weight, reduce="sum")
    expected = reference.sage(reference.aggregate(src, dst, 20, x, "sum"), x, weight, weight)
    torch.testing.assert_close(out, torch.tensor(expected).to(dtype), rtol=0, atol=0)


def test_allocates_little_beyond_its_output(monkeypatch):
    graph = lt.Graph.from_edges(*random_edges(20_000, 20_000, 400_000, hub=5000), num_nodes=20_000)
    x, weight = values(20_000, 100), values(100, 256)
    out = lt.sage(graph, x, weight)
    monkeypatch.setattr(buffer_pool, "_blocks", [])
    tracemalloc.start()
    lt.sage(graph, x, weight, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.2 * x.nbytes


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"weight": values(24, 20)}, ValueError, r"\(20, out\), not \(24, 20\).*transpose"),
        ({"weight": np.ones((20, 24))}, TypeError, "weight is float64 but x is float32"),
        ({"self_weight": values(20, 5)}, ValueError, r"self_weight must have the shape \(20, 24\)"),
        ({"bias": values(1, 24)}, ValueError, r"bias must have the shape \(24,\)"),
        ({"activation": "gelu"}, ValueError, "None or 'relu', not 'gelu'"),
    ],
)
def test_bad_input_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        lt.sage(
            lt.Graph.from_edges([0], [2]), values(3, 20), **{"weight": values(20, 24), **arguments}
        )
