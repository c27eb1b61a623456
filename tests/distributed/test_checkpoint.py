import json
import os
import signal
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

import longtail as lt
from distributed.clicks import DIM, SLOTS, Run, assert_same_weights
from distributed.ranks import attempt, launch
from longtail.distributed import ShardedEmbeddingBag, load_checkpoint, save_checkpoint, shard
from longtail.distributed import folder as checkpoint_folder


def begin(rank, size, path, optimizer, sharded=True):
    run = Run(rank, size, sharded=sharded, optimizer=optimizer, eps=1e-5).train(0, 10)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shard, "_PIECE_BYTES", 1000)  # Pieces then straddle the loading ranks.
        save_checkpoint(run.state | {"step": 10}, path)
    return run.weights()


def resume(rank, size, path, optimizer="AdamW", sharded=True):
    run = Run(rank, size, sharded=sharded, optimizer=optimizer, seed=99)
    step = load_checkpoint(run.state, path)["step"]
    loaded = {name: values.copy() for name, values in run.weights().items()}
    return step, loaded, run.train(step, 20).weights()


def on(size, function, *arguments):
    """Size 0 is the single-process layer."""
    return launch(size, function, *arguments) if size else [function(0, 1, *arguments, False)]


def uninterrupted(optimizer="AdamW"):
    return Run(optimizer=optimizer, eps=1e-5).train(0, 20).weights()


@pytest.mark.parametrize(
    ("savers", "loaders", "optimizer"),
    [(2, 3, "AdamW"), (3, 2, "RowwiseAdagrad"), (3, 0, "AdamW"), (0, 2, "RowwiseAdagrad")],
)
def test_saved_on_some_ranks_and_resumed_on_others(tmp_path, savers, loaders, optimizer):
    expected = uninterrupted(optimizer)
    saved = on(savers, begin, tmp_path, optimizer)
    steps, loaded, trained = zip(*on(loaders, resume, tmp_path, optimizer), strict=True)
    assert set(steps) == {10}
    whole = {name: np.concatenate([part[name] for part in saved]) for name in saved[0]}
    whole |= {name: values for name, values in saved[0].items() if name.startswith("top")}
    assert_same_weights(loaded, whole, tolerance=0)
    assert_same_weights(trained, expected)


def die(*unused):
    os.kill(os.getpid(), signal.SIGKILL)


def die_after_first_call(owner, name):
    original = getattr(owner, name)
    setattr(owner, name, lambda *arguments, **options: die(original(*arguments, **options)))


def lose_a_rank(rank, size, path, victim, moment):
    run = Run(rank, size, sharded=True, eps=1e-5).train(0, 10)
    save_checkpoint(run.state | {"step": 10}, path)
    run.train(10, 12)
    dist.barrier()
    if rank == victim:
        if moment == "in the forward pass":
            die_after_first_call(dist, "all_to_all_single")
        elif moment == "in the backward pass":
            run.model.items.register_forward_hook(
                lambda _, ids, out: out.register_hook(die) and out
            )
        elif moment == "writing its rows":
            die_after_first_call(torch, "save")
        else:
            checkpoint_folder.atomic_write = die
    run.train(12, 13)
    save_checkpoint(run.state | {"step": 13}, path)


@pytest.mark.parametrize(
    ("size", "victim", "moment"),
    [
        (2, 1, "in the forward pass"),
        (3, 0, "in the backward pass"),
        (3, 2, "writing its rows"),
        (2, 0, "about to finish the save"),
    ],
)
def test_a_killed_rank_stops_the_others_and_the_run_resumes(tmp_path, size, victim, moment):
    expected = uninterrupted()
    for rank, (status, report) in enumerate(attempt(size, lose_a_rank, tmp_path, victim, moment)):
        if rank == victim:
            assert status == -signal.SIGKILL
        else:
            assert status == 1
            assert "by peer" in report or "Broken pipe" in report, report  # Not the timeout.
    assert len(list(tmp_path.glob("save-*"))) == (1 if "pass" in moment else 2)
    steps, _, trained = zip(*launch(size, resume, tmp_path), strict=True)
    assert set(steps) == {10}
    assert_same_weights(trained, expected)
    save_checkpoint({"step": 20}, tmp_path)
    assert len(list(tmp_path.glob("save-*"))) == 1


def wait_for_a_stuck_rank(rank, size):
    group = dist.new_group(timeout=timedelta(seconds=2))
    dist.barrier()
    layer = ShardedEmbeddingBag(lt.Hasher(SLOTS), DIM, process_group=group)
    if rank == 0:
        began = time.monotonic()
        with pytest.raises(RuntimeError, match=r"Timed out waiting 2000ms"):
            layer(torch.ones(1, 1, dtype=torch.int64))
        assert time.monotonic() - began >= 2
    dist.barrier()


def test_a_rank_that_hangs_stops_the_others_at_the_timeout():
    launch(2, wait_for_a_stuck_rank)


def fail_to_save(rank, size, path):
    run = Run(rank, size, sharded=True).train(0, 1)
    save_checkpoint(run.state | {"step": 1}, path / "run")

    def full_disk(*unused):
        raise OSError("No space left on device")

    with pytest.MonkeyPatch.context() as patch:
        if rank == 1:
            patch.setattr(shard.Shard, "__get_tensor_shard__", full_disk)
        with pytest.raises(OSError, match=r"No space left on device \(rank 1\)"):
            save_checkpoint(run.state | {"step": 2}, path / "run")
    with pytest.raises(ValueError, match="file system that all ranks share"):
        save_checkpoint(run.state | {"step": 3}, path / ("elsewhere" if rank else "run"))
    with pytest.raises(ValueError, match="is a file"):
        save_checkpoint(run.state, path / "run" / "checkpoint.json")
    with pytest.raises(TypeError, match="pass the module itself"):
        save_checkpoint({"model": run.model.state_dict()}, path / "run")
    with pytest.raises(TypeError, match="pass the optimizer itself"):
        save_checkpoint({"rows": run.state["rows"].state_dict()}, path / "run")
    assert load_checkpoint(run.state, path / "run") == {"step": 1}


def test_a_failed_save_is_every_ranks_error_and_keeps_the_last(tmp_path):
    launch(2, fail_to_save, tmp_path)


def use_torch_alone(rank, size, path):
    layer = ShardedEmbeddingBag(lt.Hasher(SLOTS), DIM)
    dcp.save(layer.state_dict(), checkpoint_id=path)
    return layer.weight.detach().numpy()


def test_a_state_dict_suits_torchs_own_save(tmp_path):
    shards = launch(2, use_torch_alone, tmp_path)
    whole = {"weight": torch.empty(SLOTS, DIM)}
    with pytest.warns(UserWarning, match="single process"):
        dcp.load(whole, checkpoint_id=tmp_path)
    np.testing.assert_array_equal(whole["weight"], np.concatenate(shards))


def peak_memory():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))


def hold_a_large_table(rank, size, path):
    shard._PIECE_BYTES = 1 << 20
    for slots in (1 << 19, 1 << 23):  # The first turn loads the code.
        Path("/proc/self/clear_refs").write_text("5")  # Forget the peak so far.
        before = peak_memory()
        layer = ShardedEmbeddingBag(lt.Hasher(slots), DIM)
        save_checkpoint({"layer": layer}, path)
        load_checkpoint({"layer": layer}, path)
    return (peak_memory() - before) / layer.weight.nbytes


@pytest.mark.skipif(not os.path.exists("/proc/self/clear_refs"), reason="needs Linux's /proc")
def test_no_rank_holds_more_than_its_share(tmp_path):
    for shares in launch(2, hold_a_large_table, tmp_path):
        assert 0.7 < shares < 1.5


@pytest.fixture
def saved(tmp_path):
    begin(0, 1, tmp_path, "AdamW", sharded=False)
    return tmp_path


def test_another_model_is_refused_and_keeps_its_rows(saved):
    for hasher, dim, message in [
        (lt.Hasher(SLOTS, seed=5), DIM, "gives ids other rows"),
        (lt.Hasher(SLOTS), 2, r"checkpoint has the shape \(1001, 8\)"),
    ]:
        model = Run().model
        model.items = lt.nn.HashedEmbeddingBag(hasher, dim)
        before = model.items.weight.detach().clone()
        with pytest.raises(ValueError, match=message):
            load_checkpoint({"model": model}, saved)
        assert torch.equal(model.items.weight, before)
    with pytest.raises(ValueError, match="'AdamW optimizer', not 'SGD optimizer'"):
        load_checkpoint(Run(optimizer="SGD").state, saved)
    with pytest.raises(ValueError, match="order that they were saved in"):
        load_checkpoint({"rows": lt.optim.AdamW([model.words.weight, model.items.weight])}, saved)
    with pytest.raises(ValueError, match="has no 'net'"):
        load_checkpoint({"net": model}, saved)
    with pytest.raises(TypeError, match="take it from the result"):
        load_checkpoint({"step": 0}, saved)
    with pytest.raises(TypeError, match="must be a dict"):
        save_checkpoint(model, saved)


def layers_with_keys(first, *, spare=False):
    layers = {"keyed": lt.nn.HashedEmbedding(lt.SlotTable(8), DIM)}
    layers["keyed"](torch.arange(first, first + 5))
    return torch.nn.ModuleDict(layers | ({"spare": torch.nn.Linear(1, 1)} if spare else {}))


@pytest.mark.parametrize("trouble", ["another layer", "another module", "damaged rows", "Ctrl-C"])
def test_keys_and_rows_load_together_or_not_at_all(tmp_path, trouble):
    theirs, ours = layers_with_keys(100), layers_with_keys(0, spare=trouble == "another layer")
    save_checkpoint({"model": theirs, "head": torch.nn.Linear(1, 1)}, tmp_path)
    head, error = torch.nn.Linear(1, 1 + (trouble == "another module")), RuntimeError
    expected = {name: value.clone() for name, value in ours.state_dict().items()}
    if trouble == "damaged rows":
        save, error = next(tmp_path.glob("save-*")), OSError
        places = dcp.FileSystemReader(save).read_metadata().storage_data
        place = next(p for index, p in places.items() if index.fqn == "model.keyed.weight")
        with open(save / place.relative_path, "r+b") as file:
            file.seek(place.offset)
            file.write(bytes(place.length))
    elif trouble == "Ctrl-C":
        expected, error = theirs.state_dict(), KeyboardInterrupt
        ours.register_load_state_dict_post_hook(lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(error):
        load_checkpoint({"model": ours, "head": head}, tmp_path)
    for name, value in ours.state_dict().items():
        assert torch.equal(value, expected[name]), name


def test_damage_is_named(saved):
    with pytest.raises(FileNotFoundError, match="no finished checkpoint"):
        load_checkpoint({}, saved / "absent")
    rows = next(saved.glob("save-*/*.distcp"))
    os.truncate(rows, rows.stat().st_size - 1)
    with pytest.raises(ValueError, match="cut short"):
        load_checkpoint(Run().state, saved)
    os.truncate(rows.with_name(".metadata"), 100)
    with pytest.raises(ValueError, match="damaged"):
        load_checkpoint(Run().state, saved)
    index = saved / "checkpoint.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"version": 2}))
    for action in (load_checkpoint, save_checkpoint):
        with pytest.raises(ValueError, match="upgrade longtail"):
            action({}, saved)
    assert rows.exists()
