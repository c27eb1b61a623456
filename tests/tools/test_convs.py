"""What the matrix's case of GCN, GAT and GIN leaves out: dropout, edge features and a cache."""

import copy

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import longtail as lt
from support import is_torch_before, torchscript
from twins import DIM, GRAPH, NODES, assert_same, loss_of, weighted_edges

pytestmark = pytest.mark.filterwarnings("ignore")  # torch warns of its own tools.


def compiled(function, fullgraph=True):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=fullgraph, backend="aot_eager")


def results(run, conv, seed, *inputs):
    torch.manual_seed(seed)
    out = run(*inputs)
    return [out, *torch.autograd.grad(loss_of(out), list(conv.parameters()))]


def test_dropout_is_drawn_anew_when_compiled_and_repeated_by_a_checkpoint():
    conv, inputs = lt.nn.GATConv(DIM, 7, 3, dropout=0.5), weighted_edges(NODES)[:2]

    def checkpointed(*inputs):
        return checkpoint(conv, *inputs, use_reentrant=False)

    first, second = (results(conv, conv, seed, *inputs) for seed in (0, 1))
    assert not torch.allclose(first[0], second[0])
    for run in (checkpointed, compiled(checkpointed)):
        assert_same(results(run, conv, 0, *inputs), first)
        assert_same(results(run, conv, 1, *inputs), second)


@pytest.mark.parametrize("edge_dim", [None, 1])
def test_gat_has_second_derivatives_through_its_dropout(edge_dim):
    torch.manual_seed(0)
    # A slope of 1 leaves no corner for the finite difference to cross.
    conv = lt.nn.GATConv(DIM, 7, 3, negative_slope=1, dropout=0.3, edge_dim=edge_dim)
    (x, edges, attr), along = weighted_edges(NODES), torch.randn(NODES, DIM)

    def gradient(x, create_graph=False):
        torch.manual_seed(1)
        loss = conv(x, edges, attr).square().sum()
        return torch.autograd.grad(loss, x, create_graph=create_graph)[0]

    first = gradient(x.requires_grad_(), create_graph=True)
    assert_same(first, gradient(x))
    difference = (gradient(x + 0.003 * along) - gradient(x - 0.003 * along)) / 0.006
    assert_same(torch.autograd.grad(first, x, along)[0], difference, 2e-3)


@pytest.mark.skipif(
    is_torch_before(2, 10), reason="its compiler takes no size that depends on values"
)
def test_attention_weights_compile_whole():
    conv, inputs = lt.nn.GATConv(DIM, 7, 3, edge_dim=1), (*weighted_edges(NODES), None, True)
    with torch.no_grad():
        assert_same(torch.compile(conv, fullgraph=True, backend="eager")(*inputs), conv(*inputs))


def test_a_cache_is_filled_between_compiled_graphs_and_before_an_export():
    conv, (x, edges, weights) = lt.nn.GCNConv(DIM, 6, cached=True), weighted_edges(NODES)
    fresh = copy.deepcopy(conv)
    with pytest.raises(ValueError, match=r"torch\.export cannot follow"):
        torch.export.export(conv, (x, edges, weights), strict=False)
    expected = fresh(x, edges, weights)
    assert_same(compiled(conv, fullgraph=False)(x, edges, weights), expected)
    assert_same(compiled(conv)(x, edges[:, :2]), expected)
    assert_same(torch.export.export(conv, (x, edges)).module()(x, edges.flip(0)), expected)


def test_blocks_compile():
    x, (block,) = torch.randn(NODES, DIM), lt.NeighborSampler(GRAPH, [2]).sample([5, 1])
    gat, gcn = lt.nn.GATConv(DIM, 7, 3), lt.nn.GCNConv(DIM, 6)
    for conv, fullgraph in [(gat, True), (gcn, False)]:  # GCN's weights are found between graphs.
        found = torch.compile(conv, fullgraph=fullgraph, backend="eager")(x, block, gathered=False)
        assert_same(found, conv(x, block, gathered=False))


def test_the_function_compiles_and_exports_and_no_script_takes_it():
    class Attention(torch.nn.Module):
        def forward(self, x, scores):
            return lt.attention(GRAPH, x, scores, -scores, negative_slope=0.1, dropout=0.2, seed=3)

    model, inputs = Attention(), (torch.randn(NODES, 3, 7), torch.randn(NODES, 3))
    for run in (compiled(model), torch.export.export(model, inputs, strict=False).module()):
        assert_same(run(*inputs), model(*inputs))
    for held in (lt.attention, lt.nn.GCNConv(2, 2), lt.nn.GATConv(2, 2), lt.nn.GINConv(abs)):
        with pytest.raises(ValueError, match=r"jit\.script"):
            torchscript().script(held)
