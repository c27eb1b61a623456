"""What a tool cannot follow is refused, by the tool's name."""

import sys

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.export import Dim
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import prune

import longtail as lt
from longtail.frontends.torch.tools import is_inside_compiled
from support import onnx_session, torchscript
from twins import DIM, GRAPH, HASHER, NODES, Calling

pytestmark = pytest.mark.filterwarnings("ignore")  # torch warns of its own tools.


@lt.simt.function
def twice(x: np.float32) -> np.float32:
    return x + x


IDS, X = torch.arange(4), torch.rand(NODES, DIM)
CONV = lt.nn.SAGEConv(DIM, DIM)
BARE_CALLS = {
    "unique": (lambda ids: lt.unique(ids)[1], IDS),
    "as_ids": (lambda ids: lt.as_ids(ids), IDS),
    "SlotTable.lookup": (lambda ids: lt.SlotTable(4).lookup(ids), IDS),
    "from_edges": (lambda ids: lt.aggregate(lt.Graph.from_edges(ids, ids), X[:4]), IDS),
    "sample": (lambda ids: lt.NeighborSampler(GRAPH, [2]).sample(ids)[0].sources, IDS),
    "hash into out": (lambda ids: HASHER(ids, out=torch.empty(4, dtype=torch.int32)), IDS),
    "aggregate into out": (lambda x: lt.aggregate(GRAPH, x, out=torch.empty(NODES, DIM)), X),
    "j0 into out": (lambda x: lt.special.j0(x, out=torch.empty(NODES, DIM)), X),
    "simt into out": (lambda x: twice(x, out=torch.empty(NODES, DIM)), X),
    "a Graph's weights": (
        lambda x: lt.aggregate(lt.Graph.from_edges([0], [1], weights=x[0, :1]), X[:2]),
        X,
    ),
}


def forward_mode(function, x):
    with forward_ad.dual_level():
        function(forward_ad.make_dual(x, x))


TOOLS = {
    "jit.trace": lambda function, x: torchscript().trace(function, x),
    "torch.export": lambda function, x: torch.export.export(Calling(function), (x,), strict=False),
    "make_fx": lambda function, x: make_fx(function)(x),
    "vmap": lambda function, x: torch.vmap(function)(x[None]),
    "forward-mode": forward_mode,
}


@pytest.mark.parametrize(
    ("tool", "name"),
    [(t, n) for t in TOOLS for n, (_, x) in BARE_CALLS.items() if x is X or t != "forward-mode"],
)
def test_a_call_that_is_no_operator(tool, name):
    with pytest.raises(ValueError, match=tool):
        TOOLS[tool](*BARE_CALLS[name])


@pytest.mark.parametrize("name", BARE_CALLS)
def test_the_compiler_leaves_such_a_call_to_python(name):
    function, x = BARE_CALLS[name]
    torch.compiler.reset()
    compiled = torch.compile(function, backend="eager")
    for values in (x, x.flip(0)):
        assert torch.equal(compiled(values), function(values))


@pytest.mark.parametrize("tool", ["jit.trace", "torch.export", "vmap"])
def test_inserting_into_a_table(tool):
    layer = lt.nn.HashedEmbedding(lt.SlotTable(9), DIM)
    with pytest.raises(ValueError, match=rf"{tool}.*\.eval\(\)"):
        TOOLS[tool](layer, IDS)
    assert len(layer.hasher) == 0


def test_other_weights_on_one_layers_table():
    layer = lt.nn.HashedEmbedding(lt.SlotTable(9, evict="lru"), DIM)
    layer(torch.arange(10, 19))

    def run(weight):
        return torch.func.functional_call(layer, {"weight": weight}, IDS)

    with pytest.raises(ValueError, match=r"torch\.func"):
        run(torch.ones(9, DIM))
    layer.eval()
    with pytest.raises(ValueError, match="vmap over the weights"):
        torch.vmap(run)(torch.ones(2, 9, DIM))


def test_evicting_from_a_pruned_table():
    layer = prune.l1_unstructured(
        lt.nn.HashedEmbedding(lt.SlotTable(4, evict="lru"), DIM), "weight", 0.5
    )
    layer(IDS)
    with pytest.raises(ValueError, match="pruning"):
        layer([7])
    assert layer.hasher.lookup(IDS).tolist() == [0, 1, 2, 3]


def test_a_sparse_matrix_under_the_tracer():
    with pytest.raises(ValueError, match=r"jit\.trace"):
        torchscript().trace(CONV, (X, torch.eye(NODES).to_sparse()))


def test_forward_mode_through_an_exported_program():
    program = torch.export.export(
        Calling(lambda x: lt.aggregate(GRAPH, x)), (X,), strict=False
    ).module()
    for run in (forward_mode, lambda function, x: torch.func.jvp(function, (x,), (x,))):
        with pytest.raises(ValueError, match="forward-mode"):
            run(program, X)


def test_batched_gradients():
    x = X.clone().requires_grad_()
    with pytest.raises(ValueError, match="is_grads_batched"):
        torch.autograd.grad(lt.aggregate(GRAPH, x), x, X[None], is_grads_batched=True)


def test_a_recipe_that_onnx_lacks():
    layer = lt.nn.HashedEmbedding(lt.Hasher(9, recipe="tensorflow"), DIM)
    with pytest.raises(torch.onnx.OnnxExporterError, match=r"'tensorflow'.*ONNX"):
        torch.onnx.export(layer.eval(), (IDS,), dynamo=True, verbose=False)


class Served(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bags = lt.nn.HashedEmbeddingBag(HASHER, DIM, mode="max", include_last_offset=True)
        self.conv = lt.nn.SAGEConv(DIM, DIM, "min")
        self.keyed = lt.nn.HashedEmbedding(lt.SlotTable(9), DIM, fields=1)
        self.keyed(torch.tensor([[-(2**63)], [2**63 - 1], [5], [0], [1]]))
        self.bags.weight.data[7, :2] = torch.tensor([torch.nan, -torch.inf])

    def forward(self, slots, offsets, x, edges):
        return (
            self.bags(slots, offsets, hashed=True),
            self.conv(x, edges),
            self.keyed(slots[:, None]),
        )


def test_onnx_on_awkward_and_bad_input():
    import onnx  # noqa: F401  For `--without`.

    model, names = Served().eval(), ["slots", "offsets", "x", "edges"]
    good = [
        torch.tensor([5, -1, 7, 2, 7]),
        torch.tensor([0, 2, 2, 4, 5]),
        X,
        torch.tensor([[0, 1, 2], [3, 3, 0]]),
    ]
    shapes = [{0: Dim("n")}, {0: Dim.DYNAMIC}, {0: Dim("nodes")}, {1: Dim("edges")}]
    program = torch.export.export(model, tuple(good), dynamic_shapes=shapes, strict=False)
    exported = torch.onnx.export(program, dynamo=True, verbose=False).model_proto
    session = onnx_session(exported.SerializeToString())

    def run(inputs):
        found = session.run(None, {n: x.numpy() for n, x in zip(names, inputs, strict=True)})
        return tuple(map(torch.from_numpy, found))

    odd = X.index_fill(0, torch.tensor([1]), torch.nan)
    empty = [good[0][:0], torch.tensor([0, 0]), X[:1], good[3][:, :0]]
    for inputs in (good, [*good[:2], odd, good[3]], empty):
        torch.testing.assert_close(run(inputs), model(*inputs), equal_nan=True)
    bad = [(0, 0, -2), (0, 0, 61), (1, 0, 1), (1, 1, 3), (1, 4, 4), (1, 4, 6)]
    for place, at, value in [
        *bad,
        *((3, (row, 0), v) for row in (0, 1) for v in (-1, NODES, 2**32)),
    ]:
        inputs = [x.clone() for x in good]
        inputs[place][at] = value
        with pytest.raises(Exception, match=r"out of (data )?(bounds|range)"):
            run(inputs)


def test_asking_for_the_compiler_drops_no_reference():
    before = sys.getrefcount(None)
    for _ in range(2000):
        is_inside_compiled()
    assert sys.getrefcount(None) > before - 1000
