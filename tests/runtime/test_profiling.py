import asyncio

import numpy as np
import torch

import longtail as lt
from graphs import random_edges
from support import run_python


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


def test_torch_keeps_backward_passes_on_a_profiles_thread_until_its_last_task_ends():
    async def task(turns):
        with lt.profile():
            for _ in range(turns):
                await asyncio.sleep(0)
            return torch.autograd.is_multithreading_enabled()

    async def both():
        return await asyncio.gather(task(1), task(3))

    lt.special.j0(torch.ones(1))
    assert asyncio.run(both()) == [False, False]
    assert torch.autograd.is_multithreading_enabled()


def test_torch_may_be_imported_inside_the_profile():
    code = """
import longtail as lt
with lt.profile() as profile:
    with lt.profile():
        import torch
        out = lt.special.j0(torch.ones(2, requires_grad=True))
    out.sum().backward()
    print(torch.autograd.is_multithreading_enabled())
print(torch.autograd.is_multithreading_enabled(), *(call.name for call in profile.calls))
"""
    assert run_python(code).stdout.split() == ["False", "True", "j0", "j1"]
