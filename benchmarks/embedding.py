"""The clicks workload: 16,384 bags of 26 ids, in a table of 2^22 rows of 64 floats.

longtail is given raw ids, and the peers ready slots. Batches take turns, so that no contender finds
the last call's rows in the cache.
"""

import itertools
import multiprocessing
import os
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import numpy as np
import torch

import longtail as lt
from benchmarks.harness import Result, race
from longtail.embedding.cpu import grouping
from longtail.hashing.distinct import distinct
from longtail.segments.build import group_edges
from longtail.segments.cpu import reduce_segments
from longtail.segments.structure import Segments

BAGS, BAG, ROWS, DIM, BATCHES = 16_384, 26, 2**22, 64, 6
LR, EPS = 0.01, 1e-8
HASHER = lt.Hasher(ROWS)
BOUNDS = torch.arange(BAGS + 1) * BAG
FBGEMM_BARS = {"Zipf": 3, "uniform": 4, "all one id": 1.2}
FBGEMM, TORCH = "FBGEMM row-wise Adagrad", "torch sparse Adagrad"

warnings.filterwarnings("ignore", "Sparse invariant checks")


def run() -> Iterator[Result]:
    torch.set_num_threads(lt.get_num_threads())
    yield from lookups()
    yield from steps_against_fbgemm()
    yield from steps_against_torch()
    yield from ways_to_group()
    # torch reads this once, so it takes a process of its own.
    with (
        mock.patch.dict(os.environ, THP_MEM_ALLOC_ENABLE="1"),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        yield from process.submit(with_huge_pages).result()


def batches(kind: str) -> list[torch.Tensor]:
    rng, shape = np.random.default_rng(0), (BATCHES, BAGS * BAG)
    if kind == "Zipf":
        return list(torch.from_numpy(rng.zipf(1.1, shape)))
    return list(torch.from_numpy(rng.integers(2**63 if kind == "uniform" else 1, size=shape)))


def slots_of(ids: list[torch.Tensor]) -> list[torch.Tensor]:
    return [HASHER(batch).long() for batch in ids]


def in_turn(call: Callable, inputs: list) -> Callable[[], object]:
    turns = itertools.cycle(inputs)
    return lambda: call(next(turns))


def our_layer() -> lt.nn.HashedEmbeddingBag:
    torch.manual_seed(0)
    return lt.nn.HashedEmbeddingBag(HASHER, DIM, mode="sum", include_last_offset=True)


def torch_layer(weight: torch.Tensor) -> torch.nn.EmbeddingBag:
    return torch.nn.EmbeddingBag.from_pretrained(
        weight, freeze=False, mode="sum", sparse=True, include_last_offset=True
    )


def fbgemm_layer(weight: torch.Tensor) -> torch.nn.Module:
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as tables

    layer = tables.SplitTableBatchedEmbeddingBagsCodegen(
        [(ROWS, DIM, tables.EmbeddingLocation.HOST, tables.ComputeDevice.CPU)],
        optimizer=tables.OptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=LR,
        eps=EPS,
        bounds_check_mode=tables.BoundsCheckMode.NONE,
        device="cpu",
    )
    layer.split_embedding_weights()[0].copy_(weight)
    return layer


def stepper(layer: torch.nn.Module, optimizer: torch.optim.Optimizer | None) -> Callable:
    """Forward, backward and update. FBGEMM needs no optimizer: its backward pass updates."""
    gradient = torch.randn(BAGS, DIM, generator=torch.Generator().manual_seed(0))

    def step(ids: torch.Tensor) -> None:
        layer(ids, BOUNDS).backward(gradient)
        if optimizer is not None:
            optimizer.step()
            optimizer.zero_grad()

    return step


def lookups() -> Iterator[Result]:
    layer = our_layer().requires_grad_(False)
    table = layer.weight.numpy()
    peer = torch_layer(layer.weight).requires_grad_(False)  # On our huge pages.

    def distinct_first(ids: torch.Tensor) -> np.ndarray:
        rows, inverse, _ = distinct(HASHER(ids.numpy()), num_slots=ROWS)
        touched = lt.embedding_bag(table, rows[:, None])
        return lt.embedding_bag(touched, inverse.reshape(BAGS, BAG), mode="sum")

    for kind in ("Zipf", "uniform"):
        ids = batches(kind)
        slots = slots_of(ids)
        torch.testing.assert_close(layer(ids[0], BOUNDS), peer(slots[0], BOUNDS))
        assert np.array_equal(layer(ids[0], BOUNDS), distinct_first(ids[0]))
        times = race(
            {
                "ours": in_turn(lambda batch: layer(batch, BOUNDS), ids),
                "torch": in_turn(lambda batch: peer(batch, BOUNDS), slots),
                "unique": in_turn(distinct_first, ids),
            }
        )
        work, ours = f"clicks, forward with hashing, {kind}", times["ours"]
        yield Result(work, ours, "nn.EmbeddingBag on ready slots", times["torch"], 1)
        yield Result(work, ours, "gathering unique's rows first", times["unique"], is_peer=False)


def race_steps(
    kind: str, ours: Callable, theirs: Callable, weights: list[torch.Tensor], rounds: int
) -> tuple[float, float]:
    """Both take the same step from the same weights, and are then timed."""
    ids = batches(kind)
    slots = slots_of(ids)
    ours(ids[0])
    theirs(slots[0])
    touched = slots[0].unique()
    torch.testing.assert_close(*(w.detach()[touched] for w in weights), atol=1e-4, rtol=1e-4)
    times = race(
        {"ours": in_turn(ours, ids), "theirs": in_turn(theirs, slots)}, rounds=rounds, turn=0.1
    )
    return times["ours"], times["theirs"]


def steps_against_fbgemm(has_huge_pages: bool = False) -> Iterator[Result]:
    layer = our_layer()
    peer = fbgemm_layer(layer.weight.detach())
    weights = [layer.weight.detach(), peer.split_embedding_weights()[0]]
    for kind, bar in FBGEMM_BARS.items():
        weights[1].copy_(weights[0])
        peer.split_optimizer_states()[0][0].zero_()
        step = stepper(layer, lt.optim.RowwiseAdagrad(layer.parameters(), LR, eps=EPS))
        ours, theirs = race_steps(kind, step, stepper(peer, None), weights, rounds=7)
        work = f"clicks, training step, {kind}"
        if has_huge_pages:
            yield Result(work, ours, f"{FBGEMM}, with huge pages", theirs)
        else:
            yield Result(work, ours, FBGEMM, theirs, bar)


def with_huge_pages() -> list[Result]:
    torch.set_num_threads(lt.get_num_threads())
    return list(steps_against_fbgemm(has_huge_pages=True))


def steps_against_torch() -> Iterator[Result]:
    """Both keep a sum for every weight here."""
    layer = our_layer()
    peer = torch_layer(layer.weight.detach().clone())
    options = {"lr": LR, "initial_accumulator_value": 0.1}
    for kind in FBGEMM_BARS:
        peer.weight.detach().copy_(layer.weight.detach())
        ours, theirs = race_steps(
            kind,
            stepper(layer, lt.optim.Adagrad(layer.parameters(), **options)),
            stepper(peer, torch.optim.Adagrad(peer.parameters(), **options)),
            [layer.weight, peer.weight],
            rounds=5,
        )
        yield Result(f"clicks, training step with Adagrad, {kind}", ours, TORCH, theirs, 8)


def ways_to_group() -> Iterator[Result]:
    """The row gradients, by our partition by the slots' high bits and by its alternatives."""
    gradient = np.random.default_rng(0).random((BAGS, DIM), np.float32)
    bounds, space = BOUNDS.numpy(), np.empty((BAGS * BAG, DIM), np.float32)
    owners = np.repeat(np.arange(BAGS, dtype=np.int32), BAG)

    def partitioned(slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, groups = grouping.group_by_slot(slots, ROWS, bounds)
        return rows, reduce_segments(groups, gradient, "sum", space[: rows.size])

    def in_one_part(slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with mock.patch.object(grouping, "_MOST_PARTS_BITS", 0):
            return partitioned(slots)

    def by_unique(slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, inverse, _ = distinct(slots, num_slots=ROWS)
        groups = Segments(*group_edges(owners, inverse, BAGS, rows.size)[:2], BAGS)
        return rows, reduce_segments(groups, gradient, "sum", space[: rows.size])

    ways = {
        "ours": partitioned,
        "one sort, no partition": in_one_part,
        "unique, rows left unsorted": by_unique,
    }
    for kind in ("Zipf", "uniform"):
        slots = [HASHER(ids.numpy()) for ids in batches(kind)]
        wanted = partitioned(slots[0])[1].copy()
        for way in ways.values():
            rows, values = way(slots[0])
            assert np.array_equal(values[rows.argsort()], wanted)
        times = race({name: in_turn(way, slots) for name, way in ways.items()}, rounds=5)
        ours = times.pop("ours")
        for name, theirs in times.items():
            yield Result(f"clicks, row gradients, {kind}", ours, name, theirs, is_peer=False)
