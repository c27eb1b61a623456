import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.utils import scatter, softmax

import longtail as lt
from graphs import random_edges
from longtail.graph import attend, reference

SIZE = 40, 30


def inputs_for(heads, width, size=SIZE, dtype=np.float32, seed=0):
    rng = np.random.default_rng(seed)
    shapes = (size[0], heads, width), (size[0], heads), (size[1], heads)
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


def expected(src, dst, x, sources, destinations, **options):
    weights = reference.attention_weights(src, dst, sources, destinations, **options)
    return reference.attention(src, dst, len(destinations), x, weights)


def in_pyg(src, dst, x, sources, destinations, slope=0.2, factors=1):
    src, dst, rows = torch.as_tensor(src), torch.as_tensor(dst), len(destinations)
    scores = torch.nn.functional.leaky_relu(sources[src] + destinations[dst], slope)
    weights = softmax(scores, dst, num_nodes=rows) * factors
    return scatter(weights[:, :, None] * x[src], dst, 0, rows)


def with_gradients(function, inputs, dtype=None):
    tensors = [torch.as_tensor(values).to(dtype, copy=True).requires_grad_() for values in inputs]
    out = function(*tensors)
    factors = torch.arange(out.numel()).cos().reshape(out.shape).to(torch.bfloat16).to(out.dtype)
    return out.detach(), *torch.autograd.grad(out, tensors, factors)


def assert_close(found, wanted, tolerance):
    for ours, theirs in zip(found, wanted, strict=True):
        scale = max(float(theirs.abs().max()), 1) if theirs.numel() else 1
        torch.testing.assert_close(ours.double(), theirs, rtol=0, atol=tolerance * scale)


# One head to a panel, several, several panels to a head, and rows that end inside a register.
@pytest.mark.parametrize(("heads", "width"), [(1, 1), (4, 32), (3, 7), (6, 4), (2, 301)])
def test_values_and_gradients_match_pyg_with_hubs_on_both_sides(heads, width):
    src, dst = random_edges(*SIZE, 11_000, hub=4500)
    graph, inputs = lt.Graph.from_edges(src, dst, num_nodes=SIZE), inputs_for(heads, width)
    found = with_gradients(lambda *values: lt.attention(graph, *values), inputs)
    wanted = with_gradients(lambda *values: in_pyg(src, dst, *values), inputs, torch.float64)
    assert_close(found, wanted, 5e-5)
    assert not found[0][-1].any()
    np.testing.assert_array_equal(lt.attention(graph, *inputs), found[0])
    np.testing.assert_allclose(expected(src, dst, *inputs), wanted[0], atol=1e-12)


@given(
    st.tuples(st.integers(1, 9), st.integers(1, 9)), st.integers(0, 40),
    st.sampled_from([0.2, 0.0, -1.5, 3.0]), st.sampled_from([0.0, 0.3, 1.0]), st.booleans(),
    st.integers(0, 2**64 - 1),
)  # fmt: skip
def test_any_small_graph_matches_the_reference(size, edges, slope, dropout, self_loops, seed):
    rng = np.random.default_rng(seed)
    src, dst = rng.integers(0, size[0], edges), rng.integers(0, size[1], edges)
    graph = lt.Graph.from_edges(src, dst, num_nodes=size)
    if self_loops:
        loops, others = np.arange(min(size)), src != dst
        src, dst = np.append(src[others], loops), np.append(dst[others], loops)
    inputs, options = inputs_for(3, 7, size, np.float64), attend.Options(slope, dropout, self_loops)

    def ours(*values):
        return attend.apply(graph, attend.Inputs(*values), options, seed)

    even = [np.zeros_like(scores) for scores in inputs[1:]]
    kept = reference.attention_weights(src, dst, *even, dropout=dropout, seed=seed)
    factors = torch.tensor(kept / reference.attention_weights(src, dst, *even))
    wanted = with_gradients(lambda *values: in_pyg(src, dst, *values, slope, factors), inputs)
    assert_close(with_gradients(ours, inputs), wanted, 1e-13)
    # Under torch.func the operator is restated in torch's operations.
    out, pull = torch.func.vjp(ours, *map(torch.tensor, inputs))
    assert_close([out, *pull(out)], [wanted[0], *with_vjp(ours, inputs, out)], 1e-13)


def with_vjp(function, inputs, gradient):
    tensors = [torch.tensor(values, requires_grad=True) for values in inputs]
    return torch.autograd.grad(function(*tensors), tensors, gradient)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 1e-3), (torch.bfloat16, 8e-3)])
def test_16_bit_features_are_summed_in_float32(dtype, tolerance):
    src, dst = random_edges(*SIZE, 11_000, hub=4500)
    graph = lt.Graph.from_edges(src, dst, num_nodes=SIZE)
    x, *scores = (torch.tensor(values).to(dtype) for values in inputs_for(3, 7))
    wanted = with_gradients(lambda *v: in_pyg(src, dst, *v), [x, *scores], torch.float64)
    for inputs in ([x, *scores], [x, scores[0].float(), scores[1]]):
        found = with_gradients(lambda *values: lt.attention(graph, *values), inputs)
        assert [t.dtype for t in found] == [dtype, *(t.dtype for t in inputs)]
        assert_close(found, wanted, tolerance)


@pytest.mark.parametrize("scale", [30, 1e4, 1e37])
def test_huge_scores_give_finite_right_results(scale):
    src, dst = random_edges(*SIZE, 11_000, hub=4500)
    graph = lt.Graph.from_edges(src, dst, num_nodes=SIZE)
    x, sources, destinations = inputs_for(3, 7)
    inputs = x, sources * np.float32(scale), 0 * destinations
    found = with_gradients(lambda *values: lt.attention(graph, *values), inputs)
    assert_close(
        found, with_gradients(lambda *v: in_pyg(src, dst, *v), inputs, torch.float64), 2e-4
    )


def test_minus_infinity_masks_a_source_and_nan_stays_in_its_rows():
    graph = lt.Graph.from_edges([0, 1, 0, 2, 1], [0, 0, 1, 2, 2])
    x, sources, destinations = inputs_for(3, 7, (3, 3))
    sources[0], sources[2, 1] = -np.inf, np.nan
    out, of_x, of_sources, _ = with_gradients(
        lambda *values: lt.attention(graph, *values), [x, sources, destinations]
    )
    np.testing.assert_array_equal(out[:2], [x[1], 0 * x[1]])
    assert out.isnan().any(2).nonzero().tolist() == [[2, 1]]
    assert not of_x[0].any()
    assert not of_sources[0].any()


def test_a_hub_of_millions_has_weights_that_add_up_to_one():
    size = 3_000_000
    graph = lt.Graph.from_csr([0, size], np.arange(size) % 1000, num_sources=1000)
    _, sources, destinations = inputs_for(1, 1, (1000, 1))
    x = torch.ones(1000, 1, 1, requires_grad=True)
    out = lt.attention(graph, x, sources, destinations)
    out.sum().backward()
    assert out.item() == pytest.approx(1, abs=1e-5)
    assert x.grad.double().sum().item() == pytest.approx(1, abs=1e-4)


def test_dropout_is_keyed_by_seed_edge_and_head():
    size = 20_000  # Each destination has one edge, so its result is that edge's factor.
    graph = lt.Graph.from_edges(np.zeros(size, int), np.arange(size), num_nodes=(1, size))
    inputs = np.ones((1, 4, 1), np.float32), *inputs_for(4, 1, (1, size))[1:]
    first, again, other = (lt.attention(graph, *inputs, dropout=0.6, seed=s) for s in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    np.testing.assert_allclose(np.unique(first), [0, 2.5], rtol=1e-6)
    masks = np.concatenate([first, other], 1)[:, :, 0].T == 0
    np.testing.assert_allclose(masks.mean(1), 0.6, atol=0.015)
    assert np.abs(np.corrcoef(masks) - np.eye(8)).max() < 0.03
    by_tensor = lt.attention(graph, *map(torch.tensor, inputs), dropout=0.6, seed=torch.tensor(1))
    np.testing.assert_array_equal(by_tensor, first)


def test_bits_do_not_depend_on_the_threads(set_threads):
    size = 3000, 3000
    src, dst = random_edges(*size, 60_000, hub=20_000)
    graph, inputs = lt.Graph.from_edges(src, dst, num_nodes=size), inputs_for(4, 32, size)
    results = []
    for threads in (1, 2, 5):
        set_threads(threads)
        results.append(
            with_gradients(lambda *v: lt.attention(graph, *v, dropout=0.5, seed=3), inputs)
        )
    for other in results[1:]:
        assert all(map(torch.equal, results[0], other))
    wanted = expected(src, dst, *inputs, dropout=0.5, seed=3)
    np.testing.assert_allclose(results[0][0], wanted, atol=1e-5)


def test_nothing_of_edges_by_features_is_allocated():
    edges, inputs = 200_000, inputs_for(4, 32)
    graph = lt.Graph.from_edges(*random_edges(*SIZE, edges), num_nodes=SIZE)
    with_gradients(lambda *values: lt.attention(graph, *values), inputs)
    tracemalloc.start()
    lt.attention(graph, *inputs)
    forward = tracemalloc.get_traced_memory()[1]
    with_gradients(lambda *values: lt.attention(graph, *values), inputs)
    backward = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert forward < edges * 4
    assert backward < 4 * edges * 4 * 4  # Two numbers for each edge and head, and alignment.


@pytest.mark.parametrize(
    ("size", "heads", "width"),
    [((0, 0), 3, 7), ((4, 0), 3, 7), ((0, 4), 3, 7), ((4, 4), 0, 7), ((4, 4), 3, 0)],
)
def test_empty_input_gives_zeros(size, heads, width):
    edges = [0, 1] if min(size) else []
    graph, inputs = (
        lt.Graph.from_edges(edges, edges, num_nodes=size),
        inputs_for(heads, width, size),
    )
    out, *gradients = with_gradients(lambda *values: lt.attention(graph, *values), inputs)
    assert out.shape == (size[1], heads, width)
    assert [g.shape for g in gradients] == [values.shape for values in inputs]
    assert not any(values.any() for values in (out, *gradients))


def test_any_layout_gives_the_clean_result():
    graph = lt.Graph.from_edges(*random_edges(*SIZE, 200), num_nodes=SIZE)
    x, sources, destinations = inputs_for(3, 7)
    odd = np.asfortranarray(x), sources.astype(">f4"), destinations.repeat(2, 1)[:, ::2]
    np.testing.assert_array_equal(
        lt.attention(graph, *odd), lt.attention(graph, x, sources, destinations)
    )


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"graph": np.zeros((2, 3), int)}, TypeError, "graph must be a Graph"),
        ({"x": np.ones((40, 7), np.float32)}, ValueError, r"\(40, heads, width\).*x\[:, None\]"),
        ({"x": np.ones((30, 3, 7), np.float32)}, ValueError, "each of the graph's sources"),
        ({"x": np.ones((40, 3, 7), int)}, TypeError, "x must be float32"),
        ({"source_scores": np.ones((40, 2), np.float32)}, ValueError, r"source_scores.*\(40, 3\)"),
        ({"destination_scores": np.ones((40, 3), "f")}, ValueError, r"destination_.*\(30, 3\)"),
        ({"source_scores": np.ones((40, 3))}, TypeError, "float64 but x is float32"),
        ({"x": torch.ones(40, 3, 7), "source_scores": None}, TypeError, "source_scores must"),
        ({"negative_slope": np.nan}, ValueError, "negative_slope must be finite"),
        ({"negative_slope": torch.tensor(0.2)}, TypeError, "negative_slope must be a number"),
        ({"dropout": 1.5, "seed": 0}, ValueError, "dropout must be from 0 to 1"),
        ({"dropout": 0.5}, ValueError, "dropout needs a seed"),
        ({"dropout": 0.5, "seed": 0.5}, TypeError, "seed must be an integer"),
    ],
)
def test_bad_input_is_named(change, error, words):
    graph = lt.Graph.from_edges([0], [0], num_nodes=SIZE)
    arguments = dict(zip(attend.Inputs._fields, inputs_for(3, 7), strict=True), graph=graph)
    with pytest.raises(error, match=words):
        lt.attention(**arguments | change)
