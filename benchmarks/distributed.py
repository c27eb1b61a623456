"""Two ranks of one thread on Linux's loopback: balance, traffic, memory and speed of training."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint  # An idle process has its libraries loaded.
import torch.multiprocessing

import longtail as lt
from benchmarks import workloads
from benchmarks.harness import Result
from longtail.distributed.ranks import Ranks
from longtail.distributed.routing import even_bounds, route
from longtail.runtime.dispatch import host
from longtail.workflows.node_features import NodeFeatures, Scaling
from longtail.workflows.torchrun.training import on_ranks
from longtail.workflows.train.node_batches import NodeBatches
from longtail.workflows.train.node_learner import NodeLearner
from longtail.workflows.train.objectives.classification import Classification
from longtail.workflows.train.problem import Problem
from longtail.workflows.train.settings import Settings

RANKS, BAGS, BAG, DIM = 2, 16_384, 26, 64
UNMERGED = "every id sent, with its row and gradient"


def run() -> Iterator[Result]:
    results = torch.multiprocessing.get_context("spawn").SimpleQueue()
    with (
        mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1"),
        tempfile.TemporaryDirectory(dir=Path(__file__).parent) as folder,  # /tmp may be memory.
    ):
        torch.multiprocessing.spawn(on_a_rank, (folder, results), RANKS)
    yield from results.get()
    yield from routed_for_64_ranks()


def on_a_rank(rank: int, folder: str, results) -> None:
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[rank % len(cores)]])  # A core each, as a launcher would give.
    dist.init_process_group("gloo", f"file://{folder}/meeting", timedelta(minutes=3), RANKS, rank)
    ranks = Ranks.of()
    found = [*memory(ranks, folder), *traffic(ranks), *training(ranks, folder)]
    if rank == 0:
        results.put(found)
    dist.destroy_process_group()


def clicks(rank: int, step: int = 0) -> np.ndarray:
    return np.random.default_rng([rank, step]).zipf(1.1, (BAGS, BAG))


def resident(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(field))


def memory(ranks: Ranks, folder: str) -> Iterator[Result]:
    idle = resident("VmRSS")
    layer = lt.distributed.ShardedEmbeddingBag(lt.Hasher(2**24), DIM, mode="sum")
    state = {"layer": layer, "optimizer": lt.optim.RowwiseAdagrad(layer.parameters())}
    for step in range(5):
        layer(clicks(ranks.rank, step)).square().mean().backward()
        state["optimizer"].step()
        state["optimizer"].zero_grad()
    lt.distributed.save_checkpoint(state, f"{folder}/checkpoint")
    with torch.no_grad():
        before = layer(clicks(0))
        layer.weight.zero_()
        lt.distributed.load_checkpoint(state, f"{folder}/checkpoint")
        assert torch.equal(layer(clicks(0)), before)
    peak = max(ranks.gather(resident("VmHWM") - idle))
    work = "4.3 GB table: a rank's peak above idle, to build, train, save and load"
    yield Result(work, peak, "its share", layer.weight.nbytes, 1 / 1.3, "B", is_peer=False)


def traffic(ranks: Ranks) -> Iterator[Result]:
    hasher, ids = lt.Hasher(2**22), clicks(ranks.rank)
    torch.manual_seed(0)
    layer = lt.distributed.ShardedEmbeddingBag(hasher, DIM, mode="sum")
    with mock.patch.object(dist, "all_to_all_single", wraps=dist.all_to_all_single) as exchange:
        out = layer(ids)
        out.sum().backward()
    torch.manual_seed(0)
    assert torch.equal(out, lt.nn.HashedEmbeddingBag(hasher, DIM, mode="sum")(ids))
    messages = [(call.args[1], call.args[3]) for call in exchange.call_args_list]
    sent = sum(values[0].nbytes * (sum(rows) - rows[ranks.rank]) for values, rows in messages)
    slots, mine = hasher(ids), layer.local_slots
    remote = np.count_nonzero((slots < mine.start) | (slots >= mine.stop))
    loads = ranks.gather(messages[3][0].nbytes)  # The rows follow the slots and two handshakes.
    yield from balance_and_bytes(
        f"clicks on each of {RANKS} ranks", loads, sum(ranks.gather(sent)) / RANKS,
        sum(ranks.gather(remote)) * (4 + 2 * 4 * DIM) / RANKS,
    )  # fmt: skip


def routed_for_64_ranks(size: int = 64, dim: int = 128) -> Iterator[Result]:
    """The layer's own routing of each rank's batch, counted in one process. Nothing is sent."""
    hasher, bounds, per_row = lt.Hasher(10**10), even_bounds(10**10, size), 4 + 2 * 4 * dim
    served, merged, unmerged = np.zeros(size), 0, 0
    for rank in range(size):
        slots = hasher(clicks(rank))
        counts = route(host(), slots, bounds).counts
        served += counts
        merged += sum(counts) - counts[rank]
        unmerged += np.count_nonzero((slots < bounds[rank]) | (slots >= bounds[rank + 1]))
    yield from balance_and_bytes(
        f"clicks routed for {size} ranks and 10^10 rows of {dim}, not sent",
        served * 4 * dim, merged * per_row / size, unmerged * per_row / size,
    )  # fmt: skip


def balance_and_bytes(work: str, loads, sent: float, unmerged: float) -> Iterator[Result]:
    busiest = f"{work}: rows that the busiest rank serves"
    yield Result(busiest, max(loads), "the idlest", min(loads), 1 / 1.1, "B", is_peer=False)
    yield Result(f"{work}: a rank's traffic", sent, UNMERGED, unmerged, 1 / 0.6, "B", is_peer=False)


def products_problem() -> Problem:
    graph = workloads.products()
    settings = Settings(
        hidden=256, layers=3, aggr="mean", dropout=0.0, input_dropout=0.0, scale="none", lr=0.003,
        weight_decay=0.0, epochs=1, patience=0, sampled=True, fanouts=(15, 10, 5), batch_size=1024,
        val_share=0.0, test_share=0.0, seed=0,
    )  # fmt: skip
    features = NodeFeatures(workloads.features(graph.num_nodes, 100).numpy(), Scaling())
    labels = np.random.default_rng(0).integers(47, size=graph.num_nodes)
    splits, classes = {"train": np.arange(0, graph.num_nodes, 12)}, list(map(str, range(47)))
    objective = Classification(labels, classes, splits, settings)
    return Problem(graph, features, Scaling(), objective, splits, settings, {})


def training(ranks: Ranks, folder: str) -> Iterator[Result]:
    """The steps of `longtail train`. Rank 0 also takes each one alone, while the others wait."""
    problem = products_problem()
    alone, batches = NodeLearner(problem), NodeBatches(problem, folder)
    together, shares = on_ranks(NodeLearner)(problem), on_ranks(NodeBatches)(problem, folder)

    def timed(step: Callable[[], np.ndarray | None]) -> tuple[float, np.ndarray | None]:
        dist.barrier()
        began = time.perf_counter()
        totals = step()
        return time.perf_counter() - began, totals

    def both(nodes: np.ndarray) -> tuple[float, float]:
        one, wanted = timed(lambda: None if ranks.rank else alone.step(batches.load(nodes, 0)))
        many, found = timed(lambda: together.step(shares.load(nodes, 0)))
        assert ranks.rank or np.isclose(found[0], wanted[0], rtol=1e-3)
        return one, many

    times = [both(nodes) for nodes in batches.training_steps(0)[:14]][2:]
    one, many = map(statistics.median, zip(*times, strict=True))
    work = f"products, a sampled step of 1,024 seeds (15, 10, 5), {RANKS} ranks of one thread"
    yield Result(work, many, "one rank of one thread", one, 1.4, is_peer=False)
