"""Aggregation and the fused layer, forward: "gcn" with bias and relu, to 256 outputs."""

import multiprocessing
import os
import statistics
import tracemalloc
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import torch

import longtail as lt
from benchmarks import limits, workloads
from benchmarks.graph_peers import BAG, Peers
from benchmarks.harness import Result, optional, race
from longtail._torch.embedding import new_table

OUTPUTS = 256
REAL_GRAPHS = ("tolokers", "musae_facebook", "pubmed")
WIDTHS = (16, 47, 100, 256, 602)
BARS = {BAG: 2.6, "PyG on torch CSR": 4.5, "DGL": 4.5}


class Layer:
    def __init__(self, graph: lt.Graph, width: int, dtype: torch.dtype = torch.float32) -> None:
        self.graph, self.x = graph, workloads.features(graph.num_nodes, width)
        if dtype != self.x.dtype:  # `.to` would take it off huge pages.
            self.x = new_table(self.x.shape, dtype, self.x.device).copy_(self.x)
        self.weight = (workloads.features(width, OUTPUTS, 1) / width**0.5).to(dtype)
        self.bias = workloads.features(1, OUTPUTS, 2)[0].to(dtype)

    def __call__(self) -> torch.Tensor:
        options = {"reduce": "gcn", "bias": self.bias, "activation": "relu"}
        return lt.sage(self.graph, self.x, self.weight, **options)

    def checked(self, peers: Peers) -> dict[str, Callable[[], torch.Tensor]]:
        calls, ours = peers.layers(self.x, self.weight, self.bias), self()
        for name, call in calls.items():
            assert call().sub_(ours).abs_().max() < 1e-4, f"{name} disagrees"
        return calls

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
        "the gather alone": limits.row_gather(graph.indices, x.numpy()),
        "its multiply-adds alone": layer.arithmetic(),
        "one thread": on_one_thread(layer),
    }
    stream = limits.streaming_read(x.numpy())
    for call in (*others.values(), stream):
        call()
    contenders = {"ours": layer, "half": half, "stream": stream, **others, **layer.checked(peers)}
    times = race(contenders, rounds=3)
    ours = times["ours"]
    yield from (Result(work, ours, name, times[name], bar) for name, bar in BARS.items())
    for name in others:
        bar = 1.6 if name == "one thread" else None
        yield Result(work, ours, name, times[name], bar, is_peer=False)
    streamed = times["stream"] * (graph.num_edges / graph.num_nodes + OUTPUTS / 100)
    yield Result(work, ours, "its bytes at streaming speed", streamed, is_peer=False)
    yield Result(f"{work}, bfloat16", times["half"], "float32", ours, 1.3, is_peer=False)

    tracemalloc.start()  # Every buffer comes from NumPy, which reports to it.
    out = layer()
    extra = tracemalloc.get_traced_memory()[1] - out.nbytes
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
def products_variant(work: str, *, both_ways: bool = False, peer_form: str = "") -> list[Result]:
    graph = workloads.products()
    if both_ways:
        graph = lt.Graph.from_edges(*workloads.edges_of(graph), undirected=True)
    layer = Layer(graph, 100)
    times = race({"ours": layer, **layer.checked(Peers(graph))}, rounds=1 if both_ways else 3)
    return [Result(work, times["ours"], name + peer_form, times[name]) for name in BARS]


def with_huge_pages() -> list[Result]:
    # torch reads this once, at its first allocation, so it takes a new process.
    with (
        mock.patch.dict(os.environ, THP_MEM_ALLOC_ENABLE="1"),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        form = ", huge pages"
        return process.submit(products_variant, "products, one layer", peer_form=form).result()


def small_graphs() -> Iterator[Result]:
    graphs = {}
    with optional("the real graphs"):
        graphs = {name: workloads.real_graph(name) for name in REAL_GRAPHS}
    real: list[Result] = []
    for name, graph in (graphs | {"star": workloads.star()}).items():
        peers = Peers(graph)
        for width in WIDTHS:
            layer, work = Layer(graph, width), f"{name}, {width} → {OUTPUTS}"
            calls, others = layer.checked(peers), {}
            if width == WIDTHS[-1]:
                others["its multiply-adds alone"] = layer.arithmetic()
            if (name, width) == ("star", 100):
                others["one thread"] = on_one_thread(layer)
            # Turns of several calls: the first pays for pages that the last contender gave back.
            rounds, turn = (3, 0.4) if name == "star" else (7, 0.05)
            times = race({"ours": layer, **calls, **others}, rounds=rounds, turn=turn)
            fastest = min(calls, key=times.__getitem__)
            result = Result(work, times["ours"], fastest, times[fastest], 1.5 if width == 16 else 1)
            real += [result] * (name != "star")
            yield result
            for other in others:
                bar = 1.6 if other == "one thread" else None
                yield Result(work, times["ours"], other, times[other], bar, is_peer=False)
    if real:
        ours, theirs = map(
            statistics.geometric_mean, zip(*((r.ours, r.theirs) for r in real), strict=True)
        )
        yield Result("real graphs, geometric mean", ours, "the fastest of each", theirs, 1.4)


def run() -> Iterator[Result]:
    torch.set_num_threads(lt.get_num_threads())
    with torch.no_grad():
        yield from products()
        yield from with_huge_pages()
        yield from products_variant("products, edges both ways", both_ways=True)
        yield from small_graphs()
