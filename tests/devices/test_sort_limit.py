"""What is too large for CUDA's sort is refused at once. The limit is lowered to 8 values."""

from unittest import mock

import numpy as np
import pytest
import torch

import longtail as lt
from longtail.runtime import sorting

SRC, DST = np.arange(9) % 4, np.arange(9) % 3
X = np.arange(16, dtype=np.float32).reshape(4, 4)


@pytest.fixture
def gpu(device, monkeypatch):
    if device.on.is_ascend:
        pytest.skip("the limit is CUDA's")
    monkeypatch.setattr(sorting, "MOST_SORTED", 8)
    return device


def refused_at_once(gpu, call, words):
    work = dict.fromkeys(["range_and_order", "allocate", "arange", "upload", "convert"], None)
    with mock.patch.multiple(type(gpu.on), **work), pytest.raises(ValueError, match=words) as error:
        call()
    assert f"at most 8 values at once on {gpu.name}; " in str(error.value)


def test_building(gpu):
    src, dst, build = gpu.put(SRC), gpu.put(DST), lt.Graph.from_edges
    pairs, x, tall = torch.stack([src, dst]), gpu.put(X), build([0], [8])
    indptr = gpu.put(np.zeros(10, np.int64))
    for call, words in [
        (lambda: build(src, dst), "its 9 edges.*on the CPU"),
        (lambda: build(src[:5], dst[:5], undirected=True), "undirected=True.*10 edges"),
        (lambda: build(src[:1], dst[:1], num_nodes=9), "9 nodes"),
        (lambda: lt.Graph.from_csr(indptr, src[:0]), "9 nodes"),
        (lambda: tall.to(gpu.name), "9 nodes.*NeighborLoader"),
    ]:
        refused_at_once(gpu, call, words)
    with pytest.raises(ValueError, match="its 9 edges"):
        lt.nn.SAGEConv(4, 2).to(x.device)(x, pairs)
    with pytest.raises(ValueError, match="9 nodes"):
        build(src[:1], dst[:1] + 8)
    assert build(src[:8], dst[:8], num_nodes=8).reverse().num_edges == 8
    assert build(SRC, DST, undirected=True).reverse().num_edges > 8  # The CPU has no limit.


def test_a_moved_graph_does_all_that_needs_no_sort(gpu):
    host, matrix = lt.Graph.from_edges(SRC, DST, num_nodes=4), np.zeros((4, 4), np.float32)
    np.add.at(matrix, (DST, SRC), 1)
    graph, weight = host.to(gpu.name), gpu.put(np.ones((4, 1), np.float32), grad=True)
    lt.sage(graph, gpu.put(X), weight, reduce="sum").sum().backward()
    np.testing.assert_allclose(gpu.get(weight.grad)[:, 0], (matrix @ X).sum(0))

    out = lt.aggregate(graph, gpu.put(X, grad=True), reduce="sum")
    np.testing.assert_array_equal(gpu.get(out), matrix @ X)
    refused_at_once(gpu, out.sum().backward, "gradient of x.*9 edges.*train on the CPU")
    refused_at_once(gpu, graph.reverse, "9 edges.*reverse it on the CPU")
    factors = gpu.put(np.ones(9, np.float32), grad=True)
    out = lt.aggregate(graph, gpu.put(X), reduce="sum", edge_weights=factors)
    refused_at_once(gpu, out.sum().backward, "gradient of edge_weights")


def test_merged_edges_and_many_sources(gpu):
    merged = lt.Graph.from_edges(SRC % 2, DST % 2, num_nodes=4, coalesce=True).to(gpu.name)
    refused_at_once(gpu, merged.reverse, "its 9 edges")
    with pytest.raises(ValueError, match="merged edges sorts 9"):
        lt.aggregate(merged, gpu.put(X), edge_weights=gpu.put(np.ones(9, np.float32)))
    wide = lt.Graph.from_edges([8], [0], num_nodes=(9, 1)).to(gpu.name)
    refused_at_once(gpu, wide.reverse, "9 nodes")
    out = lt.aggregate(wide, gpu.put(np.ones((9, 4), np.float32), grad=True))
    refused_at_once(gpu, out.sum().backward, "its 9 rows")


def test_a_batchs_ids(gpu):
    slots = gpu.put(SRC)
    refused_at_once(gpu, lambda: gpu.on.group_by_slot(slots, 4, None), "9 ids.*smaller batches")
