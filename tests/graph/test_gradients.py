import gc

import numpy as np
import pytest
import torch
from torch.nn import functional

import longtail as lt
from graphs import REDUCTIONS, random_edges, with_own_rows
from longtail.frontends.torch import graph_operators  # noqa: F401  It registers them.


def torch_sage(src, dst, rows, x, own, weight, self_weight, bias, edge_weights, reduce, **finish):
    """The layer from torch's own operators, whose autograd is the oracle."""
    src, dst = torch.as_tensor(src), torch.as_tensor(dst)
    messages = x[src] if edge_weights is None else x[src] * edge_weights[:, None]
    how = {"max": "amax", "min": "amin", "gcn": "sum"}.get(reduce, reduce)
    index = dst[:, None].expand_as(messages)
    out = x.new_zeros(rows, x.shape[1]).scatter_reduce(0, index, messages, how, include_self=False)
    if reduce == "gcn":
        out = (out + own) / (torch.bincount(dst, minlength=rows)[:, None] + 1)
    out = out @ weight + own @ self_weight + bias
    out = functional.normalize(out) if finish.get("normalize") else out
    return out.relu() if finish.get("activation") else out


def leaves(*shapes, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return [
        torch.randn(shape, generator=generator, dtype=dtype).requires_grad_() for shape in shapes
    ]


def assert_same_gradients(ours, theirs, inputs, **tolerance):
    (upstream,) = leaves(ours.shape, dtype=ours.dtype)
    torch.testing.assert_close(ours, theirs, **tolerance)
    torch.testing.assert_close(
        torch.autograd.grad(ours, inputs, upstream),
        torch.autograd.grad(theirs, inputs, upstream),
        **tolerance,
    )


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_gradcheck(reduce):
    src, dst = random_edges(7, 7, 16)
    graph = lt.Graph.from_edges(src, dst, num_nodes=7, undirected=True, coalesce=True)

    def layer(x, weight, self_weight, bias, edge_weights):
        options = {"reduce": reduce, "edge_weights": edge_weights}
        out = lt.sage(graph, x, weight, self_weight=self_weight, bias=bias, **options)
        return out + lt.aggregate(graph, x, **options)

    assert torch.autograd.gradcheck(layer, leaves((7, 3), (3, 3), (3, 3), (3,), (16,)))


@pytest.mark.parametrize(
    ("reduce", "form", "inputs", "outputs", "finish"),
    [
        ("mean", "square", 41, 3, {"activation": "relu"}),
        ("gcn", "square", 41, 3, {}),
        ("sum", "square", 3, 41, {"normalize": True, "activation": "relu"}),
        ("max", "pair", 3, 41, {"normalize": True}),
        ("gcn", "pair", 41, 3, {}),
        ("mean", "pair", 41, 3, {}),
        ("gcn", "own rows", 41, 3, {}),
        ("mean", "own rows", 3, 41, {}),
    ],
)
def test_sage_gradients_equal_torchs(reduce, form, inputs, outputs, finish):
    sources, rows = 1500, 1500 if form == "square" else 1100
    src, dst = random_edges(sources, rows, 9000, hub=2500)
    graph = lt.Graph.from_edges(src, dst, num_nodes=(sources, rows))
    shapes = (sources, inputs), (rows, inputs), (inputs, outputs), (inputs, outputs), (outputs,)
    x, own, *parameters = leaves(*shapes)
    given, wanted = (x, own), [x, own, *parameters]
    if form != "pair":
        chosen = np.arange(rows) if form == "square" else np.arange(rows)[::-1] + 9
        graph = graph if form == "square" else with_own_rows(graph, chosen)
        given, own, wanted = x, x[chosen], [x, *parameters]
    weight, self_weight, bias = parameters
    ours = lt.sage(
        graph, given, weight, self_weight=self_weight, bias=bias, reduce=reduce, **finish
    )
    theirs = torch_sage(src, dst, rows, x, own, *parameters, None, reduce, **finish)
    assert_same_gradients(ours, theirs, wanted)


@pytest.mark.parametrize("wanted", range(6))
def test_each_gradient_alone(wanted):
    src, dst = random_edges(30, 20, 200)
    graph = lt.Graph.from_edges(src, dst, num_nodes=(30, 20))
    tensors = leaves((30, 3), (20, 3), (3, 3), (3, 3), (3,), (200,))
    tensors = [t if i == wanted else t.detach() for i, t in enumerate(tensors)]
    x, own, weight, self_weight, bias, edge_weights = tensors
    ours = lt.sage(
        graph, (x, own), weight, self_weight=self_weight, bias=bias, edge_weights=edge_weights,
        reduce="gcn",
    )  # fmt: skip
    assert_same_gradients(ours, torch_sage(src, dst, 20, *tensors, "gcn"), [tensors[wanted]])


@pytest.mark.parametrize("reduce", ["max", "min"])
def test_a_ties_gradient_goes_to_the_first_winner(reduce):
    graph = lt.Graph.from_edges([2, 0, 1], [3, 3, 3])
    x = torch.tensor([[0, torch.nan], [0, torch.nan], [0, 1], [5, 5]], dtype=torch.float64)
    lt.aggregate(graph, x.requires_grad_(), reduce=reduce).sum().backward()
    assert x.grad.tolist() == [[0, 1], [0, 0], [1, 0], [0, 0]]


def training_step(graph, x, weight, bias):
    out = lt.sage(graph, x, weight, self_weight=weight, bias=bias, activation="relu")
    return lt.aggregate(graph, out).square().mean()


def step_inputs(nodes=300):
    graph = lt.Graph.from_edges(*random_edges(nodes, nodes, 12 * nodes), num_nodes=nodes)
    return graph, leaves((nodes, 32), (32, 32), (32,), dtype=torch.float32)


def test_gradient_bits_do_not_depend_on_threads(set_threads):
    graph, inputs = step_inputs(20_000)
    runs = []
    for threads in (1, 2, 5):
        set_threads(threads)
        runs.append(torch.autograd.grad(training_step(graph, *inputs), inputs))
    torch.testing.assert_close(runs[1:], runs[:1] * 2, rtol=0, atol=0)


def test_compiles_as_one_graph_that_outlives_the_graph_object():
    compiled = torch.compile(training_step, fullgraph=True, backend="aot_eager")
    for nodes in (300, 200):
        graph, inputs = step_inputs(nodes)
        losses = compiled(graph, *inputs), training_step(graph, *inputs)
        del graph
        gc.collect()
        assert_same_gradients(*losses, inputs)


def test_autocast_runs_in_bfloat16_and_gives_float32_gradients():
    graph, inputs = step_inputs()
    with torch.autocast("cpu"):
        loss = training_step(graph, *inputs)
    assert loss.dtype == torch.bfloat16
    exact = torch.autograd.grad(training_step(graph, *inputs), inputs)
    for ours, theirs in zip(torch.autograd.grad(loss, inputs), exact, strict=True):
        assert ours.dtype == torch.float32
        assert (ours - theirs).norm() < 0.02 * theirs.norm()


def test_opcheck():
    graph = lt.Graph.from_edges(*random_edges(7, 7, 16), num_nodes=7)
    x, weight, self_weight, bias, edge_weights = leaves((7, 3), (3, 3), (3, 3), (3,), (16,))
    inputs = *graph._arrays, *graph._sizes, x, None, edge_weights
    torch.library.opcheck(torch.ops.longtail.aggregate, (*inputs, "max"))
    rest = weight, self_weight, bias, "mean", False, True, True
    torch.library.opcheck(torch.ops.longtail.sage, (*inputs, *rest))


def test_a_registered_operator_needs_only_the_graphs_arrays():
    indptr, columns, x = torch.tensor([0, 2, 2]), torch.tensor([1, 2]), torch.arange(3.0)[:, None]

    def call(graph, sizes):
        return torch.ops.longtail.aggregate(*graph, *sizes, x, None, None, "sum").flatten().tolist()

    assert call([indptr, columns, *[None] * 4], [3, 2, 2]) == [3, 0]
    torch.library.opcheck(torch.ops.longtail.sort_edges, (torch.tensor([[1, 2], [0, 0]]), 3, 2))
    with pytest.raises(ValueError, match=r"indices\[1\] is 3, but there are only 3"):
        call([indptr, columns + 1, *[None] * 4], [3, 2, 2])
    with pytest.raises(ValueError, match=r"rows is 5"):
        call([indptr, columns, *[None] * 4], [3, 5, 2])
    checked = lt.Graph.from_csr(indptr, columns, num_sources=3)._arrays
    with pytest.raises(ValueError, match=r"indices\[1\] is 3"):
        call([checked[0], columns + 1, *checked[2:]], [3, 2, 2])


@pytest.mark.parametrize(
    ("nodes", "inputs", "outputs"), [(0, 3, 3), (4, 3, 3), (4, 0, 3), (4, 3, 0)]
)
def test_gradients_without_edges_nodes_or_columns(nodes, inputs, outputs):
    none = np.empty(0, np.int64)
    graph = lt.Graph.from_edges(none, none, num_nodes=nodes)
    tensors = leaves((nodes, inputs), (inputs, outputs), (inputs, outputs), (outputs,))
    x, weight, self_weight, bias = tensors
    ours = lt.sage(graph, x, weight, self_weight=self_weight, bias=bias)
    assert_same_gradients(ours, (0 * x) @ weight + x @ self_weight + bias, tensors)


def test_out_is_refused_where_a_gradient_is_needed():
    graph, (x, _, _) = step_inputs()
    with pytest.raises(ValueError, match="out cannot carry a gradient"):
        lt.aggregate(graph, x, out=torch.empty_like(x))


@pytest.mark.parametrize(("outputs", "dtype"), [(41, torch.float32), (200, torch.bfloat16)])
def test_a_first_layer_passes_its_gradient_through_relu(outputs, dtype):
    graph = lt.Graph.from_edges(*torch.randint(700, (2, 3000)), num_nodes=700)
    x, gradient = torch.randn(700, 3, dtype=dtype), torch.randn(700, outputs, dtype=dtype)
    shapes = {"weight": (3, outputs), "self_weight": (3, outputs), "bias": (outputs,)}
    given = {
        name: torch.randn(shape, dtype=dtype).requires_grad_() for name, shape in shapes.items()
    }
    fused, apart = lt.sage(graph, x, **given, activation="relu"), lt.sage(graph, x, **given).relu()
    found, wanted = (torch.autograd.grad(z, [*given.values()], gradient) for z in (fused, apart))
    assert all(map(torch.equal, found, wanted))
