"""The clicks workload on int8 and int4 tables, and what narrow tables cost in AUC on Criteo.

longtail is given raw ids. The peers get ready int32 slots, and tables on huge pages like ours.
"""

import logging
from collections.abc import Callable, Iterator

import numpy as np
import torch

import longtail as lt
from benchmarks import criteo, real_data
from benchmarks.embedding import BAG, BAGS, BATCHES, HASHER, ROWS, batches, in_turn
from benchmarks.harness import Result, optional, race
from benchmarks.processes import apart
from benchmarks.workloads import features
from longtail.embedding.quantized import BITS, Quantized, quantize
from longtail.runtime import arrays, host
from longtail.runtime.kernel import kernel
from longtail.runtime.memory import Pointer, keep_loop_rolled, prefetch_far
from longtail.runtime.tiling import plan

TORCH, FBGEMM = "torch's rowwise bag on ready slots", "FBGEMM's IntNBit on ready slots"
TRAFFIC = "fetching the distinct rows"
MOST_AUC_LOST = 0.002
Peer = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def run() -> Iterator[Result]:
    yield from apart(lookups, (64, 16, 100, 128), huge_pages=True)  # For the peers' outputs.
    if lt.get_num_threads() > 1:  # FBGEMM's lookup in one table may not use the others.
        yield from apart(lookups, (64,), ", 1 thread", threads=1, huge_pages=True)
    with optional("the AUC on Criteo"):
        yield from accuracy()


def accuracy(seeds: int = 5) -> Iterator[Result]:
    """1 - AUC, so that less is better. A bar allows the loss of `MOST_AUC_LOST`."""
    splits = criteo.read(real_data.find("criteo/train_10k.tsv"))
    runs = [criteo.aucs(*splits, seed) for seed in range(seeds)]
    errors = {name: 1 - np.array([run[name] for run in runs]) for name in runs[0]}
    full = errors.pop("float32")
    for name, error in errors.items():
        lost = error - full
        way, bar = "quantized to", None
        if name not in BITS:
            way, bar = "trained in", full.mean() / (full.mean() + MOST_AUC_LOST)
        work = (
            f"Criteo, 1 - AUC, {way} {name}: AUC lost {lost.mean():+.5f} "
            f"({lost.min():+.5f} to {lost.max():+.5f} over {seeds} seeds)"
        )
        yield Result(work, error.mean(), "float32", full.mean(), bar, unit="%", is_peer=False)


def on_huge_pages(values: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(arrays.empty(tuple(values.shape), np.dtype(np.uint8))).copy_(values)


def peers_of(weight: torch.Tensor, bits: int) -> dict[str, Peer]:
    """Each on its own format, from torch's quantizer."""
    from fbgemm_gpu import split_table_batched_embeddings_ops_inference as tables

    logging.disable(logging.INFO)
    ops, size, dim = torch.ops.quantized, "byte" if bits == 8 else "4bit", weight.shape[1]
    packed = on_huge_pages(getattr(ops, f"embedding_bag_{size}_prepack")(weight))
    bag = getattr(ops, f"embedding_bag_{size}_rowwise_offsets").default
    kind = tables.SparseType[f"INT{bits}"]
    layer = tables.IntNBitTableBatchedEmbeddingBagsCodegen(
        [("", len(weight), dim, kind, tables.EmbeddingLocation.HOST)], device="cpu",
        bounds_check_mode=tables.BoundsCheckMode.NONE, output_dtype=tables.SparseType.FP32,
    )  # fmt: skip
    layer.initialize_weights()
    layer.weights_host = on_huge_pages(layer.weights_host)
    ((codes, numbers),) = layer.split_embedding_weights()
    codes.copy_(packed[:, :-bits])
    stored = packed[:, -bits:].contiguous()
    numbers.copy_(stored.view(torch.float32).half().view(torch.uint8) if bits == 8 else stored)
    return {
        TORCH: lambda slots, bounds: bag(packed, slots, bounds, include_last_offset=True),
        FBGEMM: layer.forward,
    }


@kernel
def _touch(
    start: int, stop: int, worker: int, table: Pointer, stride: int, rows: Pointer, sink: Pointer
) -> None:
    seen = 0
    for i in range(start, stop):
        coming, row = table + rows[min(i + 128, stop - 1)] * stride, table + rows[i] * stride
        prefetch_far(coming)
        for at in range(host.LINE_BYTES, stride - 8, host.LINE_BYTES):
            keep_loop_rolled()
            prefetch_far(coming + at)
        prefetch_far(coming + (stride - 1))
        seen += row[0] + row[stride - 1]
    sink[0] = seen


def row_traffic(table: Quantized, slots: list[torch.Tensor]) -> dict[str, Callable[[], object]]:
    """The limit: to bring a batch's distinct rows into the cache. Either order may be faster."""

    def touch(rows: np.ndarray) -> None:
        tiles = plan(rows.size, item_ns=5, align=16384)
        _touch.run(tiles, table.rows, table.rows.shape[1], rows, np.empty(1, np.int64))

    ordered = [batch.unique().numpy() for batch in slots]
    shuffled = list(map(np.random.default_rng(0).permutation, ordered))
    return {TRAFFIC: in_turn(touch, ordered), "shuffled": in_turn(touch, shuffled)}


def race_lookups(
    table: Quantized, peers: dict[str, Peer], ids: list[np.ndarray], **more: Callable
) -> dict[str, float]:
    slots = [torch.from_numpy(HASHER(batch)).int().ravel() for batch in ids]
    bounds = torch.arange(len(ids[0]) + 1, dtype=torch.int32) * BAG

    def ours(batch: np.ndarray) -> np.ndarray:
        return lt.embedding_bag(table, batch, hasher=HASHER, mode="sum")

    # Each format has its own errors, even over a step, and a bag may hold one id throughout.
    found, step = ours(ids[0]), 2 / (2**table.bits - 1)
    wanted = table.expand(HASHER(ids[0][:512])).sum(1)
    np.testing.assert_allclose(found[:512], wanted, atol=1e-4)
    for peer in peers.values():
        difference = found - peer(slots[0], bounds).numpy()
        assert np.abs(difference).max() < BAG * step
        assert np.abs(difference).mean() < step
    contenders = {
        name: in_turn(lambda s, p=peer: p(s, bounds), slots) for name, peer in peers.items()
    }
    if len(ids[0]) == BAGS:
        contenders |= row_traffic(table, slots)
    times = race({"ours": in_turn(ours, ids)} | contenders, rounds=5)
    if TRAFFIC in times:
        times[TRAFFIC] = min(times[TRAFFIC], times.pop("shuffled"))
    return times


def lookups(dims: tuple[int, ...], note: str = "") -> list[Result]:
    results = []
    draws = {k: [b.numpy().reshape(BAGS, BAG) for b in batches(k)] for k in ("Zipf", "uniform")}
    requests = {"one request": [draws["Zipf"][0][i : i + 1] for i in range(BATCHES)]}
    for dim in dims:
        weight = features(ROWS, dim)
        for kind, bits in BITS.items():
            table, peers = quantize(weight, kind), peers_of(weight, bits)
            for name, ids in (draws | requests if dim == 64 and not note else draws).items():
                times = race_lookups(table, peers, ids)
                work, ours = f"clicks, {kind}, {dim} wide, {name}{note}", times.pop("ours")
                if dim != 64:
                    times = {(best := min(peers, key=times.get)): times[best]}
                for other, theirs in times.items():
                    is_peer = other in peers
                    bar = 1 if is_peer else None
                    results.append(Result(work, ours, other, theirs, bar, is_peer=is_peer))
    return results
