"""On a real device, torch runs each backward pass on a thread of its own."""

import threading

import numpy as np
import pytest

import longtail as lt


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_profile_has_the_backward_pass(device):
    graph = lt.Graph.from_edges([0, 1, 2], [1, 1, 0], num_nodes=3).to(device.name)
    table, threads = device.put(np.ones((5, 16), np.float32), grad=True), []
    rows = lt.embedding_bag(table, device.put([[0, 1], [1, 4], [2, 2]]))
    rows.register_hook(lambda _: threads.append(threading.get_ident()))
    with lt.profile() as profile:
        lt.aggregate(graph, rows).sum().backward()
    names = [call.name for call in profile.calls]
    assert names == ["aggregate", "aggregate backward", "embedding backward"]
    assert all(call.backend != "cpu" and call.seconds > 0 for call in profile.calls)
    assert (threads != [threading.get_ident()]) == device.is_real
