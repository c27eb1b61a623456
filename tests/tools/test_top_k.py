"""`top_k` on tensors and under torch's tools, against a dense product and a stable sort."""

import io

import numpy as np
import pytest
import torch
from torch import func
from torch._subclasses import FakeTensorMode
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import longtail as lt
from support import onnx_session, torchscript

pytestmark = pytest.mark.filterwarnings("ignore")  # torch warns of its own tools.

QUERIES, ITEMS, WIDTH, K = 4, 7, 5, 3
# The first query keeps two items, and so has a pad.
SEEN = torch.tensor([[4, 0, 1, 2, 3, 6, 6, 5], [0, 0, 0, 0, 0, 1, 1, 3]])
EXCLUDE = lt.Graph.from_edges(*SEEN.numpy(), num_nodes=(ITEMS, QUERIES))
metrics = pytest.mark.parametrize("metric", ["dot", "cosine"])


class Ours(torch.nn.Module):
    def __init__(self, metric="cosine", exclude=EXCLUDE):
        super().__init__()
        self.metric, self.exclude = metric, exclude

    def forward(self, queries, items):
        return lt.top_k(queries, items, K, metric=self.metric, exclude=self.exclude)


class Plain(Ours):
    def forward(self, queries, items):
        if self.metric == "cosine":
            queries, items = map(torch.nn.functional.normalize, (queries, items))
        scores = queries @ items.T
        if self.exclude is not None:
            is_seen = torch.zeros(QUERIES, ITEMS, dtype=torch.bool)
            is_seen[SEEN[1], SEEN[0]] = True
            scores = scores.masked_fill(is_seen, -torch.inf)
        padded = torch.nn.functional.pad(scores, (0, K), value=-torch.inf)
        scores, indices = (part[:, :K] for part in padded.sort(descending=True, stable=True))
        return indices.masked_fill(scores.isinf(), -1), scores


def inputs(queries=QUERIES, items=ITEMS, dtype=torch.float32, seed=0):
    generator = torch.Generator().manual_seed(seed)
    values = (torch.randn(rows, WIDTH, generator=generator) for rows in (queries, items))
    return tuple(part.to(dtype).requires_grad_() for part in values)


def with_gradients(model, leaves):
    indices, scores = model(*leaves)
    upstream = torch.arange(scores.numel()).cos().view_as(scores).to(scores.dtype)
    return indices, scores, *torch.autograd.grad(scores, leaves, upstream)


@metrics
@pytest.mark.parametrize(
    ("exclude", "sizes"),
    [(EXCLUDE, ()), (None, (9, 40)), (None, (3, 2)), (None, (0, 4)), (None, (2, 0))],
)
def test_values_and_gradients(metric, exclude, sizes):
    leaves = inputs(*sizes)
    expected = with_gradients(Plain(metric, exclude), leaves)
    assert_close(with_gradients(Ours(metric, exclude), leaves), expected)
    with torch.no_grad():
        assert_close(Ours(metric, exclude)(*leaves), expected[:2])


@pytest.mark.parametrize("place", range(2))
def test_an_array_beside_a_tensor_is_a_constant(place):
    leaves = inputs()
    mixed = [leaf if at == place else leaf.detach().numpy() for at, leaf in enumerate(leaves)]
    found, expected = (
        torch.autograd.grad(scores.exp().sum(), leaves[place])
        for _, scores in (Ours()(*mixed), Plain()(*leaves))
    )
    assert_close(found, expected)


@pytest.mark.parametrize("create_graph", [False, True])
def test_pads_zero_rows_and_extreme_rows_spoil_no_gradient(create_graph):
    def gradients(queries, items):
        indices, scores = Ours()(queries, items)
        upstream = torch.where(indices < 0, torch.nan, 1.0)
        return torch.autograd.grad(scores, (queries, items), upstream, create_graph=create_graph)

    queries, items = inputs()
    queries.data[2], items.data[5] = 0, 0
    of_queries, of_items = gradients(queries, items)
    assert of_items.isfinite().all()
    assert [of_queries[2].any(), of_items[5].any(), of_queries[0].any()] == [False, False, True]
    huge, tiny = gradients(queries * 2.0**100, items * 2.0**-100)
    assert_close((huge * 2.0**100, tiny * 2.0**-100), (of_queries, of_items))


@metrics
def test_derivatives_of_any_order_and_in_forward_mode(metric):
    def finite(queries, items):
        return Ours(metric)(queries, items)[1].exp()

    leaves = inputs(dtype=torch.float64)
    assert gradcheck(finite, leaves, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(finite, leaves, check_fwd_over_rev=True, fast_mode=True)


def test_torch_func():
    queries, items = (leaf.detach() for leaf in inputs(dtype=torch.float64))
    batch = torch.stack([queries, -queries, queries.sin()])

    def results(model):
        def loss(queries, items):
            return model(queries, items)[1].exp().sum()

        return [
            func.vmap(model, (0, None))(batch, items),
            func.vmap(func.grad(loss, (0, 1)), (0, None))(batch, items),
            func.hessian(loss)(queries, items),
        ]

    assert_close(results(Ours()), results(Plain()))
    assert torch.equal(
        func.jvp(Ours(), (queries, items), (queries, items))[0][1], Ours()(queries, items)[1]
    )


def test_16_bits_are_scored_in_float32_and_autocast_casts_nothing():
    leaves = inputs(dtype=torch.bfloat16)
    found = with_gradients(Ours(), leaves)
    assert_close(found, with_gradients(lambda q, i: Plain()(q.float(), i.float()), leaves))
    with torch.autocast("cpu"):
        found = with_gradients(Ours(), inputs())
    assert_close(found, with_gradients(Plain(), inputs()))


def saved_and_loaded(model, example):
    shapes = None if model.exclude else [{0: torch.export.Dim.DYNAMIC}] * 2
    torch.export.save(
        torch.export.export(model, example, dynamic_shapes=shapes), file := io.BytesIO()
    )
    return torch.export.load(file).module()


TOOLS = {
    "compile": lambda model, _: torch.compile(
        model, fullgraph=True, backend="aot_eager", dynamic=True
    ),
    "export": saved_and_loaded,
    "trace": lambda *arguments: torchscript().trace(*arguments),
    "checkpoint": lambda model, _: lambda *x: checkpoint(model, *x, use_reentrant=False),
}


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize(("exclude", "sizes"), [(EXCLUDE, ()), (None, (9, 2))])
def test_a_program_serves_other_inputs(tool, exclude, sizes):
    program, leaves = TOOLS[tool](Ours(exclude=exclude), inputs()), inputs(*sizes, seed=1)
    assert_close(with_gradients(program, leaves), with_gradients(Plain(exclude=exclude), leaves))
    with pytest.raises((ValueError, RuntimeError), match=r"queries\[0, 0\] is nan"):
        program(leaves[0] * torch.nan, leaves[1])


def test_a_compiled_call_takes_a_k_that_varies():
    queries, items = torch.ones(1, 4), torch.arange(20.0).view(5, 4)
    best = torch.compile(
        lambda k: lt.top_k(queries, items, k)[0], fullgraph=True, backend="eager", dynamic=True
    )
    assert [best(k).tolist() for k in (2, 3)] == [[[4, 3]], [[4, 3, 2]]]


def test_onnx_has_the_same_ties_and_pads_and_fails_on_nan():
    class Both(torch.nn.Module):
        def forward(self, queries, items, others):
            return *Ours()(queries, items), *Ours("dot", None)(queries, others)

    example = tuple(x.detach() for x in (*inputs(), inputs(items=9)[1]))
    shapes = {}, {}, {0: torch.export.Dim.DYNAMIC}
    model = torch.onnx.export(
        Both().eval(), example, dynamic_shapes=shapes, dynamo=True, verbose=False
    )
    session = onnx_session(model.model_proto.SerializeToString())

    def run(*given):
        feeds = {i.name: x.numpy() for i, x in zip(session.get_inputs(), given, strict=True)}
        return tuple(map(torch.from_numpy, session.run(None, feeds)))

    queries, items = example[0].round(), example[1] * 1e30
    queries[2] = 0
    for others in (inputs(items=99)[1].detach().round(), items[:2].sign()):
        assert_close(run(queries, items, others), Both()(queries, items, others))
    with pytest.raises(Exception, match="out of data bounds"):
        run(queries, items, others * torch.inf)


def test_fake_tensors_have_shapes_and_meta_tensors_are_refused():
    with FakeTensorMode():
        indices, scores = lt.top_k(torch.empty(2, 3).half(), torch.empty(9, 3).half(), 4)
    assert (indices.shape, indices.dtype, scores.dtype) == ((2, 4), torch.int64, torch.float32)
    with pytest.raises(ValueError, match="items is on meta"):
        lt.top_k(*torch.empty(2, 2, 3, device="meta"), 1)


def test_no_script_takes_it():
    with pytest.raises(ValueError, match=r"torch\.jit\.script"):
        torchscript().script(lt.top_k)


def test_tools_that_cannot_follow_are_named():
    queries, items = inputs()
    with pytest.raises(ValueError, match="is_grads_batched"):
        torch.autograd.grad(
            Ours()(queries, items)[1], items, torch.ones(2, QUERIES, K), is_grads_batched=True
        )
    with pytest.raises(TypeError, match="items must be an array of floats, not None"):
        lt.top_k(queries, None, 1)


@pytest.mark.parametrize("stray", [-2, ITEMS])
def test_indices_that_changed_before_the_backward_pass_are_never_followed(stray):
    indices, scores = Ours()(*inputs())
    np.asarray(indices)[1, 1] = stray
    with pytest.raises(ValueError, match="leave top_k's indices unchanged"):
        scores.sum().backward()
