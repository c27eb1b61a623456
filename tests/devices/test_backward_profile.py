"""On a real device, torch would run each backward pass on a thread of its own."""

import numpy as np
import pytest

import longtail as lt


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_profile_has_the_backward_pass(device):
    graph = lt.Graph.from_edges([0, 1, 2], [1, 1, 0], num_nodes=3).to(device.name)
    table = device.put(np.ones((5, 16), np.float32), grad=True)
    rows = lt.embedding_bag(table, device.put([[0, 1], [1, 4], [2, 2]]))
    with lt.profile() as profile:
        lt.aggregate(graph, rows).sum().backward()
    names = [call.name for call in profile.calls]
    assert names == ["aggregate", "aggregate backward", "embedding backward"]
    assert all(call.backend != "cpu" and call.seconds > 0 for call in profile.calls)
