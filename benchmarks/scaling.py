"""Ten times the input, for each operator and command: time and memory against ten times the cost.

A ratio of 1 is linear growth. It falls below 1 where the smaller input still fits a cache.
"""

import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import longtail as lt
from benchmarks import workloads
from benchmarks.harness import Result, measure_python, race

Call = Callable[[], object]


def sparse_ids(count: int) -> np.ndarray:
    """Long-tailed, with a number of distinct ids that grows with the count."""
    return ((count / 4) ** np.random.default_rng(0).random(count)).astype(np.int64) * 1_000_003


def id_operators(scale: int) -> dict[str, Call]:
    ids, hasher = sparse_ids(scale * 2_000_000), lt.Hasher(scale << 18)
    many = np.tile(ids, 8)  # So that even the smaller streams from memory, into fresh pages.
    text, values = pa.array(ids).cast(pa.string()), np.tile(ids % 9973 / 99, 8).astype(np.float32)
    table, offsets = workloads.features(hasher.num_slots, 32).numpy(), np.arange(0, ids.size, 25)
    return {
        "`Hasher`": lambda: hasher(many),
        "`Hasher` on text": lambda: hasher(text),
        "`unique`": lambda: lt.unique(ids),
        "`inspect_ids`": lambda: lt.inspect_ids(ids, hasher),
        "`SlotTable.insert`": lambda: lt.SlotTable(ids.size // 4).insert(ids),
        "`embedding_bag`": lambda: lt.embedding_bag(table, ids, offsets, hasher=hasher),
        "`j0`": lambda: lt.special.j0(values),
        "`log10`": lambda: lt.special.log10(values),
    }


def graph_operators(scale: int) -> dict[str, Call]:
    graph = workloads.products(scale * 0.04)
    edges, x = workloads.edges_of(graph), workloads.features(graph.num_nodes, 100)
    weight = workloads.features(100, 128).requires_grad_()
    sampler, seeds = lt.NeighborSampler(graph, [10, 5]), np.arange(0, graph.num_nodes, 50)
    return {
        "`Graph.from_edges`": lambda: lt.Graph.from_edges(*edges),
        "`aggregate`": lambda: lt.aggregate(graph, x),
        "`sage` and its gradient": lambda: lt.sage(graph, x, weight).sum().backward(),
        "`NeighborSampler`": lambda: sampler.sample(seeds),
    }


def allocated(call: Call) -> int:
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def commands(scale: int, folder: Path) -> dict[str, str]:
    graph = workloads.products(scale * 0.01)
    src, dst = workloads.edges_of(graph)
    edges, x, y = (folder / f"{scale}-{name}" for name in ("edges.csv", "x.npy", "y.npy"))
    pyarrow.csv.write_csv(pa.table({"src": src, "dst": dst}), edges)
    np.save(x, workloads.features(graph.num_nodes, 100))
    np.save(y, np.arange(graph.num_nodes) % 7)
    graph_flags = f"{edges} --directed --features {x}"
    return {
        "hash": f"{edges} --columns src,dst --slots 1000003 -o {folder}/slots.parquet",
        "inspect": f"{edges} --columns src,dst --slots 1000003",
        "embed": f"{graph_flags} --dims 128 -o {folder}/z.npy",
        "train": f"{graph_flags} --labels {y} --epochs 3 -o {folder}/{scale}.safetensors",
    }


def run_command(name: str, flags: str) -> tuple[float, int]:
    return measure_python("-m", "longtail", name, *flags.split())


def compare(name: str, small: float, large: float, unit: str) -> Result:
    work = name if unit == "s" else f"{name}, memory"
    return Result(work, large, "10 × a tenth of the input", 10 * small, unit=unit, is_peer=False)


def run() -> Iterator[Result]:
    for operators in (id_operators, graph_operators):
        small, large = operators(1), operators(10)
        for name in small:
            times = race({"small": small[name], "large": large[name]}, rounds=2)
            peaks = allocated(small[name]), allocated(large[name])  # Warm from the race.
            yield compare(name, times["small"], times["large"], "s")
            yield compare(name, *peaks, "B")
    with tempfile.TemporaryDirectory() as folder:
        small, large = commands(1, Path(folder)), commands(10, Path(folder))
        for name in small:
            _, once, tenfold = (run_command(name, flags[name]) for flags in (small, small, large))
            yield compare(f"`longtail {name}`", once[0], tenfold[0], "s")
            yield compare(f"`longtail {name}`", once[1], tenfold[1], "B")
