"""Aggregation, the layer and their gradients, on every bucket."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import longtail as lt
from ascendc.inputs import DEGREES, exactly, graph_of, normal
from ascendc.modelled import modelled_npu, new_ascendc
from graphs import REDUCTIONS
from longtail.graph import reference

NODES = len(DEGREES)
# One rounding to the type, or float32's error over a long sum.
TOLERANCES = {torch.float32: 2e-5, torch.float16: 2**-11 + 2e-5, torch.bfloat16: 2**-8 + 2e-5}


def assert_close(found, expected):
    np.testing.assert_allclose(exactly(found), expected, TOLERANCES[found.dtype], atol=2e-4)


def kernels(npu):
    return [launch.kernel.removeprefix("longtail_") for launch in npu.ascendc.hardware.launches()]


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_every_bucket(npu, reduce, dtype):
    (graph, src, dst), x = graph_of(DEGREES), normal(NODES, 19, dtype=dtype)
    for weights in (None, normal(len(src), dtype=dtype)):
        found = lt.aggregate(graph, x, reduce=reduce, edge_weights=weights)
        factors = None if weights is None else exactly(weights)
        assert_close(found, reference.aggregate(src, dst, NODES, exactly(x), reduce, factors))


@pytest.mark.parametrize(
    ("width", "dtype"),
    [
        (1, torch.bfloat16),
        (128, torch.float32),
        (129, torch.float16),
        (1024, torch.float16),
        (1025, torch.float32),
    ],
)
def test_widths_that_fill_and_overflow_a_panel(npu, width, dtype):
    degrees = [7, 31, 127, 130, 0]
    (graph, src, dst), x = graph_of(degrees), normal(5, width, dtype=dtype)
    expected = reference.aggregate(src, dst, 5, exactly(x), "gcn")
    assert_close(lt.aggregate(graph, x, reduce="gcn"), expected)


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize(
    ("degrees", "inputs", "roots", "outputs", "reduce", "dtype"),
    [
        (DEGREES, 20, 9, 33, "mean", torch.float32),
        (DEGREES[:-2], 65, None, 64, "gcn", torch.float16),
        ([3], 1, 1100, 1, "max", torch.float32),
        ([1, 0, 2] * 300, 8, 8, 272, "sum", torch.float32),
        ([1, 0, 2] * 90, 100, 100, 128, "min", torch.float16),
    ],
)
def test_the_layer(npu, mixed, degrees, inputs, roots, outputs, reduce, dtype):
    graph, src, dst = graph_of(degrees, sources=23)
    x, own = normal(23, inputs, dtype=dtype), normal(len(degrees), roots or inputs, dtype=dtype)
    weight, bias = normal(inputs, outputs, dtype=dtype) / 4, normal(outputs, dtype=dtype)
    self_weight = normal(roots, outputs, dtype=dtype, seed=1) / 4 if roots else None
    with lt.use_backend("ascendc", mixed=mixed):
        found = lt.sage(
            graph, (x, own), weight, self_weight=self_weight, bias=bias, reduce=reduce,
            activation="relu",
        )  # fmt: skip
    rows = reference.aggregate(src, dst, len(degrees), exactly(x), reduce, roots=exactly(own))
    parameters = [None if p is None else exactly(p) for p in (weight, self_weight, bias)]
    assert_close(found, reference.sage(rows, exactly(own), *parameters, activation="relu"))
    of_hubs = ["aggregate"] * (max(degrees) >= 128)
    assert kernels(npu) == [*of_hubs, *(["sage"] if mixed else ["aggregate", "linear"])]


def test_a_row_too_wide_for_one_copy_into_the_cube(npu):
    (graph, src, dst), x, weight = graph_of([2, 1]), normal(2, 65_540), normal(65_540, 2) / 256
    expected = reference.aggregate(src, dst, 2, exactly(x), "max") @ exactly(weight)
    assert_close(lt.sage(graph, x, weight, reduce="max"), expected)


def test_a_layer_that_narrows_multiplies_first(npu):
    (graph, src, dst), x, weight = graph_of([9, 3, 0]), normal(3, 40), normal(40, 20)
    expected = reference.aggregate(src, dst, 3, exactly(x)) @ exactly(weight)
    assert_close(lt.sage(graph, x, weight), expected)
    assert [launch.bytes_out for launch in npu.ascendc.hardware.launches()] == [3 * 20 * 4]


def test_bits_depend_neither_on_the_cores_nor_on_the_form():
    x, weight, results = normal(NODES, 20), normal(20, 16), []
    for cores, mixed in [(2, False), (6, False), (6, True)]:
        with (
            modelled_npu("910B", ascendc=new_ascendc("910B", cores)),
            lt.use_backend("ascendc", mixed=mixed),
        ):
            results.append(lt.sage(graph_of(DEGREES)[0], x, weight))
    assert all(torch.equal(results[0], other) for other in results[1:])


@pytest.mark.parametrize("reduce", ["max", "min"])
@pytest.mark.parametrize(
    ("width", "dtype"), [(5, torch.float32), (70, torch.float16), (1024, torch.float32)]
)
def test_winners_are_the_cpus_among_ties_zeros_and_nans(npu, reduce, width, dtype):
    graph, src, _ = graph_of([0, 5, 20, 40, 140], sources=60)
    x = normal(60, width).round().to(dtype)  # It holds 0 and -0.
    x[7, 0], x[9, 0], x[11, 1], x[12, 2] = np.nan, -np.nan, np.inf, -np.inf
    weights, upstream = normal(len(src)).sign().to(dtype), (normal(5, width) * 4).round().to(dtype)

    def gradient(graph):
        leaf = x.clone().requires_grad_()
        lt.aggregate(graph, leaf, reduce=reduce, edge_weights=weights).backward(upstream)
        return leaf.grad

    found = gradient(graph)
    assert {"find_winners", "scatter_winners"} <= set(kernels(npu))
    on_host = graph.to("cpu")
    with npu.uninstalled():
        assert torch.equal(found, gradient(on_host))


def test_a_gradient_goes_back_to_a_hub_of_sources(npu):
    graph = graph_of([2] * 200, sources=2)[0]
    x = torch.tensor([[1.0, 4], [2, 3]], requires_grad=True)
    out = lt.aggregate(graph, x, reduce="max")
    out.sum().backward()
    assert x.grad.tolist() == (out == x[:, None]).sum(1).tolist()


@pytest.mark.parametrize("aggr", ["mean", "max"])
def test_a_model_trains_as_on_the_cpu_without_triton(npu, aggr):
    _, src, dst = graph_of([0, 3, 9, 40, 130, 2])
    edge_index, x, labels = (
        torch.from_numpy(np.stack([src, dst])),
        normal(6, 5),
        torch.arange(6) % 3,
    )

    def losses():
        torch.manual_seed(0)
        model = lt.nn.GraphSAGE(5, 8, 2, 3, aggr=aggr)
        optimizer, found = torch.optim.SGD(model.parameters(), 0.3), []
        for _ in range(3):
            optimizer.zero_grad()
            (loss := functional.cross_entropy(model(x, edge_index.clone()), labels)).backward()
            optimizer.step()
            found.append(loss.item())
        return found

    found = losses()
    assert "linear" in kernels(npu)
    with npu.uninstalled():
        assert found == pytest.approx(losses(), rel=1e-4)
    assert found[-1] < found[0]
