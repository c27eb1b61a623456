"""MindSpore's tensors through the public functions: called, and compiled by `mindspore.jit`."""

import mindspore
import numpy as np
import pytest
import scipy.special
from mindspore import Tensor, ops

import longtail as lt
import plain_mindspore as plain
from graphs import REDUCTIONS, random_edges
from longtail.embedding import reference as embedding_reference
from longtail.graph import reference
from plain_mindspore import assert_close, random, with_gradients

NODES, EDGES, WIDTH, OUTPUTS = 37, 211, 19, 7
SRC, DST = random_edges(NODES, NODES, EDGES, hub=40)
GRAPH = lt.Graph.from_edges(SRC, DST, num_nodes=NODES)


@pytest.fixture(params=["called", "compiled"])
def wrap(request):
    return mindspore.jit if request.param == "compiled" else lambda function: function


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_aggregate(wrap, reduce):
    def ours(x, weights):
        return lt.aggregate(GRAPH, x, reduce=reduce, edge_weights=weights)

    def theirs(x, weights):
        return plain.aggregate(SRC, DST, NODES, x, reduce, weights)

    x, weights = random(NODES, WIDTH), random(EDGES)
    found = with_gradients(wrap(ours), (x, weights))
    assert_close(found, with_gradients(theirs, (x, weights)))
    expected = reference.aggregate(SRC, DST, NODES, x.asnumpy(), reduce, weights.asnumpy())
    assert_close(found[0], expected)


@pytest.mark.parametrize(
    ("reduce", "normalize", "activation"), [("mean", False, "relu"), ("gcn", True, None)]
)
def test_sage_on_a_bipartite_graph(wrap, reduce, normalize, activation):
    src, dst = random_edges(NODES, 13, EDGES)
    graph = lt.Graph.from_edges(src, dst, num_nodes=(NODES, 13))

    def ours(x, roots, weights, weight, self_weight, bias):
        return lt.sage(
            graph, (x, roots), weight, reduce=reduce, self_weight=self_weight, bias=bias,
            edge_weights=weights, normalize=normalize, activation=activation,
        )  # fmt: skip

    def theirs(x, roots, weights, weight, self_weight, bias):
        out = plain.aggregate(src, dst, 13, x, reduce, weights, roots) @ weight
        return plain.finish(out + roots @ self_weight + bias, normalize, activation)

    shapes = (NODES, WIDTH), (13, WIDTH), (EDGES,), (WIDTH, OUTPUTS), (WIDTH, OUTPUTS), (OUTPUTS,)
    inputs = [random(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    assert_close(with_gradients(wrap(ours), inputs), with_gradients(theirs, inputs))


@pytest.mark.parametrize("options", [{}, {"dropout": 0.3, "seed": 2**63 - 1}])
def test_attention_on_a_bipartite_graph(wrap, options):
    src, dst = random_edges(NODES, 13, EDGES)
    graph = lt.Graph.from_edges(src, dst, num_nodes=(NODES, 13))
    even = src, dst, np.zeros((NODES, 3)), np.zeros((13, 3))
    factors = reference.attention_weights(*even, **options) / reference.attention_weights(*even)

    def ours(x, sources, destinations):
        return lt.attention(graph, x, sources, destinations, negative_slope=0.1, **options)

    def theirs(x, sources, destinations):
        return plain.attention(src, dst, x, sources, destinations, 0.1, np.float32(factors))

    inputs = random(NODES, 3, 7), random(NODES, 3), random(13, 3)
    assert_close(with_gradients(wrap(ours), inputs), with_gradients(theirs, inputs))


def test_attention_in_a_cell(mode):
    class Model(mindspore.nn.Cell):
        def construct(self, x, scores, graph):
            return lt.attention(graph, x, scores, scores)

    def theirs(x, scores):
        return plain.attention(SRC, DST, x, scores, scores, 0.2, np.float32(1))

    model, inputs = Model(), (random(NODES, 3, 7), random(NODES, 3))
    found = [model(*inputs, GRAPH), *mindspore.grad(model, (0, 1))(*inputs, GRAPH)]
    mindspore.set_context(mode=mindspore.PYNATIVE_MODE)
    assert_close(found, [theirs(*inputs), *mindspore.grad(theirs, (0, 1))(*inputs)])


def test_attention_follows_each_calls_seed_and_keeps_float64(wrap):
    def ours(x, scores, seed):
        return lt.attention(GRAPH, x, scores, scores, negative_slope=0.1, dropout=0.3, seed=seed)

    call, inputs = wrap(ours), [random(NODES, *s, dtype=np.float64) for s in [(3, 7), (3,)]]
    for seed in (1, 2):
        assert_close(call(*inputs, seed), ours(*(v.asnumpy() for v in inputs), seed), 1e-14)


def test_attention_refuses_a_tensor_as_its_seed(wrap):
    def ours(x, scores, seed):
        return lt.attention(GRAPH, x, scores, scores, dropout=0.5, seed=seed)

    with pytest.raises(TypeError, match="seed must be a Python integer"):
        wrap(ours)(random(NODES, 3, 7), random(NODES, 3), Tensor([1]))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bag(wrap, mode):
    hasher, bounds = lt.Hasher(23), np.array([0, 0, 1, 30, 41])
    ids = np.random.default_rng(0).integers(-(2**63), 2**63, 41)

    def ours(table, factors, ids, offsets):
        return lt.embedding_bag(
            table, ids, offsets, hasher=hasher, mode=mode, per_sample_weights=factors,
            include_last_offset=True,
        )  # fmt: skip

    def theirs(table, factors):
        bags = np.repeat(np.arange(4), np.diff(bounds))
        return plain.aggregate(hasher(ids), bags, 4, table, mode, factors)

    table, factors = random(23, WIDTH), random(41)
    found = with_gradients(wrap(ours), (table, factors, Tensor(ids), Tensor(bounds)))[:3]
    assert_close(found, with_gradients(theirs, (table, factors)))
    arguments = table.asnumpy(), hasher(ids), bounds, mode, factors.asnumpy()
    assert_close(found[0], embedding_reference.embedding_bag(*arguments))


def test_hasher(wrap):
    hasher, ids = lt.Hasher(1009), np.arange(-7, 8).reshape(3, 5) * 2**59

    def hashes(ids):
        pairs = hasher.with_signs(ids) + hasher.with_fingerprints(ids)
        return hasher(ids), hasher.cross(ids, ids), *pairs

    for found, expected in zip(wrap(hashes)(Tensor(ids)), hashes(ids), strict=True):
        assert found.asnumpy().dtype == expected.dtype
        assert found.tolist() == expected.tolist()


def test_a_hasher_takes_mindspores_types():
    with pytest.raises(TypeError, match="narrower than this Hasher's id_dtype int64"):
        lt.Hasher(9, id_dtype=mindspore.int64)(Tensor([1], mindspore.int32))


def test_special_functions(wrap):
    def ours(x):
        return lt.special.j0(x) + lt.special.log10(x)

    x = np.linspace(0.5, 30, 21, dtype=np.float32).reshape(3, 7)
    assert_close(wrap(ours)(Tensor(x)), scipy.special.j0(x) + np.log10(x))
    slopes = -scipy.special.j1(x) + 1 / (x * np.log(10))
    assert_close(mindspore.grad(wrap(ours))(Tensor(x)), slopes)


@pytest.mark.parametrize(
    ("dtype", "tolerance", "is_compiled"),
    [(mindspore.float64, 1e-6, True), (mindspore.float16, 2e-3, True),
     (mindspore.float16, 2e-3, False), (mindspore.bfloat16, 2e-2, False)],
    ids=str,
)  # fmt: skip
def test_types_are_kept(dtype, tolerance, is_compiled):
    def ours(x):
        return lt.aggregate(GRAPH, x, reduce="sum")

    x = random(NODES, WIDTH).astype(dtype)
    found = with_gradients(mindspore.jit(ours) if is_compiled else ours, [x])
    assert [part.dtype for part in found] == [dtype, dtype]
    assert_close(found, with_gradients(ours, [x.float()]), tolerance)


def test_views_and_numpy_constants(wrap):
    weight = random(WIDTH, OUTPUTS).asnumpy()

    def ours(x):
        return lt.sage(GRAPH, x.T[1:], weight)

    def theirs(x):
        return plain.aggregate(SRC, DST, NODES, x.T[1:], "mean") @ Tensor(weight)

    inputs = [random(WIDTH, NODES + 1)]
    assert_close(with_gradients(wrap(ours), inputs), with_gradients(theirs, inputs))


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("overwritten", ["input", "result"])
def test_a_residual_in_place_has_the_right_gradient(is_compiled, overwritten):
    def apart(x, weight):
        return x * 2 + lt.sage(GRAPH, x * 2, weight, activation="relu")

    def in_place(x, weight):
        h = x * 2
        out = lt.sage(GRAPH, h, weight, activation="relu")
        if overwritten == "input":
            h += out
            return h
        out += h
        return out

    inputs = random(NODES, WIDTH), random(WIDTH, WIDTH)
    found = with_gradients(mindspore.jit(in_place) if is_compiled else in_place, inputs)
    assert_close(found, with_gradients(apart, inputs))


def test_a_numpy_argument_may_be_refilled_before_the_backward_pass():
    x, weight = random(NODES, WIDTH).asnumpy(), random(WIDTH, OUTPUTS)

    def total(weight, refills):
        buffer = x.copy()
        out = lt.sage(GRAPH, buffer, weight).sum()
        buffer *= not refills
        return out

    assert_close(mindspore.grad(total)(weight, True), mindspore.grad(total)(weight, False))


def test_an_input_without_effect_has_a_zero_gradient():
    def ours(x, roots):
        return lt.aggregate(GRAPH, (x, roots))

    of_roots = with_gradients(ours, [random(NODES, WIDTH), random(NODES, 2)])[2]
    assert of_roots.tolist() == np.zeros((NODES, 2)).tolist()


def test_contiguous_tensors_are_not_copied():
    ids = Tensor(np.arange(5))
    assert np.shares_memory(lt.as_ids(ids).asnumpy(), ids.asnumpy())


def test_functions_without_gradients_give_tensors():
    ids = Tensor([7, 3, 7])
    values, inverse, counts = lt.unique(ids)
    assert (values.tolist(), inverse.tolist(), counts.tolist()) == ([7, 3], [0, 1, 0], [2, 1])
    rows = (table := lt.SlotTable(4)).insert(ids)[0]
    assert rows.tolist() == table.lookup(ids).tolist() == [0, 1, 0]
    graph = lt.Graph.from_edges(Tensor(SRC), Tensor(DST), num_nodes=NODES)
    assert graph.indices.tolist() == GRAPH.indices.tolist()
    sources = lt.NeighborSampler(graph, [2]).sample(ids[:2])[0].sources
    assert sources.tolist() == lt.NeighborSampler(graph, [2]).sample([7, 3])[0].sources.tolist()
    assert all(isinstance(found, Tensor) for found in (values, rows, sources))
    assert str(lt.inspect_ids(ids)) == str(lt.inspect_ids(ids.asnumpy()))


def test_a_slot_table_finds_the_rows():
    (table := lt.SlotTable(3)).insert([50, 60])
    weight = random(3, WIDTH)
    found = lt.embedding_bag(weight, Tensor([[60, 70, 50]]), hasher=table, mode="sum")
    assert_close(found, weight[:2].sum(0, keepdims=True))


def summed(x):
    return lt.aggregate(GRAPH, x * x, reduce="sum")


def summed_plainly(x):
    return plain.aggregate(SRC, DST, NODES, x * x, "sum")


def test_vmap():
    batch = random(3, NODES, WIDTH)
    assert_close(mindspore.vmap(summed)(batch), ops.stack([summed_plainly(x) for x in batch]))


def test_jacrev():
    x, counts = random(NODES, 1), np.zeros((NODES, NODES))
    np.add.at(counts, (DST, SRC), 1)
    assert_close(mindspore.jacrev(summed)(x).reshape(NODES, NODES), 2 * counts * x.asnumpy().T)


def test_vjp():
    x, gradient = random(NODES, WIDTH), random(NODES, WIDTH, seed=1)
    assert_close(*(mindspore.vjp(f, x)[1](gradient) for f in (summed, summed_plainly)))


def test_bytecode_capture():
    captured = mindspore.jit(summed, capture_mode="bytecode")
    for seed in (0, 1):  # The second call would show a result that was kept as a constant.
        inputs = [random(NODES, WIDTH, seed=seed)]
        assert_close(with_gradients(captured, inputs), with_gradients(summed_plainly, inputs))


def test_a_gradient_passes_a_compiled_hasher():
    hasher, ids, table = lt.Hasher(23), Tensor([[5, 2**40, 5]]), random(23, WIDTH)

    def apart(table, ids):
        return lt.embedding_bag(table, hasher(ids), mode="sum")

    counts = np.bincount(hasher(ids.asnumpy()[0]), minlength=23)
    assert_close(mindspore.grad(mindspore.jit(apart))(table, ids), np.tile(counts, (WIDTH, 1)).T)
