"""The clicks workload with a table for each of its 26 columns, and all outputs in one matrix.

longtail is given a dict of raw ids, and FBGEMM its own layout of ready slots.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch

import longtail as lt
from benchmarks.embedding import (
    BAG,
    BAGS,
    BATCHES,
    DIM,
    EPS,
    LR,
    ROWS,
    STORED,
    UNSTORED,
    fbgemm_layer,
    in_turn,
)
from benchmarks.harness import Result, race
from benchmarks.processes import apart

TABLES = [f"c{index:02}" for index in range(BAG)]
HASHER = lt.Hasher(ROWS // BAG)
FBGEMM = "FBGEMM table-batched"
# Rows in a batch, ids in a cell, their kind, and the bar.
CASES = (
    (BAGS, 1, "Zipf", 1.5),
    (BAGS, 1, "uniform", 1.5),
    (2048, 8, "Zipf", 1.5),
    (4096, 1, "Zipf", None),
    (512, 1, "Zipf", None),
)


def run() -> Iterator[Result]:
    for case in CASES:
        yield from steps(*case)
    yield from apart(with_huge_pages, huge_pages=True)


def with_huge_pages() -> list[Result]:
    return [next(steps(*case[:3], None, f"{FBGEMM}, huge pages")) for case in CASES[:3]]


def collection(store_grad: bool) -> tuple[torch.nn.Module, torch.optim.Optimizer]:
    torch.manual_seed(0)
    layers = {name: lt.nn.HashedEmbeddingBag(HASHER, DIM, mode="sum") for name in TABLES}
    ours = lt.nn.EmbeddingCollection(layers)
    return ours, lt.optim.RowwiseAdagrad(ours.parameters(), LR, eps=EPS, store_grad=store_grad)


def stepper(call: Callable, optimizer: torch.optim.Optimizer | None, gradient: torch.Tensor):
    def step(batch: object) -> torch.Tensor:
        (out := call(batch)).backward(gradient)
        if optimizer is not None:
            optimizer.step()
            optimizer.zero_grad()
        return out

    return step


def steps(
    rows: int, each: int, kind: str, bar: float | None, against: str = FBGEMM
) -> Iterator[Result]:
    rng, shape = np.random.default_rng(0), (BATCHES, len(TABLES), rows, each)
    ids = torch.from_numpy(
        rng.zipf(1.1, shape) if kind == "Zipf" else rng.integers(2**63, size=shape)
    )
    batches = [dict(zip(TABLES, batch.squeeze(-1), strict=True)) for batch in ids]
    slots, offsets = (
        list(HASHER(ids).long().flatten(1)),
        torch.arange(len(TABLES) * rows + 1) * each,
    )
    gradient = torch.randn(rows, len(TABLES) * DIM, generator=torch.Generator().manual_seed(0))

    peer = fbgemm_layer([HASHER.num_slots] * len(TABLES))
    ours = {UNSTORED: collection(False), STORED: collection(True)}
    for theirs, weight in zip(
        peer.split_embedding_weights(), ours[STORED][0].parameters(), strict=True
    ):
        theirs.copy_(weight.detach())
    peer_step = stepper(lambda batch: peer(batch, offsets), None, gradient)
    wanted, contenders = peer_step(slots[0]), {"peer": in_turn(peer_step, slots)}
    for way, (layer, optimizer) in ours.items():
        step = stepper(lambda batch, layer=layer: layer(batch, concat=True), optimizer, gradient)
        torch.testing.assert_close(step(batches[0]), wanted)
        updated = [weight.detach() for weight in layer.parameters()]
        torch.testing.assert_close(updated, peer.split_embedding_weights(), atol=1e-4, rtol=1e-4)
        contenders[way] = in_turn(step, batches)
    times = race(contenders, rounds=7, turn=0.1)
    work = (
        f"26 tables, training step, {rows:,} rows of {each} {kind} {'id' if each == 1 else 'ids'}"
    )
    yield Result(work + UNSTORED, times[UNSTORED], against, times["peer"], bar)
    yield Result(work + STORED, times[STORED], against, times["peer"])
