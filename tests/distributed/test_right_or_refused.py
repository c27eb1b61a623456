"""The sharded layer, and its optimizer's state, under torch's tools."""

import copy
import io
from functools import partial

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.autograd import forward_ad
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import longtail as lt
from distributed.ranks import launch
from longtail.distributed import ShardedEmbeddingBag
from support import is_torch_before

HASHER, IDS = lt.Hasher(102), torch.arange(24).view(8, 3)  # Equal shards would hide a mix-up.


def new_model(**options):
    torch.manual_seed(0)
    return torch.nn.Sequential(ShardedEmbeddingBag(HASHER, 4, **options), torch.nn.Linear(4, 1))


def be_refused(rank, size):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

    layer = new_model(mode="sum")[0]
    expected, weights = layer(IDS), torch.ones(IDS.shape, requires_grad=True)

    def twice(first, second):
        (gradient,) = torch.autograd.grad(layer(IDS, None, weights).sum(), first, create_graph=True)
        torch.autograd.grad(gradient.to_dense().square().sum(), second, allow_unused=True)

    def with_tangent():
        with torch.no_grad(), forward_ad.dual_level():
            layer(IDS, None, forward_ad.make_dual(weights.detach(), weights.detach()))

    def loss(weights):
        return layer(IDS, None, weights).sum()

    mesh, cpu = init_device_mesh("cpu", (size,)), torch.device("cpu")
    for tool, attempt in [
        ("second derivative", lambda: twice(weights, layer.weight)),
        ("second derivative", lambda: twice(layer.weight, weights)),
        ("second derivative", lambda: torch.autograd.functional.hessian(loss, weights)),
        ("forward-mode", with_tangent),
        ("vmap", lambda: torch.autograd.functional.jacobian(loss, weights, vectorize=True)),
        ("vmap", lambda: torch.vmap(layer)(IDS[None])),
        ("torch.func", lambda: torch.func.grad(loss)(weights)),
        ("torch.func", lambda: torch.func.jvp(loss, (weights,), (weights,))),
        ("torch.jit.trace", lambda: torch.jit.trace(layer, IDS)),
        ("make_fx", lambda: make_fx(layer)(IDS)),
        ("torch.export", lambda: torch.export.export(layer, (IDS,), strict=False)),
        # The strict exporter before torch 2.9 hides our message.
        (
            "torch.export",
            lambda: torch.export.export(layer, (IDS,), strict=not is_torch_before(2, 9)),
        ),
        ("torch.onnx", lambda: torch.onnx.export(new_model(), (IDS,), io.BytesIO(), dynamo=False)),
        ("FSDP", lambda: fully_shard(new_model(), mesh=mesh)),
        ("FSDP", lambda: FullyShardedDataParallel(new_model(), device_id=cpu)),
    ]:
        if tool == "torch.jit.trace" and not hasattr(torch.jit, "trace"):
            continue
        with pytest.raises(Exception, match=f"ShardedEmbeddingBag.*{tool}|{tool}.*ShardedEmb"):
            attempt()
    assert torch.equal(layer(IDS), expected)
    model = new_model()
    expected = model(IDS)
    assert torch.equal(
        fully_shard(model, mesh=mesh, ignored_params={model[0].weight})(IDS), expected
    )


def test_tools_that_cannot_follow_are_refused_by_name():
    launch(2, be_refused)


def be_right(rank, size):
    def gradients(wrap, mode):
        layer = new_model(mode=mode, process_group=dist.group.WORLD)[0]
        layer = copy.deepcopy(layer)
        layer.weight.register_hook(lambda gradient: gradient * 2)
        scale = torch.tensor(3.0, requires_grad=True)

        def block(scale):  # Only one rank has weights, so the ranks save different tensors.
            weights = scale * IDS if rank and mode == "sum" else None
            return layer(IDS + rank, None, weights)

        (wrap(block)(scale).square() * scale).sum().backward()
        return layer.weight.grad.to_dense(), scale.grad

    def counted(block):
        return lambda scale: run_in(FlopCounterMode(display=False), block, scale)

    def run_in(context, block, scale):
        with context:
            return block(scale)

    selective = partial(
        checkpoint.create_selective_checkpoint_contexts, [torch.ops.aten.mm.default]
    )
    for mode in ("sum", "max"):
        expected = gradients(lambda block: block, mode)
        for wrap in [
            lambda block: partial(checkpoint.checkpoint, block, use_reentrant=True),
            lambda block: partial(checkpoint.checkpoint, block, use_reentrant=False),
            lambda block: partial(
                checkpoint.checkpoint, block, use_reentrant=False, context_fn=selective
            ),
            lambda block: torch.compile(block, backend="eager"),
            counted,
        ]:
            torch.testing.assert_close(gradients(wrap, mode), expected)
    layer = new_model()[0]
    loss = layer(IDS).square().sum()
    (first,) = torch.autograd.grad(loss, layer.weight, create_graph=True)
    loss.backward()
    assert torch.equal(first.to_dense(), layer.weight.grad.to_dense())


def test_checkpointing_compiling_and_copying_keep_the_gradients():
    launch(2, be_right)


OPTIMIZERS = [lt.optim.RowwiseAdagrad, lt.optim.AdamW, torch.optim.Adagrad, torch.optim.Adam]


def train(model, optimizer, ids):
    model(ids).square().sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    return model(torch.arange(200)[:, None]).detach()


def new_run(kind):
    model = new_model(sparse=False)
    return model, kind(model.parameters(), lr=0.1)


def state_of(model, optimizer, **options):
    parts = get_state_dict(model, optimizer, options=StateDictOptions(**options))
    return dict(zip(("model_state_dict", "optim_state_dict"), parts, strict=True))


def save_by_torch(rank, size, path):
    outputs = []
    for i, kind in enumerate(OPTIMIZERS):
        train(*(run := new_run(kind)), IDS)
        # Each rank's own file holds plain tensors, and a new optimizer has taken no step.
        torch.save(run[1].state_dict(), file := io.BytesIO())
        own = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
        for name, value in run[1].state_dict()["state"][0].items():
            if isinstance(value, torch.Tensor):
                assert type(own["state"][0][name]) is torch.Tensor
                assert value.size() == value.shape
                assert torch.equal(own["state"][0][name], value)
        run = run[0], kind(run[0].parameters())
        run[1].load_state_dict(own)
        state = state_of(*run, cpu_offload=i == 0)
        if i % 2 and not is_torch_before(2, 9):  # Its way of staging the state is refused.
            dcp.async_save(state, checkpoint_id=path / str(i)).result()
        else:
            dcp.save(copy.deepcopy(state), checkpoint_id=path / str(i))
        outputs.append(train(*run, IDS + 5))

    model = new_model()
    train(model, optimizer := torch.optim.SGD(model.parameters(), momentum=0.5), IDS)
    optimizer.load_state_dict(optimizer.state_dict())
    with pytest.raises(dcp.CheckpointException, match="cannot hold an optimizer's sparse state"):
        dcp.save({"optimizer": optimizer}, checkpoint_id=path / "sparse")
    with pytest.raises(TypeError, match="BlockingAsyncStager"):
        dcp.staging.BlockingAsyncStager().stage(run[1].state_dict())
    return outputs


def load_by_torch(rank, size, path):
    outputs = []
    for i, kind in enumerate(OPTIMIZERS):
        state = state_of(*(run := new_run(kind)))
        dcp.load(state, checkpoint_id=path / str(i))
        set_state_dict(*run, **state)
        outputs.append(train(*run, IDS + 5))
    return outputs


def test_torchs_checkpoints_reshard_the_optimizers_state(tmp_path):
    expected = launch(2, save_by_torch, tmp_path)[0]
    for found in launch(3, load_by_torch, tmp_path):
        torch.testing.assert_close(found, expected)
