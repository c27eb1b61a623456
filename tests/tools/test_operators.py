"""The registered operators, as torch's own checks and its real compiler see them."""

import contextlib
import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint

import longtail as lt
from longtail.frontends.torch import embedding_operators
from support import is_torch_before, require_tool
from twins import CASES, DIM, GRAPH, HASHER, assert_same, bent, loss_of

pytestmark = pytest.mark.filterwarnings("ignore")  # torch warns of its own tools.

OPERATORS = sorted(
    name.removeprefix("longtail::")
    for name in torch._C._dispatch_get_all_op_names()
    if name.startswith("longtail::")
)
DIFFERENTIABLE = {
    "aggregate",
    "attention",
    "sage",
    "embedding_bag",
    "table_bag",
    "top_k",
    "j0",
    "j1",
    "log10",
    "simt",
}


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.arguments = {}

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if operator.namespace == "longtail":
            self.arguments[operator._opname] = arguments
        return operator(*arguments, **options or {})


@pytest.fixture(scope="module")
def calls():
    """Each operator's arguments in a real call."""
    x, edges = CASES["GraphSAGE"].batch(5)
    with Calls() as seen:
        seen.models = [case.models()[0] for case in CASES.values()]
        for model, case in zip(seen.models, CASES.values(), strict=True):
            loss_of(model(*case.batch(5))).backward()
        out = lt.aggregate(
            lt.Graph.from_edges(*edges.numpy(), num_nodes=5), x.requires_grad_(), reduce="max"
        )
        torch.autograd.grad(out.sum(), x, create_graph=True)
        lt.aggregate(lt.Graph.from_edges(*edges.numpy(), num_nodes=5), x)
        lt.nn.GATConv(DIM, 7, 3, dropout=0.5)(x, edges).sum().backward()
        seen_items = lt.Graph.from_edges(*edges.numpy(), num_nodes=5)
        lt.top_k(x, x.sin(), 2, metric="cosine", exclude=seen_items)[1].exp().sum().backward()
        bent(x, 0.5)  # The last call of it, and so not a derivative.
    seen.arguments["add_gradients"] = [x, x], False
    seen.arguments["sort_edges_by_tensors"] = edges, torch.tensor(5), torch.tensor(5)
    return seen


@pytest.mark.parametrize("name", OPERATORS)
def test_opcheck(calls, name, monkeypatch):
    def fresh(x):
        is_tracked = name in DIFFERENTIABLE and x.is_floating_point() and x.ndim
        return x.detach().clone().requires_grad_() if is_tracked else x.detach()

    arguments = list(tree_map_only(torch.Tensor, fresh, calls.arguments[name]))
    if name == "table_bag":  # opcheck copies each tensor, and a token's copy finds no table.
        table = embedding_operators.holder_of(arguments[8])
        monkeypatch.setattr(embedding_operators, "holder_of", lambda token: table)
    if name.endswith("_bag"):  # It cannot compare sparse gradients.
        arguments[7] = False
    if name == "embedding_bag_backward":
        arguments[5], arguments[6], arguments[9] = None, None, False
    found = torch.library.opcheck(getattr(torch.ops.longtail, name).default, tuple(arguments))
    assert set(found.values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("place", "value", "words"),
    [
        (0, torch.ones(3, DIM), "does not fit the output"),
        (1, torch.tensor([0, 1, 9, 2]), r"is 9, but a ready slot"),
        (2, torch.tensor([0, 3, 9]), r"offsets\[2\] is 9"),
        (3, torch.ones(9, DIM + 1), "weight has changed its shape"),
        (3, torch.ones(8, DIM), "weight has changed its shape"),
        (4, torch.ones(3), "per_sample_weights must have the shape"),
    ],
)
def test_the_backward_operator_checks_every_array(place, value, words):
    arrays = [torch.ones(2, DIM), torch.tensor([0, 1, -1, 2]), torch.tensor([0, 3, 4])]
    arrays += [torch.ones(9, DIM), torch.ones(4)]
    arrays[place] = value
    with pytest.raises(ValueError, match=words):
        torch.ops.longtail.embedding_bag_backward(*arrays, None, None, 9, "max", True, True, True)


@pytest.mark.parametrize(
    "nodes", [9, 40_000]
)  # A small call keeps its arrays; a large one may not.
@pytest.mark.parametrize("changed", range(5))
@pytest.mark.parametrize("dimension", [0, -1])
def test_an_input_that_changes_its_shape_before_backward_is_never_read(nodes, changed, dimension):
    graph = lt.Graph.from_edges(np.arange(nodes), np.arange(nodes)[::-1])
    shapes = [(nodes, DIM), (DIM, 4), (DIM, 4), (4,), (nodes,)]
    inputs = x, weight, own, bias, weights = [torch.randn(s, requires_grad=True) for s in shapes]
    out = lt.sage(graph, x, weight, self_weight=own, bias=bias, edge_weights=weights, reduce="max")
    expected = torch.autograd.grad(out.sum(), inputs, retain_graph=True)
    shape = list(shapes[changed])
    shape[dimension] *= 2
    inputs[changed].data = torch.ones(shape)
    if nodes == 9:
        assert_same(torch.autograd.grad(out.sum(), inputs), expected)
    else:
        with pytest.raises(ValueError, match="must have the shape"):
            out.sum().backward()


class Towers(torch.nn.Module):
    """One table twice, one that is also used whole, a SlotTable twice, and the rest."""

    def __init__(self):
        super().__init__()
        self.shared, self.tied = (lt.nn.HashedEmbeddingBag(HASHER, DIM) for _ in "ab")
        self.keyed = lt.nn.HashedEmbeddingBag(lt.SlotTable(12, evict="lru"), DIM, mode="max")
        self.conv = lt.nn.SAGEConv(DIM, DIM, activation="relu")

    def forward(self, ids, edges):
        x = self.shared(ids) * self.shared(ids + 1) + self.tied(ids) + self.tied(HASHER(ids))
        x = x + checkpoint(self.keyed, ids, use_reentrant=False) * self.keyed(-ids).sin()
        x = lt.special.j0(self.conv(x, edges))
        # The cast gives the table a dense gradient with transposed strides.
        return bent(x, 0.5).double() @ self.tied.weight.T.double()


def test_inductor_trains_with_sparse_gradients_and_no_break(monkeypatch):
    require_tool("g++")
    monkeypatch.setenv("CI", "true")  # Inductor is stricter then, in anyone's CI.
    compiled = torch.compile(ours := Towers(), fullgraph=True, dynamic=True)
    twin = copy.deepcopy(ours)
    optimizers = [lt.optim.AdamW(model.parameters(), 0.1, eps=1e-3) for model in (ours, twin)]
    for size in (3, 2, 3):
        ids, edges = torch.randint(1, 99, (size, 2)), torch.randint(size, (2, size + 4))
        for model, optimizer in zip((compiled, twin), optimizers, strict=True):
            optimizer.zero_grad()
            loss_of(model(ids, edges)).backward()
            optimizer.step()
        assert_same(ours.parameters(), twin.parameters())
    assert [layer.weight.grad.is_sparse for layer in (ours.shared, ours.tied, ours.keyed)] == [
        True,
        False,
        True,
    ]
    np.testing.assert_equal(ours.keyed.hasher.export(), twin.keyed.hasher.export())


def test_compiled_code_gives_a_table_its_gradient_through_grad_and_hooks():
    layer, ids, seen = lt.nn.HashedEmbedding(HASHER, DIM), torch.tensor([1, 2, 1]), []
    layer.weight.register_hook(seen.append)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    found, expected = (torch.autograd.grad(f(ids).sum(), layer.weight) for f in (compiled, layer))
    assert_same(found, expected)
    assert [gradient.is_sparse for gradient in seen] == [True, True]
    assert layer.weight.grad is None


def test_compiled_code_follows_each_layers_own_table_and_hasher():
    compiled = torch.compile(lambda layer, ids: layer(ids), fullgraph=True, backend="aot_eager")
    for hasher in (lt.SlotTable(9), lt.SlotTable(9), lt.Hasher(9), lt.Hasher(9, seed=2**64 - 1)):
        layer = lt.nn.HashedEmbedding(hasher, DIM, fields=["a", "b"])
        columns = {"b": torch.randint(99, (3,), dtype=torch.int32), "a": torch.randint(99, (3,))}
        assert torch.equal(compiled(layer, columns), layer.eval()(columns))


def test_text_ids_break_the_graph_and_are_right():
    layer = lt.nn.HashedEmbeddingBag(lt.SlotTable(9), DIM)
    compiled = torch.compile(layer, backend="eager")
    for ids in ([["a", "b"]], [["c", None]], np.array([[1, 2]])):
        assert torch.equal(compiled(ids), layer(ids))


@pytest.mark.skipif(is_torch_before(2, 11), reason="its compiler cannot build a Hasher")
def test_compiled_code_may_hash_text_and_arrays_and_take_sparse_matrices():
    conv, matrix = lt.nn.SAGEConv(DIM, DIM), torch.eye(DIM).roll(1, 0)

    def mixed(x):
        hasher, table = lt.Hasher(7), np.ones((7, DIM), np.float32)
        slots = np.r_[hasher(["a"]), hasher(np.arange(4))]
        rows = lt.embedding_bag(table, np.arange(4)[None], hasher=hasher)
        return conv(x.to_sparse(), matrix.to_sparse_csr()) + torch.tensor(slots * rows)

    assert_same(torch.compile(mixed, backend="eager")(matrix), mixed(matrix))


def test_a_blocks_sources_are_ids_without_a_break():
    layer, (block,) = lt.nn.HashedEmbedding(HASHER, DIM), lt.NeighborSampler(GRAPH, [2]).sample([1])
    compiled = torch.compile(lambda block: layer(block.sources), fullgraph=True, backend="eager")
    assert torch.equal(compiled(block), layer(block.sources))


def test_a_profiler_does_not_change_a_checkpoints_dropout():
    model, x = lt.nn.GraphSAGE(DIM, 8, 2, dropout=0.5), torch.randn(9, DIM, requires_grad=True)
    for watcher in (contextlib.nullcontext(), Calls()):
        torch.manual_seed(1)
        loss, first, x.grad = checkpoint(model, x, GRAPH, use_reentrant=True).sum(), x.grad, None
        with watcher:
            loss.backward()
    assert_same(x.grad, first)


@pytest.mark.skipif(is_torch_before(2, 11), reason="its compiler cannot build a Hasher")
def test_every_output_of_a_hasher_compiles():
    def all_of(a, b):
        hasher = lt.Hasher(2**40, recipe="xxh64", seed=3)
        return (
            hasher.for_field("x")(a),
            hasher.cross(a, b),
            *HASHER.with_signs(a),
            *HASHER.with_fingerprints(b),
        )

    ids = torch.randint(99, (2, 4)).unbind()
    found = torch.compile(all_of, fullgraph=True, backend="aot_eager")(*ids)
    torch.testing.assert_close(found, all_of(*ids), rtol=0, atol=0)


def test_a_lookups_backward_pass_can_be_traced_alone():
    layer = lt.nn.HashedEmbeddingBag(HASHER, DIM, sparse=False)
    out, vector = layer(torch.tensor([[1, 2], [3, 1]])), torch.randn(2, DIM)

    def pull_back(vector):
        return torch.autograd.grad(out, layer.weight, vector, retain_graph=True)[0]

    assert_same(make_fx(pull_back)(vector)(2 * vector), 2 * pull_back(vector))


def test_the_schemas_that_saved_programs_hold_never_change():
    schemas = [str(getattr(torch.ops.longtail, name).default._schema) for name in OPERATORS]
    assert set(Path(__file__).with_name("schemas.txt").read_text().splitlines()) == set(schemas)
