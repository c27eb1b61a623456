import asyncio
import inspect
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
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


def backward_elsewhere(loss, depth=62):
    """torch moves a pass that is nested over 60 deep to its own threads, as it does a device's."""
    if depth:
        start = torch.zeros((), requires_grad=True)
        start.register_hook(lambda _: backward_elsewhere(loss, depth - 1))
        return start.backward()
    threads = []
    loss.register_hook(lambda _: threads.append(threading.get_ident()))
    loss.backward()
    assert threads != [threading.main_thread().ident]


GRAPH = lt.Graph.from_edges(*random_edges(9, 9, 30), num_nodes=9)
LAYERS = {
    "aggregate": lambda x: lt.aggregate(GRAPH, x),
    "lookup": lambda x: lt.embedding_bag(x, torch.tensor([[1, 2], [2, 3]])),
    "j0": lt.special.j0,
    "compiled": torch.compile(lambda x: lt.aggregate(GRAPH, lt.special.j0(x)), backend="aot_eager"),
}


def names(profile):
    return [call.name for call in profile.calls]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_backward_pass_on_torchs_own_thread_is_recorded(layer):
    first, second, third = (LAYERS[layer](torch.ones(9, 4).requires_grad_()).sum() for _ in "123")
    with lt.profile() as outer:
        with lt.profile() as here:
            first.backward()
        with lt.profile() as elsewhere:
            backward_elsewhere(second)
    backward_elsewhere(third)
    assert names(elsewhere) == names(here) != []
    assert names(outer) == 2 * names(here)


def test_other_threads_and_tasks_are_not_recorded():
    def step():
        backward_elsewhere(LAYERS["aggregate"](torch.ones(9, 4).requires_grad_()).sum())

    def profiled_step():
        with lt.profile() as theirs:
            step()
        return names(theirs)

    with lt.profile() as profile, ThreadPoolExecutor(1) as thread:
        thread.submit(step).result()
        assert thread.submit(profiled_step).result() == ["aggregate", "aggregate backward"]
    assert profile.calls == []

    async def wait():
        with lt.profile() as profile:
            await asyncio.sleep(0)
        return profile

    async def work():
        lt.special.j0(torch.ones(2))

    async def both():
        return await asyncio.gather(wait(), work())

    assert asyncio.run(both())[0].calls == []


def test_torch_may_be_imported_inside_the_profile():
    code = f"""
import threading, longtail as lt
{inspect.getsource(backward_elsewhere)}
with lt.profile() as profile:
    import torch
    backward_elsewhere(lt.special.j0(torch.ones(2, requires_grad=True)).sum())
print(*(call.name for call in profile.calls))
"""
    assert run_python(code).stdout.split() == ["j0", "j1"]


def test_torch_neither_keeps_a_finished_profile_nor_frees_it_early():
    with lt.profile() as outer:
        references = sys.getrefcount(outer)
        for _ in range(50):
            with lt.profile() as inner:
                lt.special.j0(torch.ones(2))
        assert sys.getrefcount(outer) == references
    finished = weakref.ref(inner)
    del inner
    assert (finished(), len(outer.calls)) == (None, 50)
