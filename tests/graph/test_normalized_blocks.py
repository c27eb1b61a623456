import dataclasses
import pickle
from unittest import mock

import numpy as np
import pytest
import torch

import longtail as lt
from graphs import random_edges
from longtail.graph.sampling import origin
from longtail.graph.sampling.normalized import normalized_graph, scaled_graph
from longtail.graph.symmetric import SYMMETRIC, Loops
from longtail.runtime import dispatch

NODES, ONE_LOOP = 20, Loops(1.0, True)


def looped_graph(is_weighted=True):
    """Nodes 1 and 3 have loops, 3 has two, and the last node has no edges."""
    src, dst = random_edges(NODES - 1, NODES - 1, 120)
    src, dst = np.append(src, [3, 1, 3]), np.append(dst, [3, 1, 3])
    weights = np.random.default_rng(0).random(src.size) if is_weighted else None
    return lt.Graph.from_edges(src, dst, num_nodes=NODES, weights=weights)


def matrix_of(graph, columns=None):
    out, weights = np.zeros((graph.num_destinations, NODES)), graph.weights
    rows = np.repeat(np.arange(len(out)), np.diff(graph.indptr))
    ids = graph.indices if columns is None else np.asarray(columns)[graph.indices]
    np.add.at(out, (rows, ids), 1 if weights is None else weights)
    return out


def kipf(graph, loops):
    matrix = matrix_of(graph)
    for node in range(NODES if loops else 0):
        row = slice(*graph.indptr[node : node + 2])
        weights = np.ones(graph.num_edges) if graph.weights is None else graph.weights
        own = weights[row][graph.indices[row] == node]
        replacement = own[-1] if own.size else loops.weight
        matrix[node, node] = replacement if loops.replaces else own.sum() + loops.weight
    degrees = matrix.sum(1)
    scales = np.where(degrees > 0, degrees, np.inf) ** -0.5
    return scales[:, None] * matrix * scales


def assert_exact(block, graph, loops=ONE_LOOP):
    found = normalized_graph(block, loops)
    assert found.num_sources == block.graph.num_sources
    expected = kipf(graph, loops)[block.sources[: block.num_destinations]]
    np.testing.assert_allclose(matrix_of(found, block.sources), expected, rtol=1e-12)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("loops", SYMMETRIC.values())
@pytest.mark.parametrize("seeds", [[], [NODES - 1, 3, 0], [3, 1, 3, 7, 1]])
def test_full_blocks_have_the_whole_graphs_weights(is_weighted, loops, seeds):
    graph = looped_graph(is_weighted)
    for block in lt.NeighborSampler(graph, [-1, -1])._sample(seeds, 0, may_repeat=True):
        assert_exact(block, graph, loops)


@pytest.mark.parametrize("replace", [False, True])
def test_sampled_blocks_are_unbiased(replace):
    graph, epochs = looped_graph(), 500
    sampler = lt.NeighborSampler(graph, [2], replace=replace)
    blocks = (sampler.sample(np.arange(NODES), epoch=epoch)[0] for epoch in range(epochs))
    draws = np.stack([matrix_of(normalized_graph(block, ONE_LOOP)) for block in blocks])
    error = abs(draws.mean(0) - kipf(graph, ONE_LOOP))
    assert (error <= 4.5 * draws.std(0) / epochs**0.5 + 1e-12).all()


def test_gins_sum_on_a_block_stands_for_the_whole_graphs():
    graph, nodes, x = looped_graph(False), np.arange(NODES), torch.ones(NODES, 7)
    conv, (block,) = (
        lt.nn.GINConv(torch.nn.Identity()),
        lt.NeighborSampler(graph, [2]).sample(nodes),
    )
    torch.testing.assert_close(conv(x, block, gathered=False), conv(x, graph))
    (block,) = lt.NeighborSampler(graph, [2], edge_times=np.ones(123)).sample([1], times=[1])
    assert conv(x, block, gathered=False).unique().tolist() == [3]

    sampler, epochs = lt.NeighborSampler(graph := looped_graph(), [2]), 500
    blocks = (sampler.sample(nodes, epoch=epoch)[0] for epoch in range(epochs))
    draws = np.stack([matrix_of(scaled_graph(block)) for block in blocks])
    assert (abs(draws.mean(0) - matrix_of(graph)) <= 4.5 * draws.std(0) / epochs**0.5 + 1e-12).all()


def test_a_pickled_block_finds_its_graph_and_does_not_carry_it():
    graph = lt.Graph.from_edges(np.arange(9999), np.arange(1, 10_000))
    assert len(pickle.dumps(lt.NeighborSampler(graph, [-1]).sample([5]))) < 3000

    sampler = lt.NeighborSampler(graph := looped_graph(), [-1])
    stored, stored_sampler = pickle.dumps(sampler.sample([3, 2])[0]), pickle.dumps(sampler)
    assert_exact(pickle.loads(stored), graph)
    origin._BY_NAME.clear()  # As in another process.
    with pytest.raises(ValueError, match="pickled without its graph"):
        normalized_graph(block := pickle.loads(stored), ONE_LOOP)
    pickle.loads(stored_sampler)
    assert_exact(block, graph)


def test_blocks_from_workers_are_normalized():
    graph = looped_graph()
    for _, (block,) in lt.nn.NeighborLoader(graph, [-1], batch_size=8, num_workers=1):
        assert_exact(block, graph)


def test_a_moved_block_is_normalized_on_its_device():
    graph = looped_graph()
    with mock.patch.dict(dispatch.BACK_ENDS, toy="toy_device"):
        block = lt.NeighborSampler(graph, [-1]).sample([3, 2])[0].to("toy")
        found = normalized_graph(block, ONE_LOOP)
        assert found.device == "toy:0"
        matrix = matrix_of(found.to("cpu"), block.sources)
    np.testing.assert_allclose(matrix, kipf(graph, ONE_LOOP)[[3, 2]], rtol=1e-6)


def test_blocks_without_a_meaning_for_it_are_refused():
    graph = looped_graph()
    (plain,) = lt.NeighborSampler(graph, [2]).sample([1])
    refused = {
        "heterogeneous": lt.NeighborSampler({("a", "to", "a"): graph}, [2]).sample({"a": [1]})[0],
        "pickled without its graph": dataclasses.replace(plain, _origin=None),
        "block.sources has 1 ids": dataclasses.replace(plain, sources=[1]),
        "only 20 such nodes": dataclasses.replace(plain, sources=plain.sources + NODES),
    }
    for message, block in refused.items():
        with pytest.raises(ValueError, match=message):
            normalized_graph(block, ONE_LOOP)
