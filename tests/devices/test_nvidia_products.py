"""The layer on tensor cores, and the table that chooses between our product and cuBLAS's."""

import json
from unittest import mock

import numpy as np
import pytest
import torch

import longtail as lt
from graphs import random_edges
from longtail.backends.triton import shapes
from longtail.graph import reference

NODES, FUSED = 40, shapes.Launch(32, 8, 2, 64)
SRC, DST = random_edges(NODES, NODES, 90, hub=10)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


@pytest.fixture
def graph(device):
    return lt.Graph.from_edges(SRC, DST, num_nodes=NODES).to(device.name)


@pytest.fixture
def tf32():
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision("highest")


def every_layer(device, shape):
    return mock.patch.dict(device.on.shapes, {n: shape for n in shapes.PREDICTED if "layer" in n})


@pytest.mark.parametrize("shape", [FUSED, None], ids=["fused", "apart"])
@pytest.mark.parametrize(("inputs", "outputs"), [(100, 72), (19, 5)])
def test_tf32_stays_within_its_bound(device, graph, tf32, shape, inputs, outputs):
    values = normal(NODES, inputs), *normal(2, inputs, outputs), normal(outputs)
    (x, weight, own, bias), upstream = values, normal(NODES, outputs)
    ours = [device.put(value, grad=True) for value in values]
    with every_layer(device, shape):
        found = lt.sage(graph, ours[0], ours[1], self_weight=ours[2], bias=ours[3])
    found.backward(device.put(upstream))
    mean = reference.aggregate(SRC, DST, NODES, x.astype(np.float64), "mean")

    def share_of_bound(found, *products):
        """Each factor may lose all but 11 of its bits."""
        bound = 2**-9 * sum(abs(left) @ abs(right) for left, right in products) + 1e-5
        return (abs(found - sum(left @ right for left, right in products)) / bound).max()

    error = share_of_bound(device.get(found) - bias, (mean, weight), (x, own))
    assert error < 1
    assert error > 0.01 or shape is None, "the kernel has not used TF32"
    assert share_of_bound(device.get(ours[1].grad), (mean.T, upstream)) < 1


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_tensor_cores_keep_a_16_bit_layers_sums(device, dtype):
    """The sums 1 + 2^-14 and 1 differ only beyond TF32."""
    graph = lt.Graph.from_edges([0, 1, 2], [0, 0, 1]).to(device.name)
    x = device.put([[1, 1], [2**-14, 0], [np.inf, 1]], dtype)
    with every_layer(device, FUSED):
        found = lt.sage(graph, x, device.put([[1, np.inf], [-1, 0]], dtype), reduce="sum")
    assert device.get(found)[:2].tolist() == [[2**-14, np.inf], [np.inf, np.inf]]


@pytest.mark.parametrize("shape", [FUSED, shapes.Launch(16, 4, 4, 32), None])
def test_the_table_chooses_the_way_and_each_gives_the_layer(device, graph, shape):
    x, weight, bias = normal(NODES, 68), normal(68, 72), normal(72)
    with (
        mock.patch.dict(device.on.shapes, {"wide float32 layer": shape}),
        mock.patch.object(torch, "addmm", wraps=torch.addmm) as by_cublas,
    ):
        runs = [
            lt.sage(graph, device.put(x), device.put(weight), bias=device.put(bias), reduce="gcn")
            for _ in range(2)
        ]
    assert by_cublas.called == (shape is None)
    assert torch.equal(*runs)
    expected = reference.aggregate(SRC, DST, NODES, x, "gcn") @ weight + bias
    np.testing.assert_allclose(device.get(runs[0]), expected, atol=1e-4)


def test_a_record_holds_for_its_own_kind_of_gpu(tmp_path, monkeypatch):
    recorded = {"wide TF32 layer": None, "hash": [2048, 8, 1, 0]}
    monkeypatch.setattr(shapes, "RECORDED", tmp_path / "shapes.json")
    shapes.RECORDED.write_text(json.dumps({"sm_90": {"shapes": recorded}}))
    assert shapes.shapes_for(80) == shapes.PREDICTED
    assert shapes.shapes_for(90) == shapes.PREDICTED | recorded | {"hash": shapes.Launch(2048, 8)}
