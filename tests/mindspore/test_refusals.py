"""What cannot be right is refused by name."""

import inspect
import os
import subprocess
import sys
import types
from pathlib import Path

import mindspore
import numpy as np
import pytest
from mindspore import Tensor, nn, ops

import longtail as lt
from longtail.mindspore import HashedEmbeddingBag, SAGEConv
from longtail.runtime import dispatch
from plain_mindspore import assert_close, random

GRAPH, EDGE_INDEX = lt.Graph.from_edges([0, 1, 2], [1, 2, 0]), Tensor([[0, 1, 2], [1, 2, 0]])
HASHER, TABLE, SAMPLER = lt.Hasher(3), lt.SlotTable(3), lt.NeighborSampler(GRAPH, [1])
WIDTH, TEXT = 19, Tensor(np.array(["a", "b"]))

PROGRAM = """
import os, sys, mindspore, longtail as lt

hasher = lt.Hasher(3)

def slots(ids):
    return hasher(ids)

try:
    mindspore.jit(slots, capture_mode=sys.argv[1])(mindspore.Tensor([1]))
except ValueError as error:
    print(error, flush=True)
os._exit(0)  # After a failed trace, MindSpore may hang at exit.
"""


@lt.simt.function
def square(x: np.float32):
    return x * x


def squares(x):
    return lt.aggregate(GRAPH, x * x)


def test_higher_derivatives(mode):
    with pytest.raises(ValueError, match="no gradient of a gradient"):
        mindspore.grad(mindspore.grad(squares))(random(3, WIDTH))


def test_gradients_still_work_after_an_error_under_grad():
    with pytest.raises(ValueError, match="x must have the shape"):
        mindspore.grad(squares)(random(4, WIDTH))
    x = random(3, WIDTH)
    assert_close(mindspore.grad(squares)(x), 2 * x)


def test_forward_mode():
    x = random(3, WIDTH)
    with pytest.raises(ValueError, match=r"no mindspore\.jvp or jacfwd"):
        mindspore.jvp(squares, x, x)
    with pytest.raises(ValueError, match=r"no mindspore\.jvp or jacfwd"):
        mindspore.jacfwd(squares)(x)


def test_a_function_without_a_gradient_does_not_give_zeros():
    def weighted(weights):
        return lt.Graph.from_edges([0, 1, 2], [1, 2, 0], weights=weights * 2)

    def stopped(x):
        return x * square(ops.stop_gradient(x))

    x = random(3)
    with pytest.raises(ValueError, match="MindSpore is differentiating weights"):
        mindspore.grad(weighted)(x)
    with pytest.raises(ValueError, match="MindSpore is differentiating x"):
        mindspore.grad(lambda x: square.analyze(x))(x)
    assert_close(mindspore.grad(stopped)(x), x * x)
    assert_close(square(random(3)), x * x)


def test_a_served_layer_does_not_give_zeros():
    lt.save_model({"conv": SAGEConv(WIDTH, 2)}, "model.safetensors")
    served = lt.load_model("model.safetensors")["conv"]

    def serve(x):
        return Tensor(served(x, GRAPH))

    with pytest.raises(ValueError, match="MindSpore is differentiating x"):
        mindspore.grad(serve)(random(3, WIDTH))
    with pytest.raises(ValueError, match=r"cannot compile SAGEConv\.__call__"):
        mindspore.jit(serve)(random(3, WIDTH))


def test_an_update_does_not_run_once_while_compiling():
    lt.save_model({"conv": SAGEConv(WIDTH, 2)}, "model.safetensors")
    model = lt.load_model("model.safetensors")

    def update(x):
        model.update("delta.safetensors")
        return x

    with pytest.raises(ValueError, match=r"cannot compile Model\.update"):
        mindspore.jit(update)(random(1))


def with_unique(ids):
    return lt.unique(ids)


def with_a_new_graph(ids):
    return lt.Graph.from_edges(ids, ids)


def with_a_sampler(ids):
    return SAMPLER.sample(ids)


def with_simt(ids):
    return square(ids.float())


def with_an_insertion(ids):
    return TABLE.insert(ids)


def with_a_table(ids):
    return lt.embedding_bag(ops.ones((3, 2)), ids[None], hasher=TABLE)


def with_constants(ids):
    return HASHER([1, 2])


def with_a_scalar(ids):
    return HASHER(ids[0])


def with_bfloat16(ids):
    return lt.embedding_bag(ops.ones((3, 2), mindspore.bfloat16), ids[None])


def with_a_dict(ids):
    return lt.embedding_bag(ops.ones((3, 2)), {"a": ids})


def with_a_list(ids):
    return lt.embedding_bag(ops.ones((3, 2)), [ids, ids])


def with_many_columns(ids):
    return HASHER.cross(ids, ids + 1, ids + 2, ids + 3, ids + 4, ids + 5, ids + 6, ids + 7)


def with_text(ids):
    return HASHER(TEXT)


def with_a_dynamic_shape(ids):
    return HASHER(ops.nonzero(ids))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (with_unique, "cannot compile unique"),
        (with_a_new_graph, "cannot compile Graph.from_edges"),
        (with_a_sampler, "cannot compile NeighborSampler.sample"),
        (with_simt, "cannot compile Function.__call__"),
        (with_an_insertion, "cannot compile SlotTable.insert"),
        (with_a_table, "cannot follow a SlotTable"),
        (with_constants, "no argument of Hasher.__call__ is a tensor"),
        (with_a_scalar, "scalars or an empty batch"),
        (with_bfloat16, "cannot pass longtail's operators bfloat16"),
        (with_a_dict, "dict of tensors"),
        (with_a_list, "ids is a list of tensors"),
        (with_many_columns, "7 tensors, not 8"),
        (with_text, "a tensor of text"),
        (with_a_dynamic_shape, "no dynamic shape"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_under_jit(function, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        mindspore.jit(function)(Tensor([0, 2]))


def test_a_call_that_the_compiler_hands_to_python():
    vectorized = np.frompyfunc(lambda unused: squares(random(3, WIDTH)).sum().item(), 1, 1)

    def through_numpy(x):
        return vectorized(x.asnumpy())

    with pytest.raises(ValueError, match="handed this call to Python's interpreter"):
        mindspore.jit(through_numpy)(random(1))


def test_registration_keeps_the_signatures():
    assert list(inspect.signature(lt.aggregate).parameters)[:3] == ["graph", "x", "reduce"]
    assert list(inspect.signature(lt.Graph.from_edges).parameters)[:2] == ["src", "dst"]
    assert list(inspect.signature(HASHER).parameters) == ["ids", "out"]


@pytest.mark.parametrize(
    ("capture_mode", "cache", "cause"),
    [("trace", "0", "capture_mode='trace'"), ("ast", "1", "compile cache cannot hold Hasher")],
)
def test_tracing_and_the_compile_cache(capture_mode, cache, cause):
    """Apart: MindSpore keeps tracing after any error, and its cache reads the main script."""
    Path("program.py").write_text(PROGRAM)
    command = [sys.executable, "program.py", capture_mode]
    environment = os.environ | {"MS_COMPILER_CACHE_ENABLE": cache}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=180)
    assert cause in done.stdout


def test_export():
    conv, inputs = SAGEConv(WIDTH, 2), (random(3, WIDTH), EDGE_INDEX)
    with pytest.raises(ValueError, match=r"mindspore\.export cannot hold SAGEConv"):
        mindspore.export(conv, *inputs, file_name="conv", file_format="MINDIR")
    with pytest.raises(ValueError, match=r"mindspore\.export cannot hold SAGEConv"):
        mindspore.onnx.export(conv, *inputs, file_name="conv")


def test_out():
    x, ids = random(3, WIDTH), Tensor([1, 2])
    for call in (
        lambda: lt.aggregate(GRAPH, x, out=np.empty((3, WIDTH), np.float32)),
        lambda: lt.aggregate(GRAPH, x.asnumpy(), out=random(3, WIDTH)),
        lambda: HASHER(ids, out=ids.int()),
        lambda: lt.special.j0(x, out=x * 1),
    ):
        with pytest.raises(TypeError, match="out cannot be used with MindSpore's tensors"):
            call()


def test_sparse_tensors():
    matrix = mindspore.COOTensor(EDGE_INDEX.T, random(3), (3, 3))
    with pytest.raises(TypeError, match="not MindSpore's COOTensor; pass its arrays"):
        lt.Graph.from_sparse(matrix, rows="sources")
    with pytest.raises(TypeError, match="x must be dense, not a COOTensor"):
        lt.aggregate(GRAPH, matrix)
    with pytest.raises(TypeError, match="x must be a dense MindSpore tensor, not a COOTensor"):
        SAGEConv(3, 2)(matrix, GRAPH)


def test_a_change_between_forward_and_backward():
    def changing(x):
        doubled = x * 2
        out = lt.aggregate(GRAPH, doubled, reduce="max")
        doubled.copy_(x)
        return out

    with pytest.raises(RuntimeError, match=r"(?i)modified by an in-?place"):
        mindspore.grad(changing)(random(3, WIDTH))


class Squares(nn.Cell):
    def construct(self, x):
        return squares(x)


def test_mixed_precision():
    with pytest.raises(ValueError, match=r"to_float .* cannot cast SAGEConv"):
        nn.SequentialCell([SAGEConv(WIDTH, 2)]).to_float(mindspore.float16)
    mindspore.set_context(mode=mindspore.GRAPH_MODE)
    x = random(3, WIDTH)
    assert_close(Squares().to_float(mindspore.float16)(x), (x.asnumpy() ** 2)[[2, 0, 1]], 2e-3)


class Convolves(nn.Cell):
    def __init__(self):
        super().__init__()
        self.conv = SAGEConv(WIDTH, 2)

    def construct(self, x, graph):
        h = self.conv(x, graph)
        return lt.aggregate(graph, h)


def test_amp_at_o1_leaves_our_calls_as_they_are(mode):
    model, x = Convolves(), random(3, WIDTH)
    expected = model(x, GRAPH)
    assert_close(mindspore.amp.auto_mixed_precision(model, "O1")(x, GRAPH), expected)


class OnAscend(Tensor):
    """No NPU is at hand. This tensor says what one on an NPU does, and must never be read."""

    device = "Ascend:0"

    def asnumpy(self):
        raise AssertionError("it was copied to the host")


def calls_on(kind):
    x, ids = kind(np.ones((3, WIDTH), np.float32)), kind(np.array([[1, 2]]))
    conv, bag = SAGEConv(WIDTH, 2), HashedEmbeddingBag(HASHER, WIDTH)
    return [
        lambda: HASHER(ids),
        lambda: lt.unique(ids),
        lambda: lt.aggregate(GRAPH, x),
        lambda: lt.embedding_bag(x, [[0]]),
        lambda: lt.special.j0(x),
        lambda: conv(x, GRAPH),
        lambda: bag(ids),
    ]


def test_a_tensor_on_an_npu():
    for call in calls_on(OnAscend):
        with pytest.raises(ValueError, match=r"is on Ascend:0, .* on the CPU only"):
            call()


def test_ascend_as_the_device_target(mode, monkeypatch):
    calls = calls_on(Tensor)
    monkeypatch.setattr(mindspore, "get_current_device", lambda: ("Ascend", 0))
    for call in calls:
        with pytest.raises(ValueError, match="MindSpore's device target is Ascend"):
            call()


def test_mixing_with_torch(monkeypatch):
    """This environment has no torch, and the refusal asks only for its class and its front end."""
    torch = types.ModuleType("torch")
    torch.Tensor = type("Tensor", (), {})
    monkeypatch.setitem(sys.modules, "torch", torch)
    for part in ("tensors", "graph", "embedding", "hashing"):
        name = f"longtail.frontends.torch.{part}"
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
    monkeypatch.setattr(dispatch, "_are_several_loaded", True)
    theirs, x = torch.Tensor(), random(3, WIDTH)
    for call in (
        lambda: lt.sage(GRAPH, x, theirs),
        lambda: lt.sage(GRAPH, theirs, x),
        lambda: lt.embedding_bag(theirs, Tensor([[0]])),
        lambda: HASHER.cross(Tensor([0]), theirs),
        lambda: HashedEmbeddingBag(HASHER, 2)(theirs),
    ):
        with pytest.raises(TypeError, match="mixes the tensors of torch and mindspore"):
            call()
