"""Aggregation and the fused layer, forward: "gcn" with bias and relu, to 256 outputs."""

import tracemalloc
from collections.abc import Callable, Iterator

import numpy as np
import torch

import longtail as lt
from benchmarks import limits, matmul, workloads
from benchmarks.graph_peers import BAG, DGL, PYG, Peers
from benchmarks.harness import Result, race
from benchmarks.processes import apart
from longtail.runtime import buffer_pool, recycling

OUTPUTS = 256
BARS = {BAG: 2.2, PYG: 4.5, DGL: 4.5}

Times = dict[str, float]


class Layer:
    def __init__(self, graph: lt.Graph, width: int, dtype: torch.dtype = torch.float32) -> None:
        self.graph, self.x = graph, workloads.features(graph.num_nodes, width)
        if dtype != self.x.dtype:  # `.to` would take it off huge pages.
            space = np.empty((graph.num_nodes, width * dtype.itemsize), np.uint8)
            self.x = torch.from_numpy(space).view(dtype).copy_(self.x)
        self.weight = (workloads.features(width, OUTPUTS, 1) / width**0.5).to(dtype)
        self.bias = workloads.features(1, OUTPUTS, 2)[0].to(dtype)

    def __call__(self, out: torch.Tensor | None = None) -> torch.Tensor:
        options = {"reduce": "gcn", "bias": self.bias, "activation": "relu"}
        return lt.sage(self.graph, self.x, self.weight, out=out, **options)

    def race(
        self, peers: Peers, others: dict[str, Callable[[], object]], **options: float
    ) -> tuple[Times, dict[str, str]]:
        """The times of "ours", `others` and the peers' forms, and each peer's fastest form."""
        weight, expected = self.weight.T.contiguous(), self()

        def libraries(peer: str) -> tuple[str, ...]:
            if self.graph.num_nodes <= matmul.TRIAL_ROWS:
                return matmul.LIBRARIES
            operands = self.x[: matmul.TRIAL_ROWS], weight, self.bias
            return (matmul.fastest(lambda by: matmul.product(by, *operands, relu=peer == BAG)),)

        def check(name: str, out: torch.Tensor) -> None:
            assert name not in calls or out.sub_(expected).abs_().max() < 1e-4, f"{name} disagrees"

        forms = {peer: {matmul.named(peer, by): by for by in libraries(peer)} for peer in BARS}
        calls = {
            name: peers.layer(peer, library, self.x, weight, self.bias)
            for peer in forms
            for name, library in forms[peer].items()
        }
        times = race({"ours": self, **others, **calls}, check=check, **options)
        return times, {peer: min(forms[peer], key=times.__getitem__) for peer in forms}

    def arithmetic(self) -> Callable[[], None]:
        return limits.multiply_adds(self.graph.num_nodes * self.weight.numel())


def on_one_thread(call: Callable[[], object]) -> Callable[[], None]:
    def alone() -> None:
        threads = lt.get_num_threads()
        lt.set_num_threads(1)
        call()
        lt.set_num_threads(threads)

    return alone


def products() -> Iterator[Result]:
    graph = workloads.products()
    layer, half, peers = Layer(graph, 100), Layer(graph, 100, torch.bfloat16), Peers(graph)
    x, work = layer.x, "products, one layer"
    assert (half()[:9999].float() - layer()[:9999]).abs().max() < 0.02
    others = {
        "in fresh memory": lambda: (recycling._idle.clear(), layer()),
        "the gather alone": limits.row_gather(graph.indices, x.numpy()),
        "one line of each row": limits.row_gather(graph.indices, x.numpy(), values=1),
        "its multiply-adds alone": layer.arithmetic(),
        "one thread": on_one_thread(layer),
    }
    stream = limits.streaming_read(x.numpy())
    times, best = layer.race(peers, {"half": half, "stream": stream, **others}, rounds=3)
    ours = times["ours"]
    yield from (Result(work, ours, name, times[name], BARS[peer]) for peer, name in best.items())
    for name in others:
        bar = {"one thread": 1.6, "the gather alone": 0.85}.get(name)
        yield Result(work, ours, name, times[name], bar, is_peer=False)
    in_turn = times["the gather alone"] + times["its multiply-adds alone"]
    yield Result(work, ours, "the gather, then the multiply-adds", in_turn, is_peer=False)
    streamed = times["stream"] * (graph.num_edges / graph.num_nodes + OUTPUTS / 100)
    yield Result(work, ours, "its bytes at streaming speed", streamed, is_peer=False)
    yield Result(f"{work}, bfloat16", times["half"], "float32", ours, 1.3, is_peer=False)

    out = layer()
    buffer_pool._blocks.clear()  # Scratch that was kept counts too.
    recycling._idle.clear()
    tracemalloc.start()  # Every buffer comes from NumPy, which reports to it.
    layer(out)
    extra = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    held = x.nbytes + graph.indptr.nbytes + graph.indices.nbytes + out.nbytes
    yield Result(f"{work}, extra memory", extra, "inputs and output", held, 20, "B", False)
    del out

    aggregations = {
        "ours": lambda: lt.aggregate(graph, x, reduce="gcn"),
        "bag": lambda: peers.bag(x),
    }
    assert aggregations["ours"]().sub_(peers.bag(x)).abs_().max() < 1e-5
    times = race({**aggregations, "limit": others["the gather alone"]}, rounds=3)
    work = "products, aggregation"
    yield Result(work, times["ours"], "`F.embedding_bag`", times["bag"], 1.15)
    yield Result(work, times["ours"], "the gather alone", times["limit"], is_peer=False)


@torch.no_grad()
def products_variant(work: str, peer_form: str = "", *, both_ways: bool = False) -> list[Result]:
    """Rows without a bar, which get one turn each."""
    graph = workloads.products()
    if both_ways:
        graph = lt.Graph.from_edges(*workloads.edges_of(graph), undirected=True)
    times, best = Layer(graph, 100).race(Peers(graph), {}, rounds=1)
    return [Result(work, times["ours"], name + peer_form, times[name]) for name in best.values()]


def run() -> Iterator[Result]:
    with torch.no_grad():
        yield from products()
        yield from apart(products_variant, "products, one layer", ", huge pages", huge_pages=True)
        yield from products_variant("products, edges both ways", both_ways=True)
