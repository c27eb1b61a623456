import numpy as np

import longtail as lt
from graphs import random_edges


def test_profile_gives_time_bytes_and_each_workers_share(set_threads):
    set_threads(2)
    graph = lt.Graph.from_edges(*random_edges(5000, 5000, 400_000), num_nodes=5000)
    x = np.ones((5000, 32), np.float32)
    lt.aggregate(graph, x)
    with lt.profile() as profile:
        lt.aggregate(graph, x)
        lt.aggregate(lt.Graph.from_csr([0, 1], [0]), x[:1])
    lt.aggregate(graph, x)

    large, small = profile.calls
    assert (large.name, large.bytes) == ("aggregate", 400_000 * (128 + 4) + x.nbytes)
    assert (len(large.busy_seconds), len(small.busy_seconds)) == (2, 1)
    assert 0 < max(large.busy_seconds) <= large.seconds
    assert large.gb_per_second == large.bytes / large.seconds / 1e9
    assert str(profile).count("aggregate") == 2


def test_sampling_counts_bytes_for_each_edge_that_it_takes():
    graph = lt.Graph.from_edges(*random_edges(50, 50, 4000), num_nodes=50)
    with lt.profile() as profile:
        for fanout in (1, 2, 3):
            lt.NeighborSampler(graph, [fanout]).sample(np.arange(10))
    one, two, three = (call.bytes for call in profile.calls)
    assert three - two == two - one >= 10 * 4
