"""Rows beyond the first 2^31 values of a tensor. On the host, untouched pages cost no memory."""

import numpy as np
import pytest
import torch

import longtail as lt
from graphs import with_own_rows

WIDTH = 128
LAST = 2**31 // WIDTH


@pytest.fixture
def large(device, pytestconfig):
    if not device.is_real and pytestconfig.getoption("backend") == "ascendc":
        pytest.skip("the host model would copy all 4 GB for each launch")
    values = torch.empty((LAST + 1, WIDTH), dtype=torch.float16, device=device.on.device)
    values[0], values[LAST] = 1, 5
    return values


def test_edges_and_own_rows_of_32_bits_reach_the_last_row(device, large):
    graph = lt.Graph.from_edges([0, LAST], [0, 1], num_nodes=(LAST + 1, 2))
    graph = with_own_rows(graph, np.int32([LAST, 0])).to(device.name)
    assert (device.get(lt.aggregate(graph, large, reduce="gcn")) == 3).all()
    ones = device.put(np.ones((WIDTH, 1), np.float16))
    out = lt.sage(graph, large, ones, self_weight=2 * ones)
    assert device.get(out).tolist() == [[11 * WIDTH], [7 * WIDTH]]


def test_slots_of_32_bits_read_and_update_the_last_row(device, large):
    weight = large.requires_grad_()
    out = lt.embedding_bag(weight, device.put(np.int32([[LAST, 0]])), mode="max")
    out.sum().backward()
    lt.optim.SGD([weight], lr=1).step()
    assert (device.get(out) == 5).all()
    assert (device.get(weight[[0, LAST]]) == [[1], [4]]).all()
