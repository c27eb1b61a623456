"""What a layer keeps between its forward and backward passes."""

import gc
import weakref

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import longtail as lt
from graphs import random_edges
from support import torchscript

NODES, WIDTH = 12, 4


@pytest.fixture
def problem():
    x = torch.randn(NODES, WIDTH, requires_grad=True)
    return lt.nn.SAGEConv(WIDTH, WIDTH), x, torch.tensor(np.stack(random_edges(NODES, NODES, 50)))


def gradients(out, conv, x):
    return torch.autograd.grad(out.square().sum(), [x, *conv.parameters()])


def test_hooks_on_saved_tensors_decide_what_backward_reads(problem):
    conv, x, edges = problem
    expected = gradients(conv(2 * x, edges), conv, x)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
        out = conv(hidden := 2 * x, edges)
    hidden.detach().zero_()
    torch.testing.assert_close(gradients(out, conv, x), expected)


def test_a_checkpointed_residual_may_add_in_place(problem):
    conv, x, edges = problem

    def block(x):
        hidden = 2 * x
        return hidden.add_(conv(hidden, edges))

    expected = gradients(2 * x + conv(2 * x, edges), conv, x)
    found = gradients(checkpoint(block, x, use_reentrant=False), conv, x)
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("inference", [False, True])
def test_edges_may_change_after_the_forward_pass(problem, compiled, inference):
    conv, x, edges = problem
    expected = gradients(conv(x, edges), conv, x)
    with torch.inference_mode(inference):
        buffer = edges.clone()
    layer = torch.compile(conv, backend="aot_eager", fullgraph=True) if compiled else conv
    out = layer(x, buffer)
    buffer.numpy()[:] = 0
    torch.testing.assert_close(gradients(out, conv, x), expected)


def test_a_kept_loss_holds_no_graph(problem):
    conv, x, edges = problem
    graph = lt.Graph.from_edges(*edges, num_nodes=NODES)
    columns, loss = weakref.ref(graph._adjacency.segments.columns), conv(x, graph).sum()
    del graph
    loss.backward(retain_graph=True)
    assert columns() is not None
    loss.backward()
    gc.collect()
    assert columns() is None
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


def test_a_backward_pass_can_be_traced_alone(problem):
    conv, x, edges = problem
    out, vector = conv(x, edges), torch.randn(NODES, WIDTH)

    def pull_back(vector):
        return torch.autograd.grad(out, x, vector, retain_graph=True)[0]

    torch.testing.assert_close(make_fx(pull_back)(vector)(2 * vector), 2 * pull_back(vector))


def test_size_takes_any_integer_and_refuses_too_many(problem):
    conv, x, edges = problem
    for count in (np.int32(NODES), torch.tensor(NODES)):
        assert torch.equal(conv(x, edges, size=(NODES, count)), conv(x, edges))
    with pytest.raises(ValueError, match="size is 10000000000000: "):
        conv((x, None), edges, size=(NODES, 10**13))


def test_a_lazy_layer_draws_the_weights_of_an_eager_one(problem):
    conv, x, edges = problem
    torch.manual_seed(1)
    conv.reset_parameters()
    torch.manual_seed(1)
    assert torch.equal(lt.nn.SAGEConv(-1, WIDTH)(x, edges), conv(x, edges))


@pytest.mark.filterwarnings("ignore")  # The tracer's, and vmap's about its loop.
def test_a_layer_runs_under_vmap_and_the_jit_tracer(problem):
    conv, x, edges = problem
    batch = torch.stack([x, -x])
    expected = torch.stack([conv(rows, edges) for rows in batch])
    assert torch.equal(torch.vmap(lambda rows: conv(rows, edges))(batch), expected)
    traced = torchscript().trace(conv, (x, edges), check_trace=False)
    assert torch.equal(traced(-x, edges.flip(0)), conv(-x, edges.flip(0)))
