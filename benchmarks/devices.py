"""The bars of an H100. `device_check` runs each of `BARS` as a case of its own."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch.profiler import ProfilerActivity, profile

import longtail as lt
from benchmarks import device_layers
from benchmarks import device_work as work
from benchmarks.device_functions import scalar_functions
from benchmarks.device_work import Bench
from benchmarks.embedding import LR, TORCH, in_turn, stepper, torch_layer
from benchmarks.harness import Result
from longtail.special.reference import bessel_within_bounds

COPY = "a copy of as many bytes"
LIBRARIES = "sparse then dense product"  # On CUDA, cuSPARSE then cuBLAS: what DGL calls too.


def hashing(bench: Bench) -> Iterator[Result]:
    ours, nbytes = work.hashing(bench)
    times = bench.race({"ours": ours, COPY: bench.copier(nbytes)}, queued=20)
    yield Result("fmix64 of 2^26 ids", times["ours"], COPY, times[COPY], 0.9, is_peer=False)


def aggregation(bench: Bench) -> Iterator[Result]:
    graph = work.graph_of(bench, "products")[1]
    x, copied = bench.uniform(graph.num_nodes, 100), bench.sized(2**32)
    ours = work.layer(bench, "products", x, "gcn")
    times = bench.race({"ours": ours, COPY: bench.copier(copied)}, queued=3)
    limit = times[COPY] / copied * graph.num_edges * x[0].nbytes
    against = "copy bandwidth, on the bytes gathered"
    yield Result("products, aggregation", times["ours"], against, limit, 0.85, is_peer=False)


def layer(
    bench: Bench, name: str = "products", kind: str = "float32", peer: str = LIBRARIES,
    bar: float | None = None,
) -> Iterator[Result]:  # fmt: skip
    graph, (dtype, tolerance) = work.graph_of(bench, name)[1], work.KINDS[kind]
    x, weight = (
        bench.uniform(graph.num_nodes, 100, dtype=dtype),
        bench.uniform(100, 256, dtype=dtype),
    )
    with work.precision_of(kind):
        calls = {"ours": work.layer(bench, name, x, "gcn", tolerance, weight)}
        calls[peer] = _layer_of(peer, graph, x, weight)
        error = calls[peer]().sub_(calls["ours"]()).abs_().max()
        assert error <= 10 * tolerance, f"{peer} differs by {error}"
        times = bench.race(calls)
        peaks = {who: bench.on.peak_bytes(call) for who, call in calls.items()}
    title = f"{name}, one `gcn` layer in {kind}"
    yield Result(title, times["ours"], peer, times[peer], bar)
    yield Result(f"{title}, peak memory", peaks["ours"], peer, peaks[peer], bar and 1, unit="B")


def _layer_of(peer: str, graph: lt.Graph, x: torch.Tensor, weight: torch.Tensor) -> Callable:
    """On a sparse matrix with 32-bit indices, which is the fastest input of both."""
    indptr, ones = graph.indptr, x.new_ones(graph.num_edges)
    matrix = torch.sparse_csr_tensor(indptr.int(), graph.indices, ones, (graph.num_nodes,) * 2)
    divisors = (indptr.diff() + 1).to(x.dtype)[:, None]
    if peer == LIBRARIES:
        return lambda: torch.addmm(x, matrix, x).div_(divisors) @ weight
    from torch_geometric.nn import SimpleConv

    add_up = SimpleConv("sum")
    return lambda: add_up(x, matrix).add_(x).div_(divisors) @ weight


def _step(layer: torch.nn.Module, kind: type, batches: list, offsets: torch.Tensor) -> Callable:
    optimizer = kind(layer.parameters(), lr=LR, initial_accumulator_value=0.1)
    return in_turn(stepper(layer, optimizer, offsets), batches)


def training_step(bench: Bench, kind: str, bar: float | None) -> Iterator[Result]:
    """longtail is given raw ids, and torch ready slots."""
    layer, batches, offsets = work.clicks(bench, kind)
    peer, slots = torch_layer(layer.weight.detach().clone()), map(layer.hasher, batches)
    steps = {
        "ours": _step(layer, lt.optim.Adagrad, batches, offsets),
        TORCH: _step(peer, torch.optim.Adagrad, [ready.long() for ready in slots], offsets),
    }
    for step in steps.values():
        step()
    torch.testing.assert_close(layer.weight, peer.weight, atol=1e-4, rtol=1e-4)
    times = bench.race(steps, queued=len(batches))
    yield Result(f"clicks, training step, {kind}", times["ours"], TORCH, times[TORCH], bar)


def kernels_of_a_step(bench: Bench) -> Iterator[str]:
    """The tests count torch's sort as one launch. This is what the GPU runs, and for how long."""
    layer, batches, offsets = work.clicks(bench)
    (step := _step(layer, lt.optim.Adagrad, batches, offsets))()
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as recorded:
        step()
        bench.on.synchronize()
    events = [e for e in recorded.events() if e.device_type == torch.autograd.DeviceType.CUDA]
    events = [event for event in events if not event.is_user_annotation]
    spent = ", ".join(f"{event.name[:24]} {event.time_range.elapsed_us():.0f}" for event in events)
    yield f"A step is {len(events)} kernels and copies; in µs: {spent}"


def j0(bench: Bench, reach: int, bar: float | None) -> Iterator[Result]:
    x, peer = bench.uniform(bench.sized(2**26)).mul_(reach), "torch.special.bessel_j0"
    out = lt.special.j0(x, out=torch.full_like(x, torch.nan))
    torch.testing.assert_close(out, torch.special.bessel_j0(x), rtol=0, atol=1e-5)
    assert np.all(bessel_within_bounds(0, *(values[-9999:].cpu().numpy() for values in (x, out))))
    calls = {
        "ours": lambda: lt.special.j0(x, out=out),
        peer: lambda: torch.special.bessel_j0(x, out=out),
        COPY: bench.copier(2 * x.nbytes),
    }
    times, title = bench.race(calls, queued=20), f"j0, 2^26 float32 from -{reach} to {reach}"
    yield Result(title, times["ours"], peer, times[peer], bar)
    yield Result(title, times["ours"], COPY, times[COPY], is_peer=False)


def top_k(bench: Bench) -> Iterator[Result]:
    queries, items = bench.uniform(bench.sized(10_000), 64), bench.uniform(bench.sized(10**6), 64)
    k, peer = min(20, len(items)), "chunked torch.topk"

    def chunked() -> torch.Tensor:
        return torch.cat([(part @ items.T).topk(k).values for part in queries.split(256)])

    calls = {"ours": lambda: lt.top_k(queries, items, k)[1], peer: chunked}
    with work.precision_of("float32"):
        work.check(calls["ours"]().cpu().numpy(), chunked().cpu().numpy(), 1e-5, "the scores")
        times = bench.race(calls)
    yield Result("top 20 of a million items, 10,000 queries", times["ours"], peer, times[peer])


# Those with a bar come first, in case time runs out.
BARS = {
    "layer against the libraries": partial(layer, bar=1.5),
    "layer against PyG": partial(layer, peer="PyG", bar=1.5),
    "aggregation": aggregation,
    "hash": hashing,
    "step": partial(training_step, kind="Zipf", bar=3),
    "j0": partial(j0, reach=100, bar=1),
    "j0 near 0": partial(j0, reach=8, bar=1),
    "scalar functions": scalar_functions,
    "GAT against PyG": partial(device_layers.step, kind="GAT"),
    "GCN against PyG": partial(device_layers.step, kind="GCN"),
    "top_k": top_k,
    "step on uniform ids": partial(training_step, kind="uniform", bar=None),
    "layer in TF32": partial(layer, kind="TF32"),
    "layer on twice the edges": partial(layer, name="products both ways"),
    "kernels of a step": kernels_of_a_step,
}
NVIDIAS_ALONE = ("j0", "j0 near 0", "scalar functions", "layer in TF32", "kernels of a step")
