"""One rank fails, catches its error and stays alive. The others must raise it, and all go on."""

import itertools
import os
import resource
import signal
import sys
import threading
import traceback
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist

import longtail as lt
from distributed.ranks import launch
from longtail.distributed import ShardedEmbeddingBag, load_checkpoint, save_checkpoint
from longtail.distributed.neighbors import ShardedAggregator
from longtail.distributed.ranks import Ranks

HASHER, IDS = lt.Hasher(101), torch.arange(24).view(8, 3)
# These find out who is to be told, or do the telling. They allocate next to nothing.
MESSENGERS = {"handshakes.py", "errors.py", "contextlib.py"}
SOURCES = {
    str(path)
    for path in Path(lt.distributed.__file__).parent.glob("*.py")
    if path.name not in MESSENGERS
}
OUTSIDE_TASKS = {
    "of", "is_initialized", "is_compiling", "refuse_tracers", "attach", "_groups", "_task", "task",
    "reporting",
}  # fmt: skip


class Saboteur:
    """Raises in place of one of the calls that `longtail.distributed` makes, each place once."""

    def __init__(self, depth):
        self.depth = depth  # How many of a call's callers tell it from another.
        self.seen, self.place = set(), None

    def __call__(self, frame, event, unused):
        if event != "call" or frame.f_back.f_code.co_filename not in SOURCES:
            return
        if Path(frame.f_code.co_filename).name in MESSENGERS:
            return
        stack = list(traceback.walk_stack(frame))
        names = [f.f_code.co_name for f, _ in stack]
        callers = [(f.f_code.co_name, n) for f, n in stack[1:] if f.f_code.co_filename in SOURCES]
        place = names[0], *callers[: self.depth]
        is_collective = names[0] == "wrapper"  # It would be a failure of gloo itself.
        if not (place in self.seen or is_collective or OUTSIDE_TASKS.intersection(names)):
            self.seen.add(place)
            self.place = place
            raise MemoryError(f"in {place}")


def fail_everywhere(rank, victim, action, prepare=tuple, depth=None):
    """The names of the calls that were made to fail."""
    saboteur = Saboteur(depth)
    action(*prepare())  # Compiles the kernels.
    while True:
        arguments, error, saboteur.place = prepare(), None, None
        sys.setprofile(saboteur if rank == victim else None)
        try:
            action(*arguments)
        except (MemoryError, ValueError) as caught:
            error = caught
        finally:
            sys.setprofile(None)
        dist.broadcast_object_list(places := [saboteur.place], victim)
        if places[0] is None:
            assert error is None
            return {place[0] for place in saboteur.seen}
        if " GB; use " not in str(error):  # A table that does not fit is a ValueError.
            assert type(error) is MemoryError, places
            assert str(error) == f"in {places[0]}"
        notes = getattr(error, "__notes__", [])
        assert (f"This happened on rank {victim}." in notes) == (rank != victim)


def fail_in_a_step(rank, size):
    layer = ShardedEmbeddingBag(HASHER, 4, mode="sum")
    weights, expected = torch.ones(IDS.shape, requires_grad=True), layer(IDS)
    graph = lt.Graph.from_edges(np.arange(30) % 7, np.arange(30) % 9, num_nodes=9)
    neighbors = ShardedAggregator(graph, 2, Ranks.of())
    rows = np.ones((len(neighbors.nodes), 2), np.float32)
    failed = [
        fail_everywhere(rank, 1, lambda: ShardedEmbeddingBag(HASHER, 4), depth=1),
        fail_everywhere(rank, 1, lambda: layer(IDS, None, weights)),
        fail_everywhere(rank, 1, torch.Tensor.backward, lambda: [layer(IDS, None, weights).sum()]),
        fail_everywhere(rank, 1, lambda: ShardedAggregator(graph, 2, Ranks.of()), depth=1),
        fail_everywhere(rank, 1, lambda: neighbors.reduce(rows, "mean")),
    ]
    assert torch.equal(layer(IDS), expected)
    return failed


def test_a_failure_at_any_call_of_a_step_is_every_ranks():
    building, forward, backward, splitting, reducing = launch(3, fail_in_a_step)[1]
    assert building >= {"__init__", "new_table", "_initial"}
    assert forward >= {"route", "all_to_all_unsized", "look_up", "new_table", "forward"}
    assert backward >= {"backward", "new_table", "apply"}
    assert splitting >= {"route", "split_by_edges"}
    assert reducing >= {"aggregate", "new_table"}


def fail_in_a_checkpoint(rank, size, path):
    os.fsync = int  # There are a hundred saves.
    layer = ShardedEmbeddingBag(HASHER, 4)
    state = {"layer": layer, "rows": lt.optim.Adagrad(layer.parameters())}
    layer(IDS).sum().backward()
    state["rows"].step()
    saving = fail_everywhere(rank, 0, lambda: save_checkpoint(state, path), depth=1)
    if rank:  # Loading is no exchange, so a rank may do it alone.
        load_checkpoint(state, path)
    return saving


def test_a_failure_at_any_call_of_a_checkpoint_is_every_ranks(tmp_path):
    saving = launch(2, fail_in_a_checkpoint, tmp_path)[0]
    assert saving >= {"_flatten", "create_global_plan", "write_data", "finish_save"}


def raise_awkward_errors(rank, size):
    class Local(KeyError):
        pass

    locked = RuntimeError("holds a lock")
    locked.lock = threading.Lock()
    unloadable = UnicodeDecodeError("utf-8", b"x", 0, 1, "no good")
    unloadable.args = ()

    def throw(error):
        if rank == 1:
            raise error

    def interrupt():
        if rank == 1:
            signal.raise_signal(signal.SIGINT)

    for error, kind, words in [
        (torch.OutOfMemoryError("on the device"), torch.OutOfMemoryError, "on the device"),
        (FileNotFoundError(2, "gone", "x"), FileNotFoundError, "gone: 'x'"),
        (locked, RuntimeError, "holds a lock"),
        (locked, RuntimeError, "holds a lock"),  # The same object again.
        (unloadable, UnicodeError, "no good"),
        (Local("no module has it"), KeyError, "no module has it"),
    ]:
        with pytest.raises(kind, match=words), Ranks.of().task():
            throw(error)
    with pytest.raises(KeyboardInterrupt), Ranks.of().task():
        interrupt()
    with pytest.raises(TypeError, match="pickle"):
        Ranks.of().gather(threading.Lock() if rank else None)
    with pytest.raises(ZeroDivisionError):
        Ranks.of().on_rank_zero(lambda: 1 / 0)
    assert Ranks.of().gather(rank) == [0, 1]


def test_an_error_travels_whatever_it_holds():
    launch(2, raise_awkward_errors)


def exhaust_memory(rank, size):
    layer = ShardedEmbeddingBag(lt.Hasher(8), 1 << 16)
    expected, limits = layer(IDS), resource.getrlimit(resource.RLIMIT_AS)
    if rank == 1:
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**28, limits[1]))
    with pytest.raises(MemoryError):
        layer(torch.ones(1 + rank * 2**13, 3, dtype=torch.int64))  # 2 GiB of output.
    resource.setrlimit(resource.RLIMIT_AS, limits)
    assert torch.equal(layer(IDS), expected)


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="needs Linux's /proc")
def test_a_rank_really_runs_out_of_memory():
    launch(2, exhaust_memory)


def fall_out_of_step(rank, size, path):
    layer = ShardedEmbeddingBag(HASHER, 4)
    actions = {
        "forward pass": lambda outs: layer(IDS),
        "backward pass": lambda outs: outs[0].backward(),
        "call": lambda outs: outs[1].backward(),
        "save_checkpoint": lambda outs: save_checkpoint({"layer": layer}, path),
    }
    for pair in itertools.combinations(actions, 2):
        outs = layer(IDS).sum(), layer(IDS + 1).sum()
        with pytest.raises(ValueError, match="rank 0 is in .*{}.* rank 1 is in .*{}".format(*pair)):
            actions[pair[rank]](outs)
    assert layer.weight.grad is None
    layer.weight.requires_grad_(False)  # No gradient travels then, and a rank goes back alone.
    out = layer(IDS, None, weights := torch.ones(IDS.shape, requires_grad=True))
    if rank:
        out.sum().backward()
        assert weights.grad.any()


def test_ranks_that_are_out_of_step_are_told_where(tmp_path):
    launch(2, fall_out_of_step, tmp_path)
