"""The rows of the tool matrix that need several ranks: see tests/tools/test_matrix.py."""

import copy
import warnings

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

import longtail as lt
from distributed.ranks import launch
from support import is_torch_before
from twins import CASES, DIM, HASHER, assert_same, loss_of, step


def train_on_ranks(case, rank, size, wrapped, optimizer, twin, sizes=(4, 7)):
    """The twin takes all ranks' batches in one process."""
    plain = torch.optim.SGD(twin.parameters(), lr=0.3)
    for first in sizes:
        step(optimizer, loss_of(wrapped(*case.batch(first + rank))))
        step(plain, sum(loss_of(twin(*case.batch(first + r))) for r in range(size)) / size)


class Checkpointed(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *inputs):
        return checkpoint(self.model, *inputs, use_reentrant=False)


def replicate_each(rank, size):
    warnings.simplefilter("ignore")
    for name, case in CASES.items():
        forms = [lambda model: model, Checkpointed]
        if name in ("fields", "table"):
            forms.append(lambda model: torch.compile(model, fullgraph=True, backend="aot_eager"))
        for form in forms:
            ours, twin = case.models()
            if rank:  # The first rank's state must replace all of it.
                ours.layer.reset_parameters()
                ours(*case.batch(20))
            wrapped = DistributedDataParallel(form(ours))
            train_on_ranks(case, rank, size, wrapped, case.optimizers(ours, twin)[0], twin)
            assert_same(ours.parameters(), twin.parameters())
            if name in ("fields", "table", "pending"):
                assert ours.layer.weight.grad.is_sparse


def test_replicas_train_as_one_plain_model_does():
    launch(2, replicate_each)


def replicate_a_table(rank, size, folder):
    def make():
        table = lt.SlotTable(6, min_count=2, evict="lru")
        return DistributedDataParallel(torch.nn.Sequential(lt.nn.HashedEmbedding(table, DIM)))

    torch.manual_seed(rank)
    wrapped, fresh = make(), make()
    optimizer = lt.optim.AdamW(wrapped.parameters(), 0.1, store_grad=False)
    for turn in range(12):
        step(optimizer, loss_of(wrapped(torch.randint(10, (3 if rank or turn % 3 else 0,)))))
    dcp.save(get_model_state_dict(wrapped), checkpoint_id=folder)
    dcp.load(state := get_model_state_dict(fresh), checkpoint_id=folder)
    set_model_state_dict(fresh, state)
    assert_same(*(model.module.eval()(torch.arange(10)) for model in (fresh, wrapped)))
    found = copy.deepcopy(wrapped.module.state_dict())

    wrapped.train().module[0].hasher.insert([100] * 2 * rank)
    with pytest.raises(ValueError, match="SlotTables differ, so DistributedDataParallel"):
        wrapped(torch.tensor([1]))
    return found


def test_replicas_evict_alike_and_pass_through_a_checkpoint(tmp_path):
    first, second = launch(2, replicate_a_table, tmp_path)
    assert len(first["0.table.ids"]) == 6
    torch.testing.assert_close(first, second, rtol=0, atol=0)


class Sometimes(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.used, self.spare = (lt.nn.HashedEmbedding(HASHER, DIM) for _ in "ab")
        self.frozen = lt.nn.HashedEmbedding(lt.SlotTable(4), DIM).requires_grad_(False).eval()

    def forward(self, ids, uses_spare):
        return self.used(ids) * (self.spare(ids) if uses_spare else 1) + self.frozen(ids)


def replicate_awkward_tables(rank, size):
    for skips in (False, True):
        torch.manual_seed(0)
        ours = Sometimes()
        ours.frozen.hasher.insert([2, 0, 1])
        twin = copy.deepcopy(ours)
        ours.frozen.hasher.insert([3] * rank)
        wrapped = DistributedDataParallel(ours, find_unused_parameters=skips)
        for run, model, ranks in [(wrapped, ours, [rank]), (twin, twin, range(size))]:
            losses = [loss_of(run(torch.arange(3) + r, not skips)) for r in ranks]
            (sum(losses) / len(losses) + model.used.weight.square().sum()).backward()
        assert not ours.used.weight.grad.is_sparse
        assert_same(ours.used.weight.grad, twin.used.weight.grad)

    sharded = lt.distributed.ShardedEmbeddingBag(HASHER, DIM)
    optimizer, scaler = lt.optim.SGD(sharded.parameters()), torch.GradScaler("cpu")
    out = sharded(torch.tensor([[0, 60]]), hashed=True) + sharded([[0]], hashed=True) * torch.inf
    scaler.scale(out.sum()).backward()
    with pytest.raises(ValueError, match="ShardedGradScaler"):
        scaler.step(optimizer)


def test_regularised_unused_frozen_and_overflowing_tables():
    launch(2, replicate_awkward_tables)


def shard_each(rank, size):
    warnings.simplefilter("ignore")
    mesh = init_device_mesh("cpu", (size,))
    for name, case in CASES.items():
        for inner in (False, True):
            ours, twin = case.models()
            if inner and case.inner:
                fully_shard(ours.layer.get_submodule(case.inner), mesh=mesh)
            fully_shard(ours, mesh=mesh, reshard_after_forward=inner)
            optimizer = torch.optim.SGD(ours.parameters(), lr=0.3)
            if name == "table":
                with pytest.raises(ValueError, match="FSDP"):
                    ours(*case.batch(4))
                continue
            train_on_ranks(case, rank, size, ours, optimizer, twin)
            assert_same([p.full_tensor() for p in ours.parameters()], twin.parameters())
    with pytest.raises(ValueError, match="FSDP"):
        lt.optim.SGD(ours.parameters(), store_grad=False).step()


@pytest.mark.skipif(
    is_torch_before(2, 9), reason="its FSDP adds up gradients on the CPU, with any layer"
)
def test_fsdp_is_right_or_refused():
    launch(2, shard_each)


def clip_all_kinds(rank, size):
    norms = []
    for norm_type in (1, 2, torch.inf):
        torch.manual_seed(0)
        sharded = lt.distributed.ShardedEmbeddingBag(HASHER, DIM, mode="sum")
        torch.manual_seed(0)
        whole = lt.nn.HashedEmbeddingBag(HASHER, DIM, mode="sum", sparse=False)
        ours = [
            sharded,
            *(lt.nn.HashedEmbeddingBag(HASHER, DIM) for _ in "ab"),
            torch.nn.Linear(DIM, 1),
        ]
        models = torch.nn.ModuleList(ours), torch.nn.ModuleList([whole, *copy.deepcopy(ours[1:])])

        def loss(model, r):
            ids = torch.arange(6).view(3, 2) + 4 * r
            return loss_of(model[3](model[0](ids) + model[1](ids) * model[2](ids)))

        wrapped = lt.distributed.data_parallel(Running(models[0], loss))
        groups = [
            {"params": layer.parameters(), "store_grad": at % 2 == 1}
            for at, layer in enumerate(ours)
        ]
        optimizer = lt.optim.SGD(groups, lr=1)
        wrapped(rank).backward()
        norm = lt.optim.clip_grad_norm_(wrapped.parameters(), 0.1, norm_type)
        optimizer.step()
        (sum(loss(models[1], r) for r in range(size)) / size).backward()
        for parameter in models[1].parameters():
            parameter.grad = parameter.grad.to_dense()
        assert_same(norm, torch.nn.utils.clip_grad_norm_(models[1].parameters(), 0.1, norm_type))
        torch.optim.SGD(models[1].parameters(), lr=1).step()
        rows = sharded.local_slots
        expected = [whole.weight[rows.start : rows.stop], *list(models[1].parameters())[1:]]
        assert_same(models[0].parameters(), expected)
        norms.append(norm.item())
        dist.barrier()
    return norms


class Running(torch.nn.Module):
    def __init__(self, model, loss):
        super().__init__()
        self.model, self.loss = model, loss

    def forward(self, rank):
        return self.loss(self.model, rank)


def test_clipping_takes_dense_sparse_pending_and_sharded_gradients_together():
    first, second = launch(2, clip_all_kinds)
    assert first == second
    assert min(first) > 0.1
