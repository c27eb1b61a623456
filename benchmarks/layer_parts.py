"""Where the time of a layer on the real graphs goes, with each part beside its limit."""

import mmap
from collections.abc import Callable, Iterator

import numpy as np
import torch

import longtail as lt
from benchmarks import limits, workloads
from benchmarks.graph import OUTPUTS, Layer
from benchmarks.harness import race
from benchmarks.real_graphs import REAL_GRAPHS, TURNS, WIDTHS
from longtail.runtime import recycling
from longtail.runtime.arrays import FLOAT32

COLUMNS = ("Work", "Layer", "Gather", "From L1", "Product", "In registers", "Allocation", "Python")


def parts(graph: lt.Graph, width: int) -> dict[str, Callable[[], object]]:
    layer, nodes = Layer(graph, width), graph.num_nodes
    gathered = workloads.features(nodes, min(width, OUTPUTS))  # A narrowing layer multiplies first.
    sums, out = workloads.features(*gathered.shape), layer()
    no_edges = np.empty(0, int)
    unjoined, single = (
        Layer(lt.Graph.from_edges(no_edges, no_edges, num_nodes=size), width) for size in (nodes, 1)
    )

    def allocate() -> None:
        recycling.empty((out.numel(),), FLOAT32)[:: mmap.PAGESIZE // 4] = 0

    return {
        "Layer": layer,
        "Gather": lambda: lt.aggregate(graph, gathered, reduce="gcn", out=sums),
        "From L1": limits.cached_reads((graph.num_edges + nodes) * gathered.shape[1]),
        "Product": lambda: unjoined(out),
        "In registers": layer.arithmetic(),
        "Allocation": allocate,
        "Python": single,
    }


def run() -> Iterator[tuple]:
    with torch.no_grad():
        for name in REAL_GRAPHS:
            graph = workloads.real_graph(name)
            for width in WIDTHS:
                times = race(parts(graph, width), **TURNS)
                yield f"{name}, {width} → {OUTPUTS}", *(times[part] for part in COLUMNS[1:])
