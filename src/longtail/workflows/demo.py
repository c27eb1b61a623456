"""Both operator families on a generated click log: hash its ids, link them, run a layer."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from longtail.graph import Graph, reference, sage
from longtail.hashing import Hasher
from longtail.hashing import reference as plain_hashing
from longtail.runtime.capacity import check_fits_memory

_INPUTS, _OUTPUTS = 64, 128
_CHECKED_IDS, _CHECKED_NODES = 2000, 500
_BYTES_FOR_A_CLICK = 128  # At the peak, as measured.

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Step:
    name: str
    seconds: float
    items: int
    unit: str
    checked: str


def click_log(clicks: int, rng: np.random.Generator) -> np.ndarray:
    """[2, clicks]: who clicked and what, as sparse 64-bit ids with a few hot and most rare."""
    known = rng.integers(-(2**63), 2**63, (2, max(clicks // 8, 1)))
    ranks = known.shape[1] ** rng.random((2, clicks))  # Rank r has a share of about 1 / r.
    return np.take_along_axis(known, ranks.astype(np.int64) - 1, axis=1)


def _fastest(call: Callable[[], _Value]) -> tuple[_Value, float]:
    """The result and the best of a few times; the first call may compile."""
    best = float("inf")
    for _ in range(4):
        began = time.perf_counter()
        result = call()
        best = min(best, time.perf_counter() - began)
    return result, best


def _require(agrees: bool, what: str) -> None:
    if not agrees:
        raise ValueError(f"{what} differ from the reference; please report this as a bug")


def run_demo(clicks: int, seed: int) -> Iterator[Step]:
    check_fits_memory(clicks * _BYTES_FOR_A_CLICK, f"--clicks {clicks}")
    rng = np.random.default_rng(seed)
    ids, nodes = click_log(clicks, rng), max(clicks // 16, 2)

    hasher = Hasher(nodes)
    slots, seconds = _fastest(lambda: hasher(ids))
    sample = rng.integers(ids.size, size=_CHECKED_IDS)
    expected = plain_hashing.slots(ids.ravel()[sample], nodes)
    _require(np.array_equal(slots.ravel()[sample], expected), "the slots")
    yield Step(f"hash into {nodes:,} slots", seconds, ids.size, "ids", f"{sample.size:,} ids equal")

    users, items = slots
    graph, seconds = _fastest(
        lambda: Graph.from_edges(users, items, num_nodes=nodes, undirected=True)
    )
    between = users != items
    src, dst = np.concatenate([users, items[between]]), np.concatenate([items, users[between]])
    degrees = np.bincount(dst, minlength=nodes)
    _require(np.array_equal(np.diff(graph.indptr), degrees), "the degrees")
    yield Step("build the graph", seconds, graph.num_edges, "edges", "all degrees equal")

    x = rng.standard_normal((nodes, _INPUTS), np.float32)
    weight, self_weight = rng.standard_normal((2, _INPUTS, _OUTPUTS), np.float32) / _INPUTS**0.5
    out, seconds = _fastest(
        lambda: sage(graph, x, weight, self_weight=self_weight, activation="relu")
    )
    # The reference holds a row for each edge, so it gets a sample of the nodes, with one hub.
    hub = degrees.argsort()[-min(20, nodes)]
    chosen = np.unique(np.append(rng.integers(nodes, size=_CHECKED_NODES), hub))
    into = np.isin(dst, chosen)
    means = reference.aggregate(src[into], chosen.searchsorted(dst[into]), chosen.size, x)
    expected = reference.sage(means, x[chosen], weight, self_weight, activation="relu")
    error = np.abs(out[chosen] - expected).max()
    _require(error < 1e-4, "the layer's outputs")
    checked = f"{chosen.size} rows within {error:.0e}"
    yield Step(f"GraphSAGE, {_INPUTS} → {_OUTPUTS}", seconds, graph.num_edges, "edges", checked)
