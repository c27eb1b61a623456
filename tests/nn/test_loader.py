import numpy as np
import pytest
import torch
from torch.utils import data

import longtail as lt
from graphs import random_edges
from layers import IN, OUT, random_features

GRAPH = lt.Graph.from_edges(*random_edges(50, 50, 900), num_nodes=50)
RATES = ("user", "rates", "film")


def one_pass(loader):
    return [(nodes.tolist(), blocks[0].global_graph.indices.tolist()) for nodes, blocks in loader]


def test_each_epoch_has_every_node_once_in_a_new_order():
    loader = lt.nn.NeighborLoader(GRAPH, [2, 2], torch.arange(50) % 2 == 0, batch_size=10)
    first, second = ([nodes for nodes, _ in loader] for _ in range(2))
    assert [len(nodes) for nodes in first] == [10, 10, 5]
    assert len(loader) == 3
    for batches in (first, second):
        assert sorted(torch.cat(batches).tolist()) == list(range(0, 50, 2))
    assert not torch.equal(first[0], second[0])


def test_each_epoch_has_new_samples_and_can_be_repeated():
    loader = lt.nn.NeighborLoader(GRAPH, [2], batch_size=20, shuffle=False, drop_last=True, seed=3)
    first, second = one_pass(loader), one_pass(loader)
    assert [nodes for nodes, _ in second] == [list(range(20)), list(range(20, 40))]
    assert first != second
    (block,) = lt.NeighborSampler(GRAPH, [2], seed=3).sample(np.arange(20), epoch=1)
    assert second[0][1] == block.global_graph.indices.tolist()
    loader.set_epoch(0)
    assert one_pass(loader) == first


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_change_nothing(persistent):
    model, x = lt.nn.GraphSAGE(IN, OUT, 2), random_features(50)

    def outputs(**options):
        loader = lt.nn.NeighborLoader(GRAPH, [3, 2], batch_size=16, **options)
        return [(nodes, model(x, blocks)) for _ in range(2) for nodes, blocks in loader]

    state = torch.get_rng_state()
    alone = outputs()
    with_workers = outputs(num_workers=2, persistent_workers=persistent, timeout=120)
    torch.testing.assert_close(with_workers, alone, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(("nodes", "count"), [("film", 50), (("film", [4, 2]), 2)])
def test_typed_seeds(nodes, count):
    ((seeds, (block,)),) = lt.nn.NeighborLoader({RATES: GRAPH}, [2], nodes)
    assert block.num_destinations == {"user": 0, "film": count}
    assert block.sources["film"].tolist() == seeds.tolist()


def seeds_of(loader):
    return [nodes.tolist() for nodes, _ in loader]


def test_samplers_give_positions_in_nodes():
    def loader(**options):
        return lt.nn.NeighborLoader(GRAPH, [2], [40, 30, 20, 10], **options)

    weighted = data.WeightedRandomSampler([0, 1, 0, 1], 2, replacement=False)
    assert sorted(*seeds_of(loader(sampler=weighted))) == [10, 30]
    assert seeds_of(loader(sampler=torch.tensor([3, 0, 1]), batch_size=2)) == [[10, 40], [30]]
    whole = loader(sampler=[3, 0, 1], batch_size=2, drop_last=True)
    assert (seeds_of(whole), len(whole)) == ([[10, 40]], 1)
    assert seeds_of(loader(batch_sampler=[[2], np.array([1, 0]), []])) == [[20], [30, 40], []]
    assert one_pass(loader(sampler=None, batch_sampler=None)) == one_pass(loader())


@pytest.mark.parametrize("workers", [{}, {"num_workers": 1, "persistent_workers": True}])
def test_a_sampler_keeps_each_epochs_samples(workers):
    drawn = lt.nn.NeighborLoader(GRAPH, [2], batch_size=20, sampler=range(50), **workers)
    plain = lt.nn.NeighborLoader(GRAPH, [2], batch_size=20, shuffle=False)
    assert [one_pass(drawn), one_pass(drawn)] == [one_pass(plain), one_pass(plain)]


@pytest.mark.parametrize("batched", [False, True])
def test_a_distributed_sampler_learns_the_epoch(batched):
    sampler = data.DistributedSampler(range(50), num_replicas=2, rank=1)
    batches = data.BatchSampler(sampler, 25, False)
    options = {"batch_sampler": batches} if batched else {"sampler": sampler}
    loader = lt.nn.NeighborLoader(GRAPH, [2], **options)
    for epoch, owner in enumerate((loader, loader.sampler, sampler), 5):
        owner.set_epoch(epoch)
        assert seeds_of(loader) == [list(sampler)]
        assert sampler.epoch == epoch


@pytest.mark.parametrize("gathered", [True, False])
@pytest.mark.parametrize("drawn", [[7, 3, 7, 7, 9, 3], [4, 8] * 25, list(range(50)) * 3])
def test_a_node_drawn_twice_counts_twice(drawn, gathered):
    model, x = lt.nn.GraphSAGE(IN, OUT, 2), random_features(50).requires_grad_()
    ((nodes, blocks),) = lt.nn.NeighborLoader(GRAPH, [3, 2], sampler=drawn)
    assert nodes.tolist() == drawn
    out = model(x[blocks[0].sources.copy()] if gathered else x, blocks, gathered=gathered)
    distinct, places = nodes.unique(return_inverse=True)
    expected = model(x, lt.NeighborSampler(GRAPH, [3, 2]).sample(distinct))[places]
    torch.testing.assert_close(out, expected)
    gradients = (torch.autograd.grad(y.square().mean(), x) for y in (out, expected))
    torch.testing.assert_close(*gradients)


def test_typed_seeds_may_repeat():
    loader = lt.nn.NeighborLoader({RATES: GRAPH}, [2], ("film", [4, 2]), sampler=[1, 0, 1])
    ((nodes, (block,)),) = loader
    assert block.sources["film"].tolist() == nodes.tolist() == [2, 4, 2]
    layer = lt.nn.HeteroSAGEConv({"user": IN, "film": IN}, OUT, [RATES])
    out = layer(dict.fromkeys(RATES[::2], random_features(50)), block, gathered=False)["film"]
    assert torch.equal(out[0], out[2])


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_torchs_other_keywords():
    def loader(**options):
        return lt.nn.NeighborLoader(GRAPH, [2], batch_size=20, **options)

    expected = one_pass(loader())
    assert one_pass(loader(collate_fn=None, generator=None, pin_memory=True)) == expected
    workers = {"num_workers": 1, "prefetch_factor": 1, "in_order": False, "worker_init_fn": int}
    assert one_pass(loader(multiprocessing_context="fork", **workers)) == expected
    assert list(loader(collate_fn=lambda batch: len(batch[0]))) == [20, 20, 10]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": [0, 30]}, "positions in nodes, not ids: each must be at most 1, not 30"),
        ({"sampler": [-1]}, "at least 0, not -1"),
        ({"batch_sampler": [[0.5]]}, "must be an integer"),
        ({"sampler": lt.NeighborSampler(GRAPH, [2])}, "NeighborSampler is not iterable"),
        ({"batch_sampler": [[0]], "sampler": [0]}, "omit sampler"),
        ({"batch_sampler": [[0]], "batch_size": 2}, "omit sampler"),
        ({"batch_sampler": [[0]], "drop_last": True}, "omit sampler"),
    ],
)
def test_bad_samplers_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        list(lt.nn.NeighborLoader(GRAPH, [2], [20, 30], **options))


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        (GRAPH, {"nodes": [3, 4, 3]}, "has 3 more than once"),
        (GRAPH, {"nodes": [50]}, r"nodes\[0\] is 50"),
        (GRAPH, {"nodes": [True, False]}, "mask of the shape"),
        (GRAPH, {"batch_size": 0}, "batch_size must be at least 1"),
        ({RATES: GRAPH}, {"nodes": [1]}, "must be a node type"),
    ],
)
def test_bad_loaders_are_refused(graph, options, message):
    with pytest.raises(ValueError, match=message):
        lt.nn.NeighborLoader(graph, [2], **options)
