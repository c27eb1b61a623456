"""Attention against torch's float64 operators on the host, under the reference's dropout."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import longtail as lt
from graphs import random_edges
from longtail.backends.triton import schedule
from longtail.graph import attend, reference

SIZE = 6, 5
pytestmark = pytest.mark.usefixtures("small_hubs")


def inputs_for(heads, width, size=SIZE):
    rng, shapes = np.random.default_rng(0), [(size[0], heads, width), *((n, heads) for n in size)]
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def in_every_bucket(device):
    """A hub of three pieces, a medium, a short and an empty row; a hub among the sources too."""
    dst = np.random.default_rng(0).permutation(np.repeat([1, 0, 2, 3], [16, 5, 2, 1]))
    src = np.resize([1, 0, 1, 2, 3, 1, 4, 2], len(dst))
    graph = lt.Graph.from_edges(src, dst, num_nodes=SIZE).to(device.name)
    assert all(len(runs.rows) for runs in schedule.schedule_of(device.on, graph._adjacency[1]))
    return src, dst, graph


def with_gradients(function, leaves):
    out = function(*leaves)
    factors = torch.arange(out.numel()).cos().reshape(out.shape).bfloat16().to(out)
    return out, *torch.autograd.grad(out, leaves, factors)


def found_on(device, graph, inputs, dtype=None, **options):
    leaves = [device.put(values, dtype, grad=True) for values in inputs]
    found = with_gradients(lambda *values: lt.attention(graph, *values, **options), leaves)
    assert {values.dtype for values in found} == {leaves[0].dtype}
    return [device.get(values) for values in found]


def expected(src, dst, inputs, negative_slope=0.2, **dropout):
    even = src, dst, *(np.zeros(scores.shape) for scores in inputs[1:])
    factors = reference.attention_weights(*even, **dropout) / reference.attention_weights(*even)

    def dense(x, sources, destinations):
        scores = functional.leaky_relu(sources[src] + destinations[dst], negative_slope)
        owns = torch.tensor(dst == np.arange(len(destinations))[:, None])[:, :, None]
        weights = torch.where(owns, scores, -1e300).softmax(1) * owns * torch.tensor(factors)
        return torch.einsum("veh,ehw->vhw", weights, x[src])

    leaves = [torch.tensor(values).double().requires_grad_() for values in inputs]
    return [values.detach().numpy() for values in with_gradients(dense, leaves)]


def assert_close(found, wanted, tolerance):
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * max(abs(theirs).max(), 1))


@pytest.mark.parametrize(
    ("dtype", "heads", "width", "tolerance", "options"),
    [
        (torch.float32, 3, 7, 1e-5, {"dropout": 0.4, "seed": 2**64 - 3}),
        (torch.float64, 2, 3, 1e-13, {"dropout": 0.3, "seed": 1, "negative_slope": -1.1}),
        (torch.float16, 2, 4, 1e-3, {"negative_slope": 0}),
        (torch.bfloat16, 1, 1, 8e-3, {}),
    ],
)
def test_values_and_gradients(device, dtype, heads, width, tolerance, options):
    if device.on.is_ascend and dtype == torch.float64:
        pytest.skip("Ascend has no float64")
    src, dst, graph = in_every_bucket(device)
    inputs = [device.get(device.put(values, dtype)) for values in inputs_for(heads, width)]
    found = found_on(device, graph, inputs, dtype, **options)
    assert_close(found, expected(src, dst, inputs, **options), tolerance)
    assert not found[0][-1].any()


@pytest.mark.parametrize(("heads", "width"), [(2, 1100), (260, 1)])
def test_more_than_a_panel_of_values_or_heads(device, heads, width):
    if device.on.is_ascend and not device.is_real and heads > width:
        pytest.skip("the interpreter would take each head in turn")
    src, dst, inputs = np.array([0, 1]), np.array([0, 0]), inputs_for(heads, width, (2, 1))
    graph = lt.Graph.from_edges(src, dst, num_nodes=(2, 1)).to(device.name)
    options = {"dropout": 0.2, "seed": 0}
    found = found_on(device, graph, inputs, **options)
    assert_close(found, expected(src, dst, inputs, **options), 1e-5)


def test_huge_scores_that_tie_across_a_hubs_pieces(device):
    src, dst, graph = in_every_bucket(device)
    x, sources, destinations = inputs_for(3, 2)
    sources[0] = sources[1] = 3, 3, -9  # The highest, the highest of negatives, and the lowest.
    sources[:, 1] -= 9
    inputs = x, sources * np.float32([1e37, 1e30, 1e4]), 0 * destinations
    assert_close(found_on(device, graph, inputs), expected(src, dst, inputs), 1e-5)


def test_minus_infinity_masks_a_source_and_nan_stays_in_its_rows(device):
    # Two hubs, of which one has a whole piece that is masked, and the other nothing else.
    src, dst = np.repeat([[0, 1, 0, 2, 1], [0, 0, 1, 2, 2]], [7, 1, 8, 1, 1], axis=1)
    graph = lt.Graph.from_edges(src, dst).to(device.name)
    x, sources, destinations = inputs_for(2, 3, (3, 3))
    sources[0], sources[2, 1] = -np.inf, np.nan
    out, of_x, of_sources, _ = found_on(device, graph, [x, sources, destinations])
    np.testing.assert_allclose(out[:2], [x[1], 0 * x[1]], rtol=1e-6)
    assert np.argwhere(np.isnan(out).any(2)).tolist() == [[2, 1]]
    assert not of_x[0].any()
    assert not of_sources[0].any()


@pytest.mark.parametrize("dropout", [0.5, 1])
def test_dropout_has_the_references_mask(device, dropout):
    size = 100_000 if device.is_real else 12  # A destination's one edge gives it that factor.
    src, dst = np.zeros(size, int), np.arange(size)
    graph = lt.Graph.from_edges(src, dst, num_nodes=(1, size)).to(device.name)
    inputs = np.ones((1, 3, 1), np.float32), *inputs_for(3, 1, (1, size))[1:]
    out = lt.attention(graph, *map(device.put, inputs), dropout=dropout, seed=7)
    factors = reference.attention_weights(src, dst, *inputs[1:], dropout=dropout, seed=7)
    np.testing.assert_allclose(device.get(out)[:, :, 0], factors, rtol=1e-6)


def test_hubs_of_the_real_size_repeat(device, monkeypatch):
    if not device.is_real:
        pytest.skip("only warps can race")
    monkeypatch.undo()
    size, options = (300, 200), {"dropout": 0.5, "seed": 3}
    src, dst = random_edges(*size, 11_000, hub=4500)
    graph = lt.Graph.from_edges(src, dst, num_nodes=size).to(device.name)
    inputs = inputs_for(4, 32, size)
    first, *others = (found_on(device, graph, inputs, **options) for _ in range(4))
    assert_close(first, expected(src, dst, inputs, **options), 5e-5)
    np.testing.assert_equal(others, [first] * 3)


@pytest.mark.parametrize(
    ("size", "heads", "width"),
    [((0, 0), 2, 3), ((2, 0), 2, 3), ((0, 2), 2, 3), ((2, 2), 0, 3), ((2, 2), 2, 0)],
)
def test_empty_input_gives_zeros(device, size, heads, width):
    edges, inputs = [0, 1] if min(size) else [], inputs_for(heads, width, size)
    graph = lt.Graph.from_edges(edges, edges, num_nodes=size).to(device.name)
    zeros = [np.zeros((size[1], heads, width)), *map(np.zeros_like, inputs)]
    np.testing.assert_equal(found_on(device, graph, inputs), zeros)


def test_self_loops_on_a_bipartite_graph(device):
    src, dst, inputs = np.array([0, 1, 1, 5, 2]), np.array([0, 1, 1, 1, 4]), inputs_for(2, 3)
    graph = lt.Graph.from_edges(src, dst, num_nodes=SIZE).to(device.name)
    options = attend.Options(0.2, self_loops=True)
    out = attend.apply(graph, attend.Inputs(*map(device.put, inputs)), options)
    looped = np.array([5, 2, *range(5)]), np.array([1, 4, *range(5)])
    assert_close([device.get(out)], expected(*looped, inputs)[:1], 1e-5)


def test_compiled_code_and_torch_func_reach_the_device(device):
    src, dst, inputs = np.array([0, 1, 5]), np.array([1, 1, 4]), inputs_for(2, 3)
    graph = lt.Graph.from_edges(src, dst, num_nodes=SIZE).to(device.name)
    wanted = expected(src, dst, inputs, dropout=0.3, seed=2)

    def call(*values):
        return lt.attention(graph, *values, dropout=0.3, seed=2)

    compiled = torch.compile(call, backend="aot_eager", fullgraph=True)
    for function in (compiled, lambda *values: torch.func.vjp(call, *values)[0]):
        found = with_gradients(function, [device.put(values, grad=True) for values in inputs])
        assert_close(map(device.get, found), wanted, 1e-5)


def test_refusals(device):
    host, (x, scores, _) = lt.Graph.from_edges([0], [0]), map(device.put, inputs_for(1, 1, (1, 1)))
    with pytest.raises(ValueError, match=r"graph is on the CPU.*graph\.to"):
        lt.attention(host, x, scores, scores)
    with pytest.raises(ValueError, match="source_scores is on meta, but the graph"):
        lt.attention(host.to(device.name), x, scores.to("meta"), scores)
