"""The Cells, in PyNative and in graph mode."""

import mindspore
import numpy as np
import pytest
from mindspore import Tensor, nn, ops

import longtail as lt
import plain_mindspore as plain
from graphs import random_edges
from longtail.mindspore import HashedEmbeddingBag, SAGEConv
from plain_mindspore import assert_close, random, with_gradients

NODES, EDGES, WIDTH, OUTPUTS = 37, 211, 19, 7
SRC, DST = random_edges(NODES, NODES, EDGES, hub=40)
GRAPH, EDGE_INDEX = lt.Graph.from_edges(SRC, DST, num_nodes=NODES), Tensor(np.stack([SRC, DST]))
IDS = np.random.default_rng(0).integers(-(2**63), 2**63, (NODES, 3))


def in_pynative(function, *arguments):
    mode = mindspore.get_context("mode")
    mindspore.set_context(mode=mindspore.PYNATIVE_MODE)
    found = function(*arguments)
    mindspore.set_context(mode=mode)
    return found


def plainly(conv, src, dst, count, x, roots, weights=None):
    sources = ops.relu(x @ conv.lin.weight.T + conv.lin.bias) if conv.project else x
    reduce = "sum" if conv.aggr == "add" else conv.aggr
    out = plain.aggregate(src, dst, count, sources, reduce, weights, roots) @ conv.lin_l.weight.T
    out = out if conv.lin_l.bias is None else out + conv.lin_l.bias
    out = out + roots @ conv.lin_r.weight.T if conv.root_weight else out
    return plain.finish(out, conv.normalize, conv.activation)


class Bound(nn.Cell):
    """A layer on its edges, so that all its arguments have gradients."""

    def __init__(self, conv, edges, gathered=True):
        super().__init__()
        self.conv, self.edges, self.gathered = conv, edges, gathered

    def construct(self, x, weights=None):
        return self.conv(x, self.edges, edge_weight=weights, gathered=self.gathered)


@pytest.mark.parametrize(
    ("options", "edges"),
    [
        ({"activation": "relu"}, GRAPH),
        ({"aggr": "gcn", "normalize": True}, EDGE_INDEX),
        ({"aggr": "add", "root_weight": False, "bias": False}, np.stack([SRC, DST])),
        ({"aggr": "max", "project": True}, EDGE_INDEX),
    ],
    ids=["mean", "gcn", "add", "pool"],
)
def test_sage_conv(mode, options, edges):
    conv = SAGEConv(WIDTH, OUTPUTS, **options)
    inputs, parameters = (random(NODES, WIDTH), random(EDGES)), conv.trainable_params()

    def theirs(x, weights):
        return plainly(conv, SRC, DST, NODES, x, x, weights)

    found = with_gradients(Bound(conv, edges), inputs, parameters)
    expected = in_pynative(with_gradients, theirs, inputs, parameters)
    assert_close(found, expected)


def test_a_pair_of_features(mode):
    conv, (src, dst) = SAGEConv((WIDTH, 3), OUTPUTS), random_edges(NODES, 13, EDGES)
    x, roots = random(NODES, WIDTH), random(13, 3)
    expected = in_pynative(plainly, conv, src, dst, 13, x, roots)
    assert_close(conv((x, roots), Tensor(np.stack([src, dst]))), expected)


@pytest.mark.parametrize("project", [False, True])
def test_a_block_that_takes_all_neighbours_gives_the_whole_graphs_rows(mode, project):
    conv, seeds = SAGEConv(WIDTH, OUTPUTS, project=project), Tensor([5, 1, 36])
    (block,), inputs = lt.NeighborSampler(GRAPH, [-1]).sample(seeds), [random(NODES, WIDTH)]

    def theirs(x):
        return plainly(conv, SRC, DST, NODES, x, x)[seeds]

    found = with_gradients(Bound(conv, block, False), inputs, conv.trainable_params())
    assert_close(found, in_pynative(with_gradients, theirs, inputs, conv.trainable_params()))


def test_each_call_has_its_own_edges(mode):
    conv, x = SAGEConv(WIDTH, OUTPUTS), random(NODES, WIDTH)
    for seed in range(3):  # Of equal sizes, and each may have the address of the last.
        src, dst = random_edges(NODES, NODES, EDGES, seed=seed)
        expected = in_pynative(plainly, conv, src, dst, NODES, x, x)
        assert_close(conv(x, lt.Graph.from_edges(src, dst, num_nodes=NODES)), expected)
        assert_close(conv(x, Tensor(np.stack([src, dst]))), expected)


def test_no_edges(mode):
    conv, x, none = SAGEConv(WIDTH, OUTPUTS), random(NODES, WIDTH), np.zeros((2, 0), np.int64)
    expected = x.asnumpy() @ conv.lin_r.weight.asnumpy().T + conv.lin_l.bias.asnumpy()
    assert_close(conv(x, Tensor(none)), expected)


def test_bad_values_are_named(mode):
    conv, x = SAGEConv(WIDTH, OUTPUTS), random(NODES, WIDTH)
    with pytest.raises(ValueError, match=r"edge_index\[1\]\[0\] is 37"):
        conv(x, Tensor([[0], [NODES]])).asnumpy()
    with pytest.raises(ValueError, match="x has 3 columns, but the layer's in_channels is 19"):
        conv(random(NODES, 3), GRAPH)
    with pytest.raises(TypeError, match="x is Float64 but the layer's weights are Float32"):
        conv(x.double(), GRAPH)
    with pytest.raises(ValueError, match=r"ids\[0, 1\] is 9, but a ready slot"):
        HashedEmbeddingBag(lt.Hasher(9), 2)(Tensor([[0, 9]]), hashed=True).asnumpy()


def test_bad_options_are_named():
    with pytest.raises(ValueError, match="in_channels must be at least 1, not -1"):
        SAGEConv(-1, 2)
    with pytest.raises(ValueError, match="aggr 'lstm' has no fused kernel"):
        SAGEConv(2, 2, "lstm")
    with pytest.raises(TypeError, match="dtype must be MindSpore's float32"):
        SAGEConv(2, 2, dtype=mindspore.int32)
    with pytest.raises(TypeError, match=r"hasher must be a Hasher, .* not SlotTable"):
        HashedEmbeddingBag(lt.SlotTable(4), 2)


def test_embedding_bag_with_fields_and_padding(mode):
    hasher, ids = lt.Hasher(23), np.where(IDS % 4 == 0, 0, IDS)
    bag = HashedEmbeddingBag(hasher, WIDTH, fields=["a", "b", "c"], padding_id=0)
    slots = np.stack([hasher.for_field(n)(ids[:, i]) for i, n in enumerate(bag.fields)], axis=1)

    def theirs(unused):
        return plain.aggregate(slots[ids != 0], np.nonzero(ids)[0], NODES, bag.weight, "mean")

    found = with_gradients(bag, [Tensor(ids)], [bag.weight])
    expected = in_pynative(with_gradients, theirs, [Tensor(ids)], [bag.weight])
    assert_close(found[::2], expected[::2])
    assert_close(bag(Tensor(np.where(ids == 0, -1, slots)), hashed=True), expected[0])


def test_identity_takes_dense_ids_alone(mode):
    bag = HashedEmbeddingBag(lt.Hasher(23, recipe="identity"), WIDTH, mode="sum", padding_id=23)
    assert_close(bag(Tensor([[0, 23, 22]])), bag.weight.asnumpy()[None, [0, 22]].sum(1))
    with pytest.raises(ValueError, match=r"ids\[0, 1\] is -1, but the recipe 'identity'"):
        bag(Tensor([[0, -1, 22]])).asnumpy()


def test_text_ids(mode):
    bag = HashedEmbeddingBag(lt.Hasher(23), WIDTH, mode="sum")
    rows = bag.weight.asnumpy()[bag.hasher(["red", "shoes", "hat"])]
    assert_close(bag(["red", "shoes", "hat"], [0, 2]), np.add.reduceat(rows, [0, 2]))


def test_first_values():
    weight = HashedEmbeddingBag(lt.Hasher(999), 30, init_std=0.25).weight.asnumpy()
    assert (weight.mean(), weight.std()) == pytest.approx((0, 0.25), abs=0.01)
    conv = SAGEConv(100, 100)
    assert 0.099 < np.abs(conv.lin_l.weight.asnumpy()).max() <= 0.1
    assert conv.lin_l.weight.tolist() != conv.lin_r.weight.tolist()


class Model(nn.Cell):
    def __init__(self):
        super().__init__()
        self.bag = HashedEmbeddingBag(lt.Hasher(211, seed=5), WIDTH, fields=3)
        self.convs = nn.CellList([SAGEConv(WIDTH, OUTPUTS, "max", project=True, normalize=True)])
        self.head = nn.Dense(OUTPUTS, 1)

    def construct(self, ids, graph):
        return self.head(self.convs[0](self.bag(ids), graph))


class Loss(nn.Cell):
    def __init__(self, model):
        super().__init__()
        self.model, self.targets = model, random(NODES, 1)

    def construct(self, ids, graph):
        return ((self.model(ids, graph) - self.targets) ** 2).mean()


def losses_of(model):
    step = nn.TrainOneStepCell(Loss(model), nn.Adam(model.trainable_params(), 0.05))
    return [float(step(Tensor(IDS), GRAPH)) for _ in range(30)]


def test_both_modes_train_alike_from_a_checkpoint():
    first, second = Model(), Model()
    mindspore.save_checkpoint(first, "model.ckpt")
    assert mindspore.load_param_into_net(second, mindspore.load_checkpoint("model.ckpt")) == (
        [],
        [],
    )
    losses = losses_of(first)
    mindspore.set_context(mode=mindspore.GRAPH_MODE)
    assert losses_of(second)[:8] == pytest.approx(losses[:8], rel=1e-3)
    assert losses[-1] < losses[0] / 4


def test_a_saved_model_is_served():
    lt.save_model(model := Model(), "model.safetensors")
    served = lt.load_model("model.safetensors")
    assert set(served) == {"bag", "convs.0", "head.weight", "head.bias"}
    rows = served["convs.0"](served["bag"](IDS), GRAPH)
    expected = rows @ served["head.weight"].T + served["head.bias"]
    assert isinstance(expected, np.ndarray)
    assert_close(model(Tensor(IDS), GRAPH), expected)


def test_a_bfloat16_table_is_served():
    bag = HashedEmbeddingBag(lt.Hasher(23), WIDTH, dtype=mindspore.bfloat16)
    lt.save_model({"bag": bag}, "model.safetensors")
    assert_close(bag(Tensor(IDS)), lt.load_model("model.safetensors")["bag"](IDS), 0)


def test_recompute(mode):
    conv, inputs = SAGEConv(WIDTH, OUTPUTS, activation="relu"), [random(NODES, WIDTH)]
    expected = in_pynative(with_gradients, Bound(conv, GRAPH), inputs, conv.trainable_params())
    (again := Bound(conv, GRAPH)).recompute()

    def outer(x):
        return again(x)

    assert_close(with_gradients(outer, inputs, conv.trainable_params()), expected)
