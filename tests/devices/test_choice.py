import numpy as np
import pytest
import torch

import longtail as lt
from graphs import random_edges
from longtail.runtime import dispatch


@pytest.mark.parametrize(
    ("name", "error", "words"),
    [
        ("gpu", ValueError, "must be cpu, cuda, npu"),
        ("cuda:x", ValueError, "must be cpu, cuda, npu"),
        (torch.device("meta"), ValueError, "not 'meta'"),
        ("npu:99", ValueError, "there is no device npu:99"),
        (0, TypeError, "a name or a torch.device"),
    ],
)
def test_bad_names(name, error, words):
    with pytest.raises(error, match=words):
        lt.Graph.from_edges([0], [1]).to(name)


def test_the_cpu_is_no_accelerator():
    assert dispatch.backend_named(torch.device("cpu")) is dispatch.host()
    assert (
        dispatch.backend_of(dict(enumerate([None, [1], np.ones(1), torch.ones(1)])))
        is dispatch.host()
    )


@pytest.mark.parametrize(
    "call", [lt.unique, lt.as_ids, lt.inspect_ids, lambda ids: lt.SlotTable(4).lookup(ids)]
)
def test_operators_of_the_cpu_say_so(call):
    with pytest.raises(ValueError, match="runs on the CPU only"):
        call(torch.ones(2, dtype=torch.int64, device="meta"))


def test_the_tests_would_notice_a_copy_to_the_host(device):
    with pytest.raises(AssertionError if not device.is_real else ValueError, match=r"host|CPU"):
        lt.unique(device.put([1, 2]))


@pytest.mark.parametrize("gathered", [True, False])
def test_a_sampled_block_moves_to_the_device(device, gathered):
    graph = lt.Graph.from_edges(*random_edges(9, 9, 30))
    (block,) = lt.NeighborSampler(graph, [2]).sample([3, 1])
    x = np.random.default_rng(0).standard_normal((9, 2), np.float32)
    layer = lt.nn.SAGEConv(2, 3).to(device.on.device)
    moved = block.to(device.name)
    found = layer(device.put(x[block.sources] if gathered else x), moved, gathered=gathered)
    weight, own = device.get(layer.lin_l.weight).T, device.get(layer.lin_r.weight).T
    expected = lt.aggregate(block.graph, x[block.sources]) @ weight + x[[3, 1]] @ own
    np.testing.assert_allclose(device.get(found - layer.lin_l.bias), expected, atol=1e-5)


def test_compiled_code_and_autocast_reach_the_device(device):
    graph = lt.Graph.from_edges([0, 1], [1, 0]).to(device.name)
    x = device.put(np.float32([[1, 2], [3, 4]]), grad=True)
    out = torch.compile(lambda x: lt.sage(graph, x, x), backend="aot_eager", fullgraph=True)(x)
    out.sum().backward()
    assert device.get(out).tolist() == [[15, 22], [7, 10]]
    assert device.get(x.grad).tolist() == [[7, 11], [9, 13]]
    with torch.autocast(device.on.device.type, torch.bfloat16):
        assert lt.sage(graph, x, x).dtype == torch.bfloat16
