"""`graph.factored()` against the plain graph: what it saves, and how soon that repays its build."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch

import longtail as lt
from benchmarks import real_data, workloads
from benchmarks.harness import Result, optional, race
from benchmarks.training import trainer

GRAPHS = ("tolokers", "snap_astroph", "musae_facebook", "pubmed")
WIDTHS = (16, 100, 256)
FEATURES, HIDDEN, CLASSES = 100, 256, 47
PLAIN = "the plain graph"


def load(name: str) -> lt.Graph:
    if name != "snap_astroph":
        return workloads.real_graph(name)
    ids = np.loadtxt(real_data.find("snap_astroph/ca-AstroPh.txt"), np.int64)
    edges = np.unique(ids, return_inverse=True)[1].reshape(ids.shape)
    return lt.Graph.from_edges(*edges.T, undirected=True, coalesce=True)


class Comparison:
    def __init__(self, plain: lt.Graph) -> None:
        self.graphs = {"plain": plain, "factored": plain.factored()}
        self.build = race({"build": plain.factored}, rounds=3)["build"]

    def __call__(self, work: str, make: Callable[[lt.Graph], Callable[[], object]]) -> Result:
        """`make` gives the call to time on a graph."""
        calls = {name: make(graph) for name, graph in self.graphs.items()}
        expected = calls["plain"]()
        with lt.profile() as profile:
            torch.testing.assert_close(calls["factored"](), expected, rtol=1e-4, atol=1e-5)
        times = race(calls, rounds=5)
        saved = times["plain"] - times["factored"]
        if all(call.backend != "factored" for call in profile.calls):
            outcome = "takes no shared sums"
        else:
            outcome = (
                f"pays from call {math.ceil(self.build / saved)}" if saved > 0 else "never pays"
            )
        return Result(f"{work}: {outcome}", times["factored"], PLAIN, times["plain"], is_peer=False)


def aggregation(x: torch.Tensor, graph: lt.Graph) -> Callable[[], torch.Tensor]:
    return partial(lt.aggregate, graph, x, reduce="mean")


def training_step(x: torch.Tensor, graph: lt.Graph) -> Callable[[], float]:
    """Full-batch, of a three-layer GraphSAGE. It gives the loss."""
    torch.manual_seed(0)
    step = trainer(lt.nn.GraphSAGE(FEATURES, HIDDEN, 3, CLASSES))
    return partial(step, x, graph, x[:, :CLASSES].argmax(1))


def run() -> Iterator[Result]:
    with optional("the real graphs"):
        for name in GRAPHS:
            compare, nodes = Comparison(graph := load(name)), graph.num_nodes
            for width in WIDTHS:
                x = workloads.features(nodes, width)
                yield compare(f"{name}, aggregation of {width}", partial(aggregation, x))
            x = workloads.features(nodes, FEATURES)
            yield (step := compare(f"{name}, training step", partial(training_step, x)))
            yield Result(
                f"{name}, build", compare.build, "a plain step", step.theirs, None, "s", False
            )
