import collections
import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import longtail as lt
from graphs import random_edges
from longtail.graph.sampling import reference
from longtail.graph.sampling.arguments import HOMOGENEOUS
from longtail.graph.sampling.keys import NEGATIVES, stream_key

RATES, RATED, FOLLOWS = ("user", "rates", "film"), ("film", "by", "user"), ("user", "sees", "user")


def random_graph(nodes=60, edges=400, **options):
    return lt.Graph.from_edges(*random_edges(nodes, nodes, edges, **options), num_nodes=nodes)


def typed_graph():
    rates = lt.Graph.from_edges(*random_edges(30, 50, 300), num_nodes=(30, 50))
    return {RATES: rates, RATED: rates.reverse(), FOLLOWS: random_graph(30, 100)}


def rows_of(graph):
    return [graph.indices[a:b].tolist() for a, b in itertools.pairwise(graph.indptr)]


def contents(blocks):
    return [(b.sources.tolist(), b.num_destinations, rows_of(b.graph)) for b in blocks]


def without(graph, pairs):
    rows = [[u for u in row if (u, v) not in pairs] for v, row in enumerate(rows_of(graph))]
    indptr, indices = np.cumsum([0, *map(len, rows)]), list(itertools.chain(*rows))
    return lt.Graph.from_csr(indptr, indices, num_sources=graph.num_sources)


@given(
    st.lists(st.integers(0, 59), unique=True, max_size=8),
    st.lists(st.integers(-1, 9), min_size=1, max_size=3),
    st.booleans(),
    st.integers(0, 2**64),
    st.integers(0, 5),
)
def test_blocks_equal_the_reference(nodes, fanouts, replace, seed, epoch):
    graph = random_graph(hub=80)
    blocks = lt.NeighborSampler(graph, fanouts, seed=seed, replace=replace).sample(
        nodes, epoch=epoch
    )
    rows = rows_of(graph)
    for hop, (fanout, block) in enumerate(zip(fanouts, blocks[::-1], strict=True)):
        key = int(stream_key(seed, epoch, hop, HOMOGENEOUS))
        chosen = [reference.neighbors(rows[node], node, fanout, replace, key) for node in nodes]
        sources, places = reference.relabel(nodes, chosen)
        assert contents([block]) == [(sources, len(nodes), places)]
        assert rows_of(block.global_graph) == chosen
        assert (block.graph.num_sources, block.global_graph.num_sources) == (len(sources), 60)
        nodes = sources


def test_samples_are_the_same_on_every_machine():
    graph = lt.Graph.from_edges(np.arange(1, 1000), np.zeros(999, int), undirected=True)
    sampler = lt.NeighborSampler(graph, [3, 2], seed=7)
    assert sampler.sample([0], epoch=2)[0].sources.tolist() == [0, 245, 705, 588, 84, 993]
    seeds = sampler.sample_edges([5], [0], negatives=3).blocks[-1].sources[:5]
    assert seeds.tolist() == [5, 0, 966, 534, 387]


@pytest.mark.parametrize(("replace", "outcomes"), [(False, 6), (True, 16)])
def test_two_of_four_neighbours_is_uniform(replace, outcomes):
    nodes = 60_000
    graph = lt.Graph.from_csr(4 * np.arange(nodes + 1), np.tile(np.arange(4), nodes))
    (block,) = lt.NeighborSampler(graph, [2], replace=replace).sample(np.arange(nodes))
    pairs = block.global_graph.indices.reshape(-1, 2)
    counts = collections.Counter(map(tuple, (pairs if replace else np.sort(pairs)).tolist()))
    assert len(counts) == outcomes
    assert stats.chisquare(list(counts.values())).pvalue > 0.001


def test_a_sample_changes_with_seed_epoch_and_hop_but_not_with_the_batch():
    graph = random_graph(2000, 5000, hub=2000)

    def hub(nodes=(1,), seed=0, epoch=0, hop=0):
        blocks = lt.NeighborSampler(graph, [8, 8], seed=seed).sample(nodes, epoch=epoch)
        return tuple(rows_of(blocks[1 - hop].global_graph)[nodes.index(1)])

    assert hub() == hub(nodes=(7, 1, 3))
    assert len({hub(), hub(seed=1), hub(epoch=1), hub(hop=1)}) == 4


def test_threads_and_pickling_change_nothing(set_threads):
    sampler = lt.NeighborSampler(random_graph(20_000, 300_000, hub=3000), [10, 5])

    def sample(sampler=sampler):
        blocks, *rows = sampler.sample_edges(np.arange(1000), np.arange(1000, 2000), negatives=2)
        arrays = [*rows, *[a for b in blocks for a in (b.sources, b.graph.indptr, b.graph.indices)]]
        return np.concatenate([values.ravel() for values in arrays]).tobytes()

    set_threads(1)
    first = sample()
    set_threads(5)
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(sample, [sampler] * 6)) == {first}
    assert sample(pickle.loads(pickle.dumps(sampler))) == first


def test_full_blocks_give_the_whole_graphs_result_with_its_weights():
    rng = np.random.default_rng(0)
    graph = lt.Graph.from_edges(*random_edges(60, 60, 400), num_nodes=60, weights=rng.random(400))
    x, nodes = rng.random((60, 3), np.float32), [9, 59, 1]
    (block,) = lt.NeighborSampler(graph, [-1]).sample(nodes)
    expected = lt.aggregate(graph, x, reduce="gcn")[nodes]
    np.testing.assert_array_equal(lt.aggregate(block.global_graph, x, reduce="gcn"), expected)
    pair = x[block.sources], x[nodes]
    np.testing.assert_array_equal(lt.aggregate(block.graph, pair, reduce="gcn"), expected)


def test_each_relation_has_its_own_fanouts():
    graphs, fanouts = typed_graph(), {RATES: [2, 1], RATED: [3, -1], FOLLOWS: [0, 2]}
    blocks = lt.NeighborSampler(graphs, fanouts).sample({"user": [4, 1]})
    nodes = {"user": [4, 1], "film": []}
    for hop, block in enumerate(blocks[::-1]):
        assert block.num_destinations == {kind: len(ids) for kind, ids in nodes.items()}
        for relation, graph in graphs.items():
            rows, key = rows_of(graph), int(stream_key(0, 0, hop, relation))
            fanout, targets = fanouts[relation][hop], nodes[relation[2]]
            chosen = [reference.neighbors(rows[v], v, fanout, False, key) for v in targets]
            ids = block.sources[relation[0]]
            assert [ids[row].tolist() for row in rows_of(block.graph[relation])] == chosen
            assert rows_of(block.global_graph[relation]) == chosen
        for kind, ids in block.sources.items():
            assert ids[: len(nodes[kind])].tolist() == nodes[kind]
            assert len(set(ids)) == len(ids)
        nodes = {kind: ids.tolist() for kind, ids in block.sources.items()}


@given(st.lists(st.integers(0, 399), max_size=30), st.sampled_from([-1, 3]), st.booleans())
def test_target_edges_are_sampled_as_if_the_graph_lacked_them(edges, fanout, replace):
    src, dst = random_edges(60, 60, 400, hub=40)
    graph = lt.Graph.from_edges(src, dst, num_nodes=60, undirected=True)
    src, dst = src[edges], dst[edges]
    sample = lt.NeighborSampler(graph, [fanout] * 2, replace=replace).sample_edges(
        src, dst, negatives=2, epoch=3
    )
    seeds = sample.blocks[-1].sources[: sample.blocks[-1].num_destinations]
    np.testing.assert_array_equal([seeds[sample.src], seeds[sample.dst]], [src, dst])
    pairs = list(zip(src.tolist(), dst.tolist(), strict=True))
    lacking = without(graph, {*pairs, *[pair[::-1] for pair in pairs]})
    expected = lt.NeighborSampler(lacking, [fanout] * 2, replace=replace).sample(seeds, epoch=3)
    assert contents(sample.blocks) == contents(expected)

    rows, key = rows_of(graph), int(stream_key(0, 3, NEGATIVES, HOMOGENEOUS))
    for (u, v), drawn in zip(pairs, seeds[sample.negatives].tolist(), strict=True):
        allowed = [u not in row and node not in (u, v) for node, row in enumerate(rows)]
        assert drawn == reference.negatives(u, v, allowed, 2, key)


def test_typed_target_edges_hide_their_reverses_and_nothing_else():
    graphs = typed_graph()
    users, films = (ids[:40] for ids in random_edges(30, 50, 300))
    sample = lt.NeighborSampler(graphs, [-1, -1]).sample_edges(users, films, relation=RATES)
    pairs = set(zip(users.tolist(), films.tolist(), strict=True))
    hidden = {RATES: pairs, RATED: {pair[::-1] for pair in pairs}, FOLLOWS: set()}
    for block, relation in itertools.product(sample.blocks, graphs):
        rows, kind = rows_of(without(graphs[relation], hidden[relation])), relation[2]
        nodes = block.sources[kind][: block.num_destinations[kind]]
        assert rows_of(block.global_graph[relation]) == [rows[node] for node in nodes]
    ids, raters = sample.blocks[-1].sources, rows_of(graphs[RATES])
    np.testing.assert_array_equal(
        [ids["user"][sample.src], ids["film"][sample.dst]], [users, films]
    )
    for user, (film,) in zip(users, ids["film"][sample.negatives], strict=True):
        assert user not in raters[film]


def negatives_of(graph, src, dst, count, relation=None):
    sample = lt.NeighborSampler(graph, [1]).sample_edges(
        src, dst, negatives=count, relation=relation
    )
    ids = sample.blocks[-1].sources
    return (ids[relation[2]] if relation else ids)[sample.negatives].tolist()


@pytest.mark.parametrize("relation", [None, FOLLOWS, RATES])
def test_held_out_edges_are_no_negatives(relation):
    graph = lt.Graph.from_edges([3], [4], num_nodes=5)
    graph = {relation: graph} if relation else graph
    drawn = list(map(set, negatives_of(graph, [0, 0, 1, 3, 4], [1, 2, 3, 4, 2], 300, relation)))
    if relation == RATES:  # User 1 is not film 1.
        assert drawn == [{0, 3, 4}, {0, 3, 4}, {0, 1, 2, 4}, {0, 1, 2, 3}, {0, 1, 3, 4}]
    else:  # The graph has 3 -> 4 one way only, so 3 stays a negative of 4.
        assert drawn == [{3, 4}, {3, 4}, {2, 4}, {0, 2}, {0, 1, 3}]


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=20))
def test_negatives_of_any_batch_match_the_reference(pairs):
    graph, key = random_graph(30, 300), int(stream_key(0, 0, NEGATIVES, HOMOGENEOUS))
    edges = {(u, v) for v, row in enumerate(rows_of(graph)) for u in row}
    for (u, v), drawn in zip(pairs, negatives_of(graph, *np.array(pairs).T, 20), strict=True):
        allowed = [reference.is_negative(u, node, edges, set(pairs), True) for node in range(30)]
        assert drawn == reference.negatives(u, v, allowed, 20, key)


def test_a_batch_may_leave_a_source_without_negatives():
    graph = lt.Graph.from_edges([0], [1], num_nodes=4)
    with pytest.raises(ValueError, match=r"src\[0\] is 0, .*this batch.*no negatives"):
        negatives_of(graph, [0, 0], [2, 3], 1)
    assert negatives_of(graph, [0, 0], [2, 3], 0) == [[], []]


PAIR = lt.Graph.from_csr([0, 1, 2], [1, 0])
WIDE = lt.Graph.from_csr([0, 1], [2], num_sources=3)


@pytest.mark.parametrize(
    ("graph", "fanouts", "message"),
    [
        (np.eye(2), [1], "must be a Graph"),
        ({}, [1], "must be a Graph"),
        (WIDE, [1], "bipartite; name its node types"),
        ({"rates": WIDE}, [1], "three strings"),
        ({RATES: WIDE, RATED: WIDE}, [1], "elsewhere there are"),
        (PAIR, 5, "must be a list"),
        (PAIR, [], "is empty"),
        (PAIR, [1, -2], r"fanouts\[1\] must be at least -1"),
        (PAIR, [1.5], "must be an integer"),
        (PAIR, {RATES: [1]}, "has no relations"),
        ({RATES: WIDE}, {RATED: [1]}, "in only one"),
        ({RATES: PAIR, RATED: PAIR}, {RATES: [1], RATED: [1, 1]}, "same number of hops"),
    ],
)
def test_bad_samplers_are_refused(graph, fanouts, message):
    with pytest.raises((TypeError, ValueError), match=message):
        lt.NeighborSampler(graph, fanouts)


@pytest.mark.parametrize(
    ("is_typed", "call", "message"),
    [
        (False, lambda s: s.sample([0, 2]), r"nodes\[1\] is 2"),
        (False, lambda s: s.sample([-1]), "numbered from 0"),
        (False, lambda s: s.sample([0.0]), "must hold integers"),
        (False, lambda s: s.sample([1, 0, 1]), r"nodes\[2\] is 1, and so is nodes\[0\]"),
        (False, lambda s: s.sample({"user": [0]}), "must be an array"),
        (False, lambda s: s.sample([0], epoch=-1), "epoch must be at least 0"),
        (False, lambda s: s.sample_edges([0], [1, 1]), "one of each"),
        (False, lambda s: s.sample_edges([0], [1]), "has no negatives"),
        (False, lambda s: s.sample_edges([0], [1], relation=RATES), "omit it"),
        (True, lambda s: s.sample([0]), "must be a dict"),
        (True, lambda s: s.sample({"actor": [0]}), "has the type 'actor'"),
        (True, lambda s: s.sample_edges([0], [1]), "relation must be one of"),
    ],
)
def test_bad_calls_are_refused_and_leave_the_sampler_usable(is_typed, call, message):
    sampler = lt.NeighborSampler({FOLLOWS: PAIR} if is_typed else PAIR, [1])
    with pytest.raises((TypeError, ValueError), match=message):
        call(sampler)
    (block,) = sampler.sample({"user": [1]} if is_typed else [1])
    assert (block.sources["user"] if is_typed else block.sources).tolist() == [1, 0]


def test_tensors_in_give_tensors_out():
    import torch

    graph = lt.Graph.from_edges([0, 1, 2, 3], [1, 2, 3, 4])
    (block,) = lt.NeighborSampler(graph, [2]).sample(torch.tensor([2]))
    assert torch.equal(block.sources, torch.tensor([2, 1]))
    block.sources[0] = 10**12  # The block's graphs keep ids of their own.
    x = np.arange(5, dtype=np.float32)[:, None].repeat(20, 1)
    assert lt.aggregate(block.global_graph, x, reduce="gcn")[0, 0] == 1.5

    relation = ("a", "to", "a")
    sampler = lt.NeighborSampler({relation: graph}, [2])
    (block,), *rows = sampler.sample_edges(torch.tensor([0]), torch.tensor([1]), relation=relation)
    assert all(isinstance(ids, torch.Tensor) for ids in (block.sources["a"], *rows))
