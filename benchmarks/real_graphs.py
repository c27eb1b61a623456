"""The layer of `graph.py` on real graphs and a star: plain, factored and in bfloat16."""

import statistics
from collections.abc import Iterator
from dataclasses import replace

import torch

import longtail as lt
from benchmarks import workloads
from benchmarks.graph import OUTPUTS, Layer, on_one_thread
from benchmarks.graph_peers import Peers
from benchmarks.harness import Result, optional, race

REAL_GRAPHS = ("tolokers", "musae_facebook", "pubmed")
WIDTHS = (16, 47, 100, 256, 602)
# Turns of several calls: the first pays for pages that the last contender gave back.
TURNS = {"rounds": 5, "turn": 0.04}


def against_fastest(work: str, layer: Layer, peers: Peers, others: dict, **turns) -> list[Result]:
    """Ours, and then each of `others`, against the fastest peer."""
    times, best = layer.race(peers, others, **turns)
    peer, bar = min(best.values(), key=times.__getitem__), 1.5 if layer.x.shape[1] == 16 else 1
    return [Result(work, times[name], peer, times[peer], bar) for name in ("ours", *others)]


def in_bfloat16(work: str, graph: lt.Graph, width: int, peers: Peers) -> Result:
    layer = Layer(graph, width, torch.bfloat16)
    forms = peers.bfloat16_layers(layer.x, layer.weight.T.contiguous(), layer.bias)
    expected = layer()

    def check(name: str, out: torch.Tensor) -> None:
        torch.testing.assert_close(out, expected, rtol=0, atol=0.03)

    times = race({"ours": layer, **forms}, check=check, **TURNS)
    peer = min(forms, key=times.__getitem__)
    return Result(work, times["ours"], peer, times[peer])


def summary(name: str, results: list[Result], bar: float) -> Iterator[Result]:
    ours = statistics.geometric_mean(result.ours for result in results)
    theirs = statistics.geometric_mean(result.theirs for result in results)
    yield Result(f"{name}, geometric mean", ours, "the fastest of each", theirs, bar)
    worst = min(results, key=lambda result: result.ratio)
    yield replace(worst, work=f"{name}, at worst: {worst.work}", bar=1)


def real() -> Iterator[Result]:
    plain, factored, halved = [], [], []
    for name in REAL_GRAPHS:
        graph = workloads.real_graph(name)
        peers, shared = Peers(graph), graph.factored()
        for width in WIDTHS:
            layer, work = Layer(graph, width), f"{name}, {width} → {OUTPUTS}"
            (other := Layer(shared, width)).x = layer.x
            torch.testing.assert_close(other(), layer(), rtol=0, atol=1e-5)
            first, second = against_fastest(work, layer, peers, {"factored": other}, **TURNS)
            plain.append(first)
            factored.append(second)
            halved.append(in_bfloat16(work, graph, width, peers))
            yield first
    yield from summary("real graphs", plain, 1.2)
    yield from summary("real graphs, factored", factored, 1.4)
    yield from summary("real graphs, bfloat16", halved, 1.5)


def star() -> Iterator[Result]:
    peers = Peers(graph := workloads.star())
    for width in WIDTHS:
        layer, work = Layer(graph, width), f"star, {width} → {OUTPUTS}"
        others = {"one thread": on_one_thread(layer)} if width == 100 else {}
        first, *alone = against_fastest(work, layer, peers, others, rounds=2, turn=0.3)
        yield first
        yield from (Result(work, first.ours, "one thread", a.ours, 1.6, "s", False) for a in alone)


def run() -> Iterator[Result]:
    with torch.no_grad():
        with optional("the real graphs"):
            yield from real()
        yield from star()
