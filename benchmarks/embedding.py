"""The clicks workload: 16,384 bags of 26 ids, in a table of 2^22 rows of 64 floats.

longtail is given raw ids, and the peers ready slots. Batches take turns, so that no contender finds
the last call's rows in the cache.
"""

import copy
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from unittest import mock

import numpy as np
import torch

import longtail as lt
from benchmarks.harness import Result, race
from benchmarks.processes import apart
from longtail.backends.cpu import grouping
from longtail.hashing.distinct import distinct
from longtail.runtime.backend import Aggregation, Segments
from longtail.runtime.dispatch import host
from longtail.runtime.kernel import kernel
from longtail.runtime.memory import Pointer, prefetch_far
from longtail.runtime.tiling import plan
from longtail.runtime.vector import load, store

BAGS, BAG, ROWS, DIM, BATCHES = 16_384, 26, 2**22, 64, 6
REGISTERS = DIM // 16
LR, EPS = 0.01, 1e-8
HASHER = lt.Hasher(ROWS)
BOUNDS = torch.arange(BAGS + 1) * BAG
FBGEMM_BARS = {"Zipf": 3, "uniform": 4, "all one id": 1.2}
FORWARD_BARS = {"Zipf": 1.1, "uniform": 1}
STORED_BAR, TRAFFIC_BAR = 1.3, 0.65
FBGEMM, TORCH = "FBGEMM row-wise Adagrad", "torch sparse Adagrad"
STORED, UNSTORED = ", with `.grad`", ", `store_grad=False`"
TRAFFIC = "reading the distinct rows, then rewriting them"

warnings.filterwarnings("ignore", "Sparse invariant checks")


def run() -> Iterator[Result]:
    yield from lookups()
    yield from steps_against_fbgemm()
    yield from steps_against_torch()
    yield from ways_to_group()
    yield from apart(with_huge_pages, huge_pages=True)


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


def fbgemm_layer(sizes: Sequence[int] = (ROWS,)) -> torch.nn.Module:
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as tables

    return tables.SplitTableBatchedEmbeddingBagsCodegen(
        [(rows, DIM, tables.EmbeddingLocation.HOST, tables.ComputeDevice.CPU) for rows in sizes],
        optimizer=tables.OptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=LR,
        eps=EPS,
        bounds_check_mode=tables.BoundsCheckMode.NONE,
        device="cpu",
    )


def stepper(
    layer: torch.nn.Module, optimizer: torch.optim.Optimizer | None, bounds: torch.Tensor = BOUNDS
) -> Callable:
    """Forward, backward and update. FBGEMM needs no optimizer: its backward pass updates."""
    gradient = torch.randn(len(bounds) - 1, DIM, generator=torch.Generator().manual_seed(0))
    gradient = gradient.to(bounds.device)

    def step(ids: torch.Tensor) -> None:
        layer(ids, bounds).backward(gradient)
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

    for kind, bar in FORWARD_BARS.items():
        ids = batches(kind)
        slots = slots_of(ids)
        torch.testing.assert_close(layer(ids[0], BOUNDS), peer(slots[0], BOUNDS))
        assert np.array_equal(layer(ids[0], BOUNDS), distinct_first(ids[0]))
        times = race(
            {
                "ours": in_turn(lambda batch: layer(batch, BOUNDS), ids),
                "torch": in_turn(lambda batch: peer(batch, BOUNDS), slots),
                "unique": in_turn(distinct_first, ids),
                "limit": row_traffic(table, slots, rewrites=False),
            }
        )
        work, ours = f"clicks, forward with hashing, {kind}", times["ours"]
        yield Result(work, ours, "nn.EmbeddingBag on ready slots", times["torch"], bar)
        yield Result(work, ours, "gathering unique's rows first", times["unique"], is_peer=False)
        yield Result(work, ours, "reading the distinct rows", times["limit"], is_peer=False)


def race_steps(
    kind: str, layer: torch.nn.Module, optimizer: Callable, peer_step: Callable,
    peer_weight: torch.Tensor, rounds: int,
) -> dict[str, float]:  # fmt: skip
    """Our two ways to step and the peer's: checked from the same weights, and then timed."""
    ids = batches(kind)
    slots = slots_of(ids)
    twin = copy.deepcopy(layer, {id(layer.weight): torch.nn.Parameter(layer.weight.detach())})
    steps = {
        UNSTORED: stepper(layer, optimizer(layer.parameters(), store_grad=False)),
        STORED: stepper(twin, optimizer(twin.parameters())),
    }
    weight, touched = layer.weight.detach(), slots[0].unique()
    before = peer_weight[touched] = weight[touched]
    peer_step(slots[0])
    for step in steps.values():
        weight[touched] = before
        step(ids[0])
        torch.testing.assert_close(weight[touched], peer_weight[touched], atol=1e-4, rtol=1e-4)
    contenders = {name: in_turn(step, ids) for name, step in steps.items()}
    if kind != "all one id":
        contenders[TRAFFIC] = row_traffic(weight.numpy(), slots)
    return race(contenders | {"peer": in_turn(peer_step, slots)}, rounds=rounds, turn=0.08)


def steps_against_fbgemm(has_huge_pages: bool = False) -> Iterator[Result]:
    """FBGEMM keeps no gradient either, so `store_grad=False` is the step that it takes."""
    layer, peer = our_layer(), fbgemm_layer()
    optimizer = partial(lt.optim.RowwiseAdagrad, lr=LR, eps=EPS)
    for kind, bar in FBGEMM_BARS.items():
        peer.split_optimizer_states()[0][0].zero_()
        weight = peer.split_embedding_weights()[0]
        times = race_steps(kind, layer, optimizer, stepper(peer, None), weight, rounds=7)
        work = f"clicks, training step, {kind}"
        if has_huge_pages:
            for way in (UNSTORED, STORED):
                yield Result(work + way, times[way], f"{FBGEMM}, huge pages", times["peer"])
        else:
            yield Result(work + UNSTORED, times[UNSTORED], FBGEMM, times["peer"], bar)
            yield Result(work + STORED, times[STORED], FBGEMM, times["peer"], STORED_BAR)
            if TRAFFIC in times:
                limit = TRAFFIC, times[TRAFFIC], TRAFFIC_BAR
                yield Result(work + UNSTORED, times[UNSTORED], *limit, is_peer=False)


@kernel
def visit(
    start: int, stop: int, worker: int, table: Pointer, rows: Pointer, last: int, sink: Pointer
) -> None:
    """Read the rows into `sink`; without one, rewrite them."""
    sums = load(table, 16, REGISTERS)
    for i in range(start, stop):
        for at in range(0, DIM, 16):
            prefetch_far(table + (rows[min(i + 32, last)] * DIM + at))
        row = table + rows[i] * DIM
        if sink is None:
            store(row, load(row, 16, REGISTERS) * -1.0)
        else:
            sums += load(row, 16, REGISTERS)
    if sink is not None:
        store(sink, sums)


def row_traffic(
    table: np.ndarray, slots: list[torch.Tensor], rewrites: bool = True
) -> Callable[[], object]:
    """The limit: to read a batch's distinct rows, and then to rewrite them."""

    def visit_rows(rows: np.ndarray) -> None:
        tiles = plan(rows.size, item_ns=20, align=2048)
        visit.run(tiles, table, rows, rows.size - 1, np.empty(DIM, np.float32))
        if rewrites:
            visit.run(tiles, table, rows, rows.size - 1, None)

    call = in_turn(visit_rows, [batch.unique().numpy() for batch in slots])
    call()
    return call


def with_huge_pages() -> list[Result]:
    return list(steps_against_fbgemm(has_huge_pages=True))


def steps_against_torch() -> Iterator[Result]:
    """Both keep a sum for every weight here."""
    layer = our_layer()
    peer = torch_layer(layer.weight.detach().clone())
    options = {"lr": LR, "initial_accumulator_value": 0.1}
    for kind in FBGEMM_BARS:
        times = race_steps(
            kind, layer, partial(lt.optim.Adagrad, **options),
            stepper(peer, torch.optim.Adagrad(peer.parameters(), **options)),
            peer.weight.detach(), rounds=3,
        )  # fmt: skip
        for way in (UNSTORED, STORED):
            work = f"clicks, training step with Adagrad, {kind}{way}"
            yield Result(work, times[way], TORCH, times["peer"], 8)


def ways_to_group() -> Iterator[Result]:
    """The row gradients, by our partition by the slots' high bits and by its alternatives."""
    gradient = np.random.default_rng(0).random((BAGS, DIM), np.float32)
    bounds, space = BOUNDS.numpy(), np.empty((BAGS * BAG, DIM), np.float32)
    owners = np.repeat(np.arange(BAGS, dtype=np.int32), BAG)

    def summed(rows: np.ndarray, groups: Segments) -> tuple[np.ndarray, np.ndarray]:
        host().reduce(Aggregation(groups, gradient), space[: rows.size])
        return rows, space[: rows.size]

    def partitioned(slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return summed(*grouping.group_by_slot(slots, ROWS, bounds))

    def in_one_part(slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with mock.patch.object(grouping, "_MOST_PARTS_BITS", 0):
            return partitioned(slots)

    def by_unique(slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, inverse, _ = distinct(slots, num_slots=ROWS)
        return summed(rows, host().group_edges(owners, inverse, BAGS, rows.size, False)[0])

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
