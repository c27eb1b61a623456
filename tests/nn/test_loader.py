import numpy as np
import pytest
import torch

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
