"""A collection over several processes equals that in one."""

import numpy as np
import pyarrow as pa
import pytest
import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard

import longtail as lt
from distributed.ranks import launch
from longtail.distributed import ShardedEmbeddingBag, load_checkpoint, save_checkpoint
from longtail.nn import EmbeddingCollection, HashedEmbeddingBag
from support import is_torch_before

DIM, ROWS = 8, 6
BATCH = pa.table(
    {
        "user": [1, 2, None, 4, 1, 6],
        "film": ["up", "7", "jaws", None, "up", "7"],
        "history": [[7, 8], None, [], [9, None, 7], [1], [2, 3]],
        "watched": [[0.5, 2], None, [], [1, None, 3], [-1], [1, 1]],
        "city": [3, 3, 4, 5, 6, 7],
        "day": [3, 3, 4, 5, 6, 7],
        "shop": [5, 5, 6, 7, 8, 8],
    }
)


def build(layer_type, shops=None):
    torch.manual_seed(0)
    films = layer_type(lt.Hasher(40), DIM, include_last_offset=True)
    both = layer_type(lt.Hasher(30), DIM, mode="max", fields=["city", "day"])
    layers = {"film": films, "user": HashedEmbeddingBag(lt.Hasher(20), DIM), "history": films}
    shops = HashedEmbeddingBag(lt.SlotTable(9) if shops is None else shops, DIM)
    layers |= {"city": both, "shop": shops, "day": both}
    return EmbeddingCollection(layers, weights={"history": "watched"})


def train(model, optimizer, rank=0, size=1):
    """On the second step, the first rank has no rows."""
    for cut in (2, 0):
        mine = BATCH if size == 1 else BATCH.slice(cut) if rank else BATCH.slice(0, cut)
        (model(mine, concat=True).sin().sum() * size).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.eval()(BATCH, concat=True).detach().numpy()


def alone(optimizer=lt.optim.Adagrad, shops=None):
    collection = build(HashedEmbeddingBag, shops)
    return train(collection, optimizer(collection.parameters(), lr=0.1))


def rounded(layer_type):
    """Steps too small for 16 bits, of which some touch only the first rank's rows, or none."""
    layer = layer_type(lt.Hasher(301), 21, mode="sum", dtype=torch.bfloat16)
    torch.nn.init.ones_(layer.weight)
    optimizer = lt.optim.SGD(layer.parameters(), lr=2.0**-10)
    for count in (300, 5, 0, 300):
        layer(torch.arange(count)[:, None], hashed=True).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    return layer.weight.detach().float().numpy()


def sharded_run(rank, size, folder):
    collection = build(ShardedEmbeddingBag)
    model = lt.distributed.data_parallel(collection)
    optimizer = lt.optim.Adagrad(model.parameters(), lr=0.1)
    good = BATCH.to_pydict()
    for bad, message in [
        (BATCH.drop_columns("day"), "lacks the column 'day'"),
        (good | {"film": ["up"]}, "has 6 rows"),
        *((good | {name: [0.5] * ROWS}, f"'{name}'.*float") for name in ("user", "day", "shop")),
    ]:
        with torch.no_grad(), pytest.raises((TypeError, ValueError), match=message) as caught:
            model(bad if rank else good)
        assert ("rank 1 refused its batch" in str(caught.value)) == (rank == 0)
    assert len(collection["shop"].hasher) == 0
    out = train(model, optimizer, rank, size)
    save_checkpoint({"model": model, "optimizer": optimizer}, folder)
    with lt.profile() as profile:
        collection(BATCH)
    assert sum(call.name == "exchange rows" for call in profile.calls) == 2
    for refused in (
        lambda: torch.export.export(collection, (good,), strict=False),
        lambda: lt.save_model({"c": collection}, folder / "no"),
    ):
        with pytest.raises((TypeError, ValueError), match="ShardedEmbeddingBag"):
            refused()
    compiled = torch.compile(collection, backend="eager")(BATCH, concat=True)
    collection["film"].register_forward_hook(lambda layer, ids, out: -out)
    hooked = -collection(BATCH)["film"].detach().numpy()
    return rounded(ShardedEmbeddingBag), out, compiled.detach().numpy(), hooked


def test_shards_among_plain_layers_train_refuse_together_and_reach_serving(tmp_path):
    expected, ranks = alone(), launch(2, sharded_run, tmp_path / "run")
    np.testing.assert_array_equal(np.vstack([r[0] for r in ranks]), rounded(HashedEmbeddingBag))
    for _, *outs in ranks:
        for out in outs:
            np.testing.assert_allclose(out, expected[:, : out.shape[1]], atol=1e-5)
    load_checkpoint({"model": (whole := build(HashedEmbeddingBag))}, tmp_path / "run")
    lt.save_model({"tables": whole}, tmp_path / "model")
    served = lt.load_model(tmp_path / "model")["tables"]
    np.testing.assert_allclose(served(BATCH, concat=True), expected, atol=1e-5)


def replicated_run(rank, size):
    model = torch.nn.parallel.DistributedDataParallel(build(HashedEmbeddingBag))
    optimizer = lt.optim.Adagrad(model.parameters(), lr=0.1, store_grad=False)
    outs = [train(model, optimizer, rank, size)]
    mesh = dist.device_mesh.init_device_mesh("cpu", (size,))
    model = build(HashedEmbeddingBag, lt.Hasher(9))
    fully_shard(model["film"], mesh=mesh)
    fully_shard(model, mesh=mesh)
    return *outs, train(model, torch.optim.SGD(model.parameters(), lr=0.1), rank, size)


def test_ddp_and_fsdp_equal_one_process():
    expected = alone(), alone(torch.optim.SGD, lt.Hasher(9))
    for outs in launch(2, replicated_run):
        np.testing.assert_allclose(outs[0], expected[0], atol=1e-5)
        if not is_torch_before(2, 9):  # Its FSDP adds up gradients on the CPU, with any layer.
            np.testing.assert_allclose(outs[1], expected[1], atol=1e-5)
