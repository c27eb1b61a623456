"""Edge ids, and sampling by weight and by time."""

import collections
import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import longtail as lt
from graphs import random_edges
from longtail.graph.sampling import reference
from longtail.graph.sampling.arguments import HOMOGENEOUS
from longtail.graph.sampling.keys import stream_key
from longtail.graph.sampling.normalized import normalized_graph

RATES, RATED = ("user", "rates", "film"), ("film", "by", "user")
NODES = 30
SRC, DST = random_edges(NODES, NODES, 200, hub=60)
GRAPH = lt.Graph.from_edges(SRC, DST, num_nodes=NODES)
INTO = [np.flatnonzero(node == DST).tolist() for node in range(NODES)]

fanout_lists = st.lists(st.integers(-1, 6), min_size=1, max_size=3)
seeds = st.integers(0, 2**32)


def by_row(graph, values):
    return [values[a:b].tolist() for a, b in itertools.pairwise(graph.indptr)]


def ends_of(graph):
    return graph.indices, np.repeat(np.arange(graph.num_destinations), np.diff(graph.indptr))


def stars(values, count):
    """`count` nodes, each with an edge from 0, 1, ... that has those values."""
    size = len(values)
    graph = lt.Graph.from_csr(size * np.arange(count + 1), np.tile(np.arange(size), count))
    return graph, np.tile(values, count)


def assert_drawn_as(draws, probabilities):
    counts = collections.Counter(map(tuple, draws.tolist()))
    assert counts.keys() <= probabilities.keys()
    expected = len(draws) * np.array(list(probabilities.values()))
    assert stats.chisquare([counts[key] for key in probabilities], expected).pvalue > 0.001


@pytest.mark.parametrize("undirected", [False, True])
@pytest.mark.parametrize("coalesce", [False, True])
@pytest.mark.parametrize("bias", [None, "weights", "edge_times"])
def test_edge_ids_name_the_input_edges(undirected, coalesce, bias):
    values = 1.0 + SRC + DST
    graph = lt.Graph.from_edges(
        SRC, DST, num_nodes=NODES, weights=values, undirected=undirected, coalesce=coalesce
    )
    sampler = lt.NeighborSampler(graph, [4, -1], edge_ids=True, **{bias: values} if bias else {})
    pairs = [sorted(pair) if undirected else pair for pair in np.stack([SRC, DST], axis=1).tolist()]
    for block in sampler.sample([1, 5], times=[99, 30] if bias == "edge_times" else None):
        found = block.sources[np.stack(ends_of(block.graph), axis=1)].tolist()
        found = [sorted(pair) if undirected else pair for pair in found]
        assert [pairs[edge] for edge in block.edge_ids] == found
        if coalesce:
            assert block.edge_ids.tolist() == list(map(pairs.index, found))
        else:
            np.testing.assert_array_equal(block.graph.weights, values[block.edge_ids])


def test_edge_ids_change_no_sample_and_follow_a_reversed_relation():
    rates = lt.Graph.from_edges(SRC, DST, num_nodes=(NODES, NODES + 1))
    graphs, nodes = {RATES: rates, RATED: rates.reverse()}, {"film": [1, 2], "user": [3]}
    (block,) = lt.NeighborSampler(graphs, [3], edge_ids=True).sample(nodes)
    (plain,) = lt.NeighborSampler(graphs, [3]).sample(nodes)
    assert plain.edge_ids is None
    for relation, sources in ((RATES, SRC), (RATED, DST)):
        assert sources[block.edge_ids[relation]].tolist() == (
            plain.global_graph[relation].indices.tolist()
        )


@given(st.sets(st.integers(0, NODES - 1), max_size=5), fanout_lists, st.booleans(), seeds)
def test_weighted_blocks_equal_the_reference(nodes, fanouts, replace, seed):
    rng = np.random.default_rng(seed)
    weights = rng.choice([0, 1e-300, 0.1, 1, 1, 7, 1e300], SRC.size) ** rng.choice([0.01, 1])
    options = {"seed": seed, "replace": replace, "edge_ids": True, "weights": weights}
    blocks = lt.NeighborSampler(GRAPH, fanouts, **options).sample(sorted(nodes))
    for hop, (fanout, block) in enumerate(zip(fanouts, blocks[::-1], strict=True)):
        key = int(stream_key(seed, 0, hop, HOMOGENEOUS))
        assert by_row(block.graph, block.edge_ids) == [
            reference.weighted_neighbors(
                INTO[v], weights[INTO[v]].tolist(), v, fanout, replace, key
            )
            for v in block.sources[: block.num_destinations].tolist()
        ]
        assert (weights[block.edge_ids] > 0).all()


@pytest.mark.parametrize("replace", [False, True])
def test_weighted_draws_have_the_exact_probabilities(replace):
    weights = [3.0, 0, 0.5, 8, 1.5, 3]
    graph, tiled = stars(weights, 100_000)
    sampler = lt.NeighborSampler(graph, [3], replace=replace, weights=tiled)
    (block,) = sampler.sample(np.arange(graph.num_nodes))
    probabilities = {}
    for draws in itertools.product(np.flatnonzero(weights).tolist(), repeat=3):
        if replace or len(set(draws)) == 3:
            drawn = np.take(weights, draws)
            left = sum(weights) - (0 if replace else drawn.cumsum() - drawn)
            probabilities[draws] = (drawn / left).prod()
    assert_drawn_as(block.global_graph.indices.reshape(-1, 3), probabilities)


def test_light_edges_keep_their_odds_beside_far_heavier_ones():
    graph, weights = stars([1e200, 1e-200, 1, 3e-200], 20_000)
    (block,) = lt.NeighborSampler(graph, [3], weights=weights).sample(np.arange(20_000))
    assert_drawn_as(block.global_graph.indices.reshape(-1, 3), {(0, 2, 1): 0.25, (0, 2, 3): 0.75})


def test_a_graphs_own_weights_are_read_in_its_order():
    graph = lt.Graph.from_edges([0, 1, 2], [2, 2, 0], weights=[0.0, 1, 1])
    (block,) = lt.NeighborSampler(graph, [-1], weights=graph.weights).sample([2])
    assert block.sources.tolist() == [2, 1]


def test_merged_edges_add_their_weights():
    graph = lt.Graph.from_edges([1, 2, 1], [0, 0, 0], coalesce=True)
    (block,) = lt.NeighborSampler(graph, [9000], replace=True, weights=[1, 1, 2]).sample([0])
    assert_drawn_as(block.global_graph.indices[:, None], {(1,): 0.75, (2,): 0.25})


@given(st.lists(st.integers(0, 199), max_size=12), st.booleans(), seeds)
def test_target_edges_are_hidden_as_if_they_weighed_nothing(edges, replace, seed):
    weights = np.random.default_rng(seed).integers(0, 4, SRC.size)
    options = {"replace": replace, "edge_ids": True}
    sampler = lt.NeighborSampler(GRAPH, [3, 2], weights=weights, **options)
    blocks = sampler.sample_edges(SRC[edges], DST[edges], negatives=0).blocks
    targets = np.concatenate([SRC[edges] * NODES + DST[edges], DST[edges] * NODES + SRC[edges]])
    weights[np.isin(SRC * NODES + DST, targets)] = 0
    expected = lt.NeighborSampler(GRAPH, [3, 2], weights=weights, **options).sample(
        blocks[-1].sources[: blocks[-1].num_destinations]
    )
    assert [b.edge_ids.tolist() for b in blocks] == [b.edge_ids.tolist() for b in expected]


@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(-6, 6)), max_size=8),
    fanout_lists,
    st.booleans(),
    st.sampled_from(["uniform", "last"]),
    st.sampled_from([["node_times"], ["edge_times"], ["node_times", "edge_times"]]),
    st.sampled_from([1, 0.1]),
    seeds,
)
def test_a_temporal_sample_is_the_reference_and_never_sees_the_future(
    pairs, fanouts, replace, strategy, names, unit, seed
):
    rng = np.random.default_rng(seed)
    times = {"node_times": rng.integers(-5, 5, NODES), "edge_times": rng.integers(-5, 5, SRC.size)}
    exists = np.max([times[n][SRC if n == "node_times" else ...] for n in names], axis=0) * unit
    sampler = lt.NeighborSampler(
        GRAPH, fanouts, seed=seed, replace=replace, edge_ids=True, temporal_strategy=strategy,
        **{name: times[name] * unit for name in names},
    )  # fmt: skip
    nodes, now = np.array(pairs, int).reshape(-1, 2).T
    blocks = sampler.sample(nodes, times=(now := now * unit))[::-1]

    for row, limit in enumerate(now):  # All that reaches a seed, by the edges alone.
        reached = {row}
        for block in blocks:
            sources, destinations = ends_of(block.graph)
            is_read = np.isin(destinations, list(reached))
            assert (exists[block.edge_ids[is_read]] <= limit).all()
            reached |= set(sources[is_read].tolist())

    for hop, (fanout, block) in enumerate(zip(fanouts, blocks, strict=True)):
        key, expected = int(stream_key(seed, 0, hop, HOMOGENEOUS)), []
        for v, limit, bits in zip(nodes.tolist(), now, now.view(np.int64).tolist(), strict=True):
            row = reference.past(INTO[v], exists[INTO[v]], limit, fanout, strategy)
            name = reference.stream_name(v, bits)
            expected.append(reference.neighbors(row, name, fanout, replace, key))
        assert by_row(block.graph, block.edge_ids) == expected
        sources, destinations = ends_of(block.graph)
        np.testing.assert_array_equal(block.sources[sources], SRC[block.edge_ids])
        np.testing.assert_array_equal(block.times[sources], now[destinations])
        nodes, now = block.sources, block.times
        found = list(zip(nodes.tolist(), now.tolist(), strict=True))
        assert len(set(found)) == len(set(pairs)) + len(found) - len(pairs)


def test_temporal_draws_are_uniform_over_the_past_and_differ_between_times():
    graph, times = stars([4, 10**9, 1, 4, 10**9, -3], 6)
    sampler = lt.NeighborSampler(graph, [2], edge_times=times)
    (block,) = sampler.sample(np.zeros(30_000, int), times=4 + np.arange(30_000))
    draws = np.sort(block.global_graph.indices.reshape(-1, 2))
    assert_drawn_as(draws, dict.fromkeys(itertools.combinations([0, 2, 3, 5], 2), 1 / 6))


def test_times_are_compared_exactly():
    graph, times = stars([2**62 + 1, 2**62, -1], 3)
    sampler = lt.NeighborSampler(graph, [-1], edge_times=times)

    def seen(now):
        return sampler.sample([0], times=[now])[0].global_graph.indices.tolist()

    assert [seen(now) for now in (-1.5, -0.5, 2**62, 2.0**62)] == [[], [2], [2, 1], [2, 1]]
    assert seen(np.inf) == [2, 1, 0]


def test_a_seeds_time_passes_through_a_relation_without_times():
    rates = lt.Graph.from_edges([0, 0, 0], [0, 1, 2])
    rates = lt.Graph.from_csr(rates.indptr, rates.indices, num_sources=1)
    sampler = lt.NeighborSampler(
        {RATES: rates, RATED: rates.reverse()}, [-1, -1], node_times={"film": [5, 3, 9]}
    )
    first, last = sampler.sample({"film": [1, 0]})
    assert last.times["user"].tolist() == [3, 5]
    graph = first.global_graph[RATED]
    assert by_row(graph, graph.indices) == [[1], [1, 0]]
    with pytest.raises(ValueError, match="'user' nodes have none of their own; pass times"):
        sampler.sample({"user": [0]})


@pytest.mark.parametrize(
    ("bias", "expected"),
    [("weights", [187465, 2801, 52666, 132450]), ("edge_times", [166283, 163005, 96293, 46428])],
)
def test_samples_are_the_same_everywhere(bias, expected, set_threads):
    src, dst = np.arange(200_000) * 7919 % 10_007, np.arange(200_000) ** 2 % 9973
    graph, values = lt.Graph.from_edges(src, dst), np.arange(200_000) * 31 % 1000 / 7
    times = np.arange(3000) % 50 + 90 if bias == "edge_times" else None
    found = []
    for threads in (1, 5):
        set_threads(threads)
        sampler = lt.NeighborSampler(graph, [4, 3], seed=1, edge_ids=True, **{bias: values})
        sampler = pickle.loads(pickle.dumps(sampler)) if threads > 1 else sampler
        found.append(sampler.sample(np.arange(3000), times=times)[0].edge_ids)
    np.testing.assert_array_equal(*found)
    assert found[0][-4:].tolist() == expected


def test_the_loader_gives_each_seed_its_time_and_a_model_reads_the_blocks():
    import torch

    times, nodes, now = np.arange(SRC.size), [1, 4, 1, 1, 9], [50, 150, 200, 50, 0]
    loader = lt.nn.NeighborLoader(
        GRAPH, [-1, -1], nodes, batch_size=3, edge_times=times, times=now, edge_ids=True
    )
    model, x, found = lt.nn.GraphSAGE(7, 7, 2), torch.randn(NODES, 7), []
    for ids, blocks in loader:
        for node, limit, out in zip(ids.tolist(), blocks[-1].times, model(x, blocks), strict=False):
            past = lt.Graph.from_edges(SRC[: limit + 1], DST[: limit + 1], num_nodes=NODES)
            torch.testing.assert_close(out, model(x, past)[node])
            found.append((node, limit))
    assert sorted(found) == sorted(zip(nodes, now, strict=True))
    (block,) = lt.NeighborSampler(GRAPH, [2], edge_times=times, edge_ids=True).sample(
        torch.tensor([1]), times=torch.tensor([90])
    )
    assert isinstance(block.edge_ids, torch.Tensor)
    assert isinstance(block.times, torch.Tensor)


TWINS = lt.Graph.from_edges([1, 1], [0, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, -1]}, r"weights\[1\] is -1"),
        ({"weights": [np.nan, 1]}, r"weights\[0\] is nan"),
        ({"weights": [1, np.inf]}, r"weights\[1\] is inf"),
        ({"weights": [1e308, 1e308]}, "infinity at node 0"),
        ({"weights": [1]}, r"shape \(2,\), one for each edge"),
        ({"weights": ["a", "b"]}, "real numbers"),
        ({"weights": {RATES: [1, 1]}}, "must be an array"),
        ({"weights": [1, 1], "node_times": [0, 0]}, "either weighted or temporal"),
        ({"node_times": [0, np.nan]}, r"node_times\[1\] is nan"),
        ({"node_times": [0]}, "one for each node"),
        ({"node_times": [0.5, 1], "edge_times": [2**60, 0]}, "would round it"),
        ({"edge_times": np.uint64([0, 2**63])}, r"below 2\*\*63"),
        ({"edge_times": [0, 0], "temporal_strategy": "first"}, "'uniform' or 'last'"),
        ({"temporal_strategy": "last"}, "needs node_times or edge_times"),
    ],
)
def test_bad_weights_and_times_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        lt.NeighborSampler(TWINS, [1], **options)


def test_calls_without_a_meaning_are_refused():
    timed, merged = lt.NeighborSampler(TWINS, [1], edge_times=[0, 1]), {"coalesce": True}
    weighted = lt.NeighborSampler(TWINS, [1], weights=[1, 2])
    calls = {
        "needs a time for each seed": lambda: timed.sample([0]),
        "one for each seed": lambda: timed.sample([0], times=[1, 2]),
        "knowledge of the future": lambda: timed.sample_edges([1], [0]),
        "was given no times": lambda: weighted.sample([0], times=[1]),
        "sampled by time": lambda: normalized_graph(timed.sample([0], times=[1])[0], None),
        "sampled with weights": lambda: normalized_graph(weighted.sample([0])[0], None),
        "some of the keys": lambda: lt.NeighborSampler({RATES: TWINS}, [1], weights={RATED: []}),
        "merged into one": lambda: lt.NeighborSampler(
            lt.Graph.from_edges([1, 1], [0, 0], **merged), [1], edge_times=[0, 1]
        ),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()
