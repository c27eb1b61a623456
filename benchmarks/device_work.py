"""What the devices' benchmarks share: their inputs, their timing and the check of a layer."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

import longtail as lt
from benchmarks import embedding, harness, synthetic
from longtail.graph import reference

# A layer's types, and how far its values may be off, as a share of the largest.
KINDS = {
    "float32": (torch.float32, 1e-4),
    "TF32": (torch.float32, 5e-3),
    "16-bit": (torch.bfloat16, 1e-2),
}


class Bench(NamedTuple):
    """A device, and the share of each workload's size. Below 1, a run only compiles and checks."""

    on: Any
    scale: float

    def sized(self, full_size: int) -> int:
        return max(round(full_size * self.scale), 2)

    def uniform(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.rand(shape, device=self.on.device).mul_(2).sub_(1).to(dtype)

    def race(self, contenders: Mapping[str, Callable], queued: int = 1) -> dict[str, float]:
        """Seconds for a call. Short ones are `queued` together, to hide Python's time."""
        queued, rounds, turn = (queued, 5, 0.03) if self.scale == 1 else (1, 1, 0)

        def repeat(call: Callable) -> None:
            for _ in range(queued):
                call()

        batches = {name: functools.partial(repeat, call) for name, call in contenders.items()}
        times = harness.race(batches, rounds=rounds, turn=turn, wait=self.on.synchronize)
        return {name: seconds / queued for name, seconds in times.items()}

    def copier(self, nbytes: int) -> Callable[[], object]:
        """A copy whose reads and writes together are `nbytes`."""
        source = self.uniform(nbytes // 8)
        return functools.partial(torch.empty_like(source).copy_, source)


def check(found: np.ndarray, expected: np.ndarray, tolerance: float, what: str) -> None:
    """`tolerance` is a share of the largest value. NaN never passes."""
    error = abs(found - expected).max()
    assert error <= tolerance * abs(expected).max(), f"{what}: off by {error}"


def hashing(bench: Bench) -> tuple[Callable[[], object], int]:
    """A checked call that hashes 2^26 ids, and the bytes that it moves."""
    size, hasher = bench.sized(2**26), lt.Hasher(1 << 24)
    ids = torch.randint(-(2**63), 2**63 - 1, (size,), device=bench.on.device)
    slots = hasher(ids, out=torch.full((size,), -1, dtype=torch.int32, device=ids.device))
    check(slots.cpu().numpy(), hasher(ids.cpu().numpy()), 0, "the slots")
    return lambda: hasher(ids, out=slots), ids.nbytes + slots.nbytes


def clicks(bench: Bench, kind: str = "Zipf") -> tuple[lt.nn.HashedEmbeddingBag, list, torch.Tensor]:
    """The layer, its batches of flat ids, and their offsets."""
    bags, device = bench.sized(embedding.BAGS), bench.on.device
    batches = [ids[: bags * embedding.BAG].to(device) for ids in embedding.batches(kind)]
    hasher = lt.Hasher(bench.sized(embedding.ROWS))
    layer = lt.nn.HashedEmbeddingBag(
        hasher, embedding.DIM, mode="sum", include_last_offset=True, device=device
    )
    return layer, batches, embedding.BOUNDS[: bags + 1].to(device)


@functools.cache
def graph_of(bench: Bench, name: str) -> tuple[lt.Graph, lt.Graph]:
    """On the host, and on the device."""
    if name == "products":
        graph = synthetic.products(bench.scale)
    elif name == "products both ways":
        graph = synthetic.products(bench.scale, edges_each=2)
    else:
        rng, nodes = np.random.default_rng(0), bench.sized(2**22)
        indptr = np.concatenate([[0], rng.binomial(8, 0.5, nodes).cumsum()])
        graph = lt.Graph.from_csr(indptr, rng.integers(nodes, size=indptr[-1], dtype=np.int32))
    return graph, graph.to(bench.on.name)


@contextlib.contextmanager
def precision_of(kind: str) -> Iterator[None]:
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if kind == "TF32" else "highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


def layer(
    bench: Bench, name: str, x: torch.Tensor, reduce: str, tolerance: float = 1e-4,
    weight: torch.Tensor | None = None, self_weight: torch.Tensor | None = None,
) -> Callable[[], torch.Tensor]:  # fmt: skip
    """A checked call of `sage`, or without `weight` of `aggregate`."""
    host, graph = graph_of(bench, name)
    call = functools.partial(lt.aggregate, graph, x, reduce=reduce)
    if weight is not None:
        call = functools.partial(lt.sage, graph, x, weight, self_weight=self_weight, reduce=reduce)
    # Fresh memory may still hold the last contender's right answer.
    out = call(out=x.new_full((len(x), (x if weight is None else weight).shape[1]), torch.nan))
    check(out.isnan().sum().cpu().numpy(), np.array(0), 0, "the count of unwritten values")

    def fetch(values: torch.Tensor, rows: Any = ...) -> np.ndarray:
        rows = rows if rows is ... else torch.as_tensor(rows, dtype=torch.int64, device=x.device)
        return values[rows].cpu().double().numpy()

    indptr, indices = host.indptr, host.indices
    by_degree = np.diff(indptr).argsort()
    # Some of every degree, and more of the few hubs.
    ranks = len(x) - np.geomspace(1, len(x), 40).astype(int)
    for row in by_degree[np.union1d(ranks, np.linspace(0, len(x) - 1, 20, dtype=int))]:
        rows = fetch(x, [row, *indices[indptr[row] : indptr[row + 1]]])
        sources = np.arange(1, len(rows))
        expected = reference.aggregate(sources, 0 * sources, len(rows), rows, reduce)[0]
        expected = expected if weight is None else expected @ fetch(weight)
        expected += 0 if self_weight is None else rows[0] @ fetch(self_weight)
        check(fetch(out, row), expected, tolerance, f"row {row}")
    return call
