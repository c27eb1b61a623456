"""What a step of GAT or GCN on a known graph asks of the host, and of the device's memory."""

from unittest import mock

import numpy as np
import pytest
import torch

import longtail as lt
from traffic import traffic

NODES, EDGES, HEADS, WIDTH = 3, 9, 2, 4


@pytest.mark.parametrize("kind", ["GAT", "GCN"])
@pytest.mark.usefixtures("small_hubs")
def test_a_step_never_waits_and_holds_no_row_for_an_edge(device, kind):
    graph = lt.Graph.from_edges(np.arange(EDGES) % 2 + 1, np.zeros(EDGES, int)).to(device.name)
    if kind == "GAT":
        layer = lt.nn.GATConv(2, WIDTH, HEADS, dropout=0.5).to(device.on.device)
    else:
        layer = lt.nn.GCNConv(2, WIDTH * HEADS).to(device.on.device)
    x = device.put(np.ones((NODES, 2)), torch.float32, grad=True)

    def step():
        layer(x, graph).sum().backward()

    step()
    launches, waits = traffic(device.on, step)
    assert launches.count("kernel") >= 4, "the count has missed the backward pass"
    # Dropout's seed is drawn and read on the host.
    assert waits == ["aten::item"] * (kind == "GAT")
    real = type(device.on).allocate
    with mock.patch.object(type(device.on), "allocate", autospec=True, side_effect=real) as made:
        step()
    assert max(np.prod(call.args[1]) for call in made.call_args_list) <= NODES * HEADS * WIDTH
