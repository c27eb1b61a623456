import inspect
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric import EdgeIndex, loader, nn
from torch_geometric.data import Data, HeteroData
from torch_geometric.testing import MyFeatureStore, MyGraphStore
from torch_geometric.transforms import ToSparseTensor
from torch_geometric.utils import coalesce, subgraph, to_undirected

from graphs import random_edges
from longtail.graph.sampling import reference
from longtail.graph.sampling.arguments import HOMOGENEOUS
from longtail.graph.sampling.keys import stream_key
from longtail.pyg import LinkNeighborLoader, NeighborLoader

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")

NODES = 40
EDGES = torch.tensor(np.stack(random_edges(NODES, NODES, 120, hub=20)), dtype=torch.int64)
COUNT, SWAP = EDGES.shape[1], torch.tensor([[0, 1], [1, 0]])
RATES, RATED = ("user", "rates", "film"), ("film", "rev_rates", "user")


def plain_data(edges=EDGES):
    generator, ids = torch.Generator().manual_seed(0), torch.arange(edges.shape[1])
    return Data(
        torch.randn(NODES, 3, generator=generator), edges, ids[:, None] * 10,
        time=torch.arange(NODES) * 7 % 11, edge_time=ids * 5 % 11, edge_weight=ids % 3 / 2,
    )  # fmt: skip


def typed_data():
    data, ids = HeteroData(), torch.arange(COUNT)
    data["user"].x, data["film"].x = torch.randn(NODES, 3), torch.randn(NODES + 3, 3)
    data["tag"].num_nodes = 2
    data[RATES].edge_index, data[RATED].edge_index = EDGES, EDGES.flip(0)
    data[RATES].time = data[RATED].time = ids * 5 % 11
    return data


def first(batches):
    return next(iter(batches))


@pytest.mark.parametrize("ours", [NeighborLoader, LinkNeighborLoader])
def test_the_loaders_are_pygs_with_its_arguments(ours):
    theirs = getattr(loader, ours.__name__)
    found = [inspect.signature(each).parameters.values() for each in (ours, theirs)]
    assert issubclass(ours, theirs)
    assert [(p.name, p.default) for p in found[0]] == [(p.name, p.default) for p in found[1]]


@given(
    st.lists(st.integers(0, NODES - 1), min_size=1, max_size=5),
    st.lists(st.integers(-1, 4), max_size=3),
    st.booleans(),
    st.booleans(),
    st.sampled_from([None, "edge_weight", "time", "edge_time"]),
    st.sampled_from(["uniform", "last"]),
)
def test_a_batch_equals_the_reference(seeds, fanouts, replace, disjoint, bias, strategy):
    data, is_timed, now = plain_data(), bias in ("time", "edge_time"), torch.tensor([9, 3, 6, 0, 3])
    options = {"time_attr": bias, "input_time": now[: len(seeds)]} if is_timed else {}
    batches = NeighborLoader(
        data, fanouts, seeds, replace=replace, disjoint=disjoint, temporal_strategy=strategy,
        weight_attr=None if is_timed else bias, **options,
    )  # fmt: skip
    torch.manual_seed(0)
    seed = int(torch.randint(2**63 - 1, ()))
    torch.manual_seed(0)
    batch, disjoint = batches(list(range(len(seeds)))), disjoint or is_timed

    exists = data.time[EDGES[0]] if bias == "time" else data.edge_time
    nodes, edges = [(v, i * disjoint) for i, v in enumerate(seeds)], []
    node_counts, edge_counts = [len(nodes)], []
    for hop, fanout in enumerate(fanouts):
        key, known, before = int(stream_key(seed, 0, hop, HOMOGENEOUS)), len(nodes), len(edges)
        for place in range(known - node_counts[-1], known):
            node, group = nodes[place]
            row = (EDGES[1] == node).nonzero()[:, 0].tolist()
            draw = reference.stream_name(node, group), fanout, replace, key
            if is_timed:
                row = reference.past(row, exists[row].tolist(), now[group], fanout, strategy)
            if bias == "edge_weight":
                row = reference.weighted_neighbors(row, data.edge_weight[row].tolist(), *draw)
            for edge in row if bias == "edge_weight" else reference.neighbors(row, *draw):
                if (source := (int(EDGES[0, edge]), group)) not in nodes:
                    nodes.append(source)
                edges.append([nodes.index(source), place, edge])
        node_counts.append(len(nodes) - known)
        edge_counts.append(len(edges) - before)

    assert batch.n_id.tolist() == [node for node, _ in nodes]
    assert torch.vstack([batch.edge_index, batch.e_id]).T.tolist() == edges
    assert (batch.num_sampled_nodes, batch.num_sampled_edges) == (node_counts, edge_counts)
    assert batch.batch.tolist() == [g for _, g in nodes] if disjoint else batch.batch is None
    assert torch.equal(batch.x, data.x[batch.n_id])
    assert torch.equal(batch.edge_attr, data.edge_attr[batch.e_id])
    assert (batch.batch_size, batch.input_id.tolist()) == (len(seeds), list(range(len(seeds))))
    if is_timed:
        assert (exists[batch.e_id] <= batch.seed_time[batch.batch[batch.edge_index[1]]]).all()


@pytest.mark.parametrize("disjoint", [False, True])
def test_trimmed_layers_give_the_whole_graphs_result(disjoint):
    data, model = plain_data(), nn.GraphSAGE(3, 4, 3)
    for batch in NeighborLoader(data, [-1] * 3, disjoint=disjoint, batch_size=17, shuffle=True):
        out = model(
            batch.x, batch.edge_index, num_sampled_nodes_per_hop=batch.num_sampled_nodes,
            num_sampled_edges_per_hop=batch.num_sampled_edges,
        )  # fmt: skip
        torch.testing.assert_close(out[: batch.batch_size], model(data.x, EDGES)[batch.input_id])


def test_induced_and_bidirectional_subgraphs():
    found = {}
    for kind in ("directional", "induced", "bidirectional"):
        torch.manual_seed(0)
        batches = NeighborLoader(
            plain_data(), [2, 2], subgraph_type=kind, weight_attr="edge_weight"
        )
        found[kind] = batches([1, 7, 3])
        assert torch.equal(found[kind].n_id, found["directional"].n_id)
    both_ways = to_undirected(found["directional"].edge_index)
    assert torch.equal(coalesce(found["bidirectional"].edge_index), both_ways)
    induced = found["induced"]
    _, expected = subgraph(induced.n_id, EDGES, torch.arange(COUNT), num_nodes=NODES)
    assert sorted(induced.e_id.tolist()) == expected.tolist()
    assert torch.equal(induced.n_id[induced.edge_index], EDGES[:, induced.e_id])


def test_typed_batches_follow_each_relations_fanouts():
    data = typed_data()
    batch = NeighborLoader(data, {RATES: [2, 9], RATED: [9, -1]}, "film")([1, 4])
    for key in (RATES, RATED):
        sources, destinations = batch[key].edge_index
        ids = torch.stack([batch[key[0]].n_id[sources], batch[key[2]].n_id[destinations]])
        assert torch.equal(ids, data[key].edge_index[:, batch[key].e_id])
    users, films = batch["user"].n_id, batch["film"].n_id
    drawn = int(EDGES[1].bincount()[[1, 4]].clamp(max=2).sum())
    assert batch[RATES].num_sampled_edges == [drawn, 0]
    assert batch[RATED].num_sampled_edges == [0, torch.isin(EDGES[0], users).sum()]
    assert batch["film"].num_sampled_nodes == [2, 0, len(films) - 2]
    assert batch["user"].num_sampled_nodes == [0, len(users), 0]
    assert (batch["tag"].num_nodes, batch["film"].batch_size) == (0, 2)


@pytest.mark.parametrize("mode", ["binary", "triplet"])
def test_links_see_only_their_own_past(mode):
    data = typed_data()
    now, negatives = data[RATES].time - 1, {"mode": mode, "amount": 2}
    for batch in LinkNeighborLoader(
        data, [3, 3], RATES, edge_label_time=now, time_attr="time", neg_sampling=negatives,
        batch_size=50, shuffle=True,
    ):  # fmt: skip
        ids, users, films = batch[RATES].input_id, batch["user"], batch["film"]
        if mode == "binary":
            src, dst = batch[RATES].edge_label_index[:, : len(ids)]
            assert batch[RATES].edge_label.tolist() == [1] * len(ids) + [0] * 2 * len(ids)
        else:
            src, dst = users.src_index, films.dst_pos_index
            assert films.dst_neg_index.shape == (len(ids), 2)
        assert torch.equal(torch.stack([users.n_id[src], films.n_id[dst]]), EDGES[:, ids])
        for key in (RATES, RATED):
            links = batch[key[2]].batch[batch[key].edge_index[1]]
            assert torch.equal(links, batch[key[0]].batch[batch[key].edge_index[0]])
            assert len(links) > 0
            assert (batch[key].time <= now[ids][links]).all()


@pytest.mark.parametrize("mode", ["binary", "triplet"])
@pytest.mark.parametrize(
    ("times", "now"),
    [([0, 5], 4), ([0, 2**30 + 1], 2.0**30), ([0, 2.0**30], 2**30 - 1), ([0, 2**60 + 1], 2.0**60)],
)
def test_negatives_exist_at_their_links_time(times, now, mode):
    data = Data(edge_index=EDGES, time=torch.tensor(times).repeat(NODES // 2), num_nodes=NODES)
    now = torch.tensor([now, now * 0])[torch.arange(COUNT) % 2]
    options = {"edge_label_time": now, "time_attr": "time", "neg_sampling": mode}
    batch = first(LinkNeighborLoader(data, [2], batch_size=COUNT, **options))
    if mode == "binary":
        negatives, found, now = (
            batch.edge_label_index[:, COUNT:],
            batch.edge_label_time,
            now.repeat(2),
        )
    else:
        negatives, found = batch.dst_neg_index, batch.seed_time
    assert batch.time[negatives].max() == 0
    torch.testing.assert_close(found, now, rtol=0, atol=0)


def test_stores_are_sampled_by_their_nodes_times_or_refused():
    features, edges = MyFeatureStore(), MyGraphStore()
    features.put_tensor(torch.tensor([3, 1, 9]), group_name="a", attr_name="time", index=None)
    ends = torch.tensor([1, 2]), torch.tensor([0, 0])
    edges.put_edge_index(ends, ("a", "to", "a"), "coo", is_sorted=True, size=(3, 3))
    stores, seeds = (features, edges), ("a", torch.tensor([0]))
    assert NeighborLoader(stores, [-1], seeds, time_attr="time")([0])["a"].n_id.tolist() == [0, 1]
    with pytest.raises(ValueError, match="no such times of nodes"):
        NeighborLoader(stores, [-1], seeds, time_attr="year")


def test_a_bidirectional_batch_of_int32_edges_may_have_many_nodes():
    count, edges = 50_000, torch.tensor([[49_999, 1], [49_998, 0]])
    data = Data(edge_index=edges.int(), num_nodes=count)
    batch = NeighborLoader(data, [1], subgraph_type="bidirectional")(torch.arange(count))
    assert batch.edge_index.tolist() == [[1, 0, 49_999, 49_998], [0, 1, 49_998, 49_999]]


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}])
def test_torchs_seed_fixes_the_samples_and_each_batch_and_epoch_has_new_ones(options):
    data = Data(edge_index=torch.stack([torch.arange(999), torch.zeros(999).long()]), num_nodes=999)
    batches = NeighborLoader(data, [5], [0] * 4, **options)

    def epoch():
        return [tuple(batch.n_id.tolist()) for batch in batches]

    torch.manual_seed(3)
    samples = epoch() + epoch()
    assert len(set(samples)) == 8
    torch.manual_seed(3)
    assert epoch() == samples[:4]


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo])
@pytest.mark.parametrize("keeps_list", [False, True])
def test_a_sparse_adj_t_gives_batches_with_one(layout, keeps_list):
    listed = plain_data(coalesce(EDGES, sort_by_row=False))
    data = ToSparseTensor(remove_edge_index=not keeps_list, layout=layout)(listed)
    batches = NeighborLoader(data, [-1, 2], transform=lambda batch: (batch, batch.adj_t))
    batch, matrix = batches([9, 1, 4])
    assert ("edge_index" in batch, "edge_index" in data) == (keeps_list, keeps_list)
    torch.sparse_csr_tensor(
        matrix.crow_indices(), matrix.col_indices(), matrix.values(), check_invariants=True
    )
    torch.testing.assert_close((matrix @ batch.x)[:3], (data.adj_t @ data.x)[[9, 1, 4]])
    ends = matrix.to_sparse_coo().indices().flip(0)
    assert torch.equal(batch.n_id[ends], listed.edge_index[:, batch.e_id])
    assert torch.equal(batch.edge_attr, listed.edge_attr[batch.e_id])


@pytest.mark.parametrize("kind", ["directional", "bidirectional"])
def test_typed_matrices_equal_the_lists(kind):
    data, found = typed_data(), []
    for store in data.edge_stores:
        del store.time
        store.edge_index = coalesce(store.edge_index, sort_by_row=False)
    for each in (data, ToSparseTensor()(data)):
        torch.manual_seed(0)
        found.append(NeighborLoader(each, [3, 2], "film", subgraph_type=kind)([1, 4]))
    for key in (RATES, RATED):
        matrix = found[1][key].adj_t
        assert matrix.shape == found[0][key].size()[::-1]
        assert torch.equal(matrix.to_dense().T.nonzero().T, coalesce(found[0][key].edge_index))


@pytest.mark.parametrize("edges", [EDGES.int(), EdgeIndex(EDGES), EDGES.T.contiguous().T])
def test_other_forms_of_edge_index_and_a_pickled_sampler_give_the_same_batch(edges):
    sampler = pickle.loads(pickle.dumps(NeighborLoader(plain_data(edges), [-1]).node_sampler))
    batch = NeighborLoader(plain_data(edges), [], neighbor_sampler=sampler)([1, 2])
    assert batch.edge_index.dtype == edges.dtype
    assert (
        batch.edge_index.tolist() == NeighborLoader(plain_data(), [-1])([1, 2]).edge_index.tolist()
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_nodes": [NODES]}, "only 40 such nodes"),
        ({"num_neighbors": [1.5]}, r"num_neighbors\[0\] must be an integer"),
        ({"num_neighbors": {RATES: [1]}}, "has no edge types"),
        ({"time_attr": "age"}, "no nodes or edges have"),
        ({"time_attr": "edge_time"}, "pass input_time"),
        ({"time_attr": "time", "input_nodes": [1], "input_time": torch.ones(2)}, "2 values for 1"),
        ({"input_nodes": torch.ones(NODES, dtype=torch.uint8)}, "make a mask .bool"),
        ({"num_neighbors": 5}, "num_neighbors must be a list"),
        ({"weight_attr": "time"}, "data.time must have the shape"),
        ({"weight_attr": "age"}, "no edges have"),
        ({"weight_attr": "edge_weight", "time_attr": "time"}, "either weighted or temporal"),
        ({"subgraph_type": "induced", "disjoint": True}, "would join"),
        ({"data": plain_data(EDGES + 9)}, r"in the edges of data, src\[\d+\] is 4"),
        ({"data": Data(edge_index=SWAP, adj_t=(1 - torch.eye(2)).to_sparse())}, "their order"),
        ({"data": Data(adj_t=torch.eye(3), num_nodes=3)}, "dense adj_t"),
        ({"data": Data(adj_t=torch.eye(3).to_sparse(), edge_attr=torch.ones(4))}, "has 3 entries"),
    ],
)
def test_bad_loaders_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        first(NeighborLoader(**{"data": plain_data(), "num_neighbors": [1], **options}))


def test_a_numpy_mask_is_a_mask():
    mask = np.arange(NODES) % 9 == 2
    batch = first(NeighborLoader(plain_data(), [1], mask, batch_size=NODES))
    assert batch.n_id[: batch.batch_size].tolist() == np.flatnonzero(mask).tolist()
    data = typed_data()
    mask = np.arange(data[RATES[0]].num_nodes) == 3
    batch = first(NeighborLoader(data, [1], (RATES[0], mask), batch_size=NODES))[RATES[0]]
    assert batch.n_id[: batch.batch_size].tolist() == [3]


def test_links_and_labels_that_do_not_fit_are_refused():
    data = plain_data()
    with pytest.raises(ValueError, match=r"edge_label_index must have the shape \(2, links\)"):
        LinkNeighborLoader(data, [1], data.edge_index.T)
    with pytest.raises(ValueError, match="edge_label has 5 values for 4 input edges"):
        LinkNeighborLoader(data, [1], data.edge_index[:, :4], torch.ones(5))
