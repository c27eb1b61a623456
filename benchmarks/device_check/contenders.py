"""For each decision in the table of launch shapes: its contenders, and the work that tries them."""

from collections.abc import Callable, Iterator

import torch

import longtail as lt
from benchmarks import device_work as work
from benchmarks.device_work import Bench
from longtail.backends.triton.shapes import PREDICTED, Launch

_GATHERS = [(512, 4, 4), (512, 4, 8), (512, 4, 2), (256, 2, 4), (1024, 8, 4), (1024, 4, 4)]
_LAYERS = [(32, 8, 2, 64), (16, 4, 2, 32), (16, 8, 4, 64), (16, 8, 2, 32), None]
_SHAPES = {
    "hash": [(1024, 4), (512, 4), (2048, 4), (2048, 8), (4096, 8)],
    "lookup": _GATHERS,
    "short rows": [
        (1024, 4, 2),
        (1024, 4, 1),
        (512, 4, 2),
        (512, 4, 4),
        (2048, 4, 1),
        (2048, 8, 2),
    ],
    "long rows": _GATHERS,
}
CONTENDERS = {
    decision: [shape and Launch(*shape) for shape in _SHAPES.get(decision, _LAYERS)]
    for decision in PREDICTED
}
# Inputs, outputs and reduction. A mean comes with a product of the node's own row.
_LAYER_SIZES = {"narrow": [(32, 32, "mean")], "wide": [(100, 256, "gcn"), (128, 128, "mean")]}


def seconds(bench: Bench, decision: str) -> float:
    """The decision's work in the device's present shapes, once its results have been checked."""
    queued = 20 if decision in ("hash", "lookup") else 2
    return sum(bench.race({"": call}, queued)[""] for call in calls(bench, decision))


def calls(bench: Bench, decision: str) -> Iterator[Callable[[], object]]:
    if decision == "hash":
        yield work.hashing(bench)[0]
    elif decision == "lookup":
        yield _lookup(bench)
    elif decision.endswith("rows"):
        name = "products" if decision == "long rows" else "low degrees"
        for width in (100, 32):
            x = bench.uniform(work.graph_of(bench, name)[0].num_nodes, width)
            yield work.layer(bench, name, x, "gcn")
    else:
        yield from _layers(bench, *decision.split()[:2])


def _lookup(bench: Bench) -> Callable[[], object]:
    """All of clicks' batches at once: one alone is over sooner than Python can launch the next."""
    layer, batches, offsets = work.clicks(bench)
    table, ids = layer.weight.detach(), torch.cat(batches).view(-1, int(offsets[1]))
    expected = torch.nn.functional.embedding_bag(layer.hasher(ids).long(), table, mode="sum")

    def look_up() -> torch.Tensor:
        return lt.embedding_bag(table, ids, hasher=layer.hasher, mode="sum")

    work.check(look_up().cpu().numpy(), expected.cpu().numpy(), 1e-5, "the bags")
    return look_up


def _layers(bench: Bench, size: str, kind: str) -> Iterator[Callable[[], object]]:
    nodes, (dtype, tolerance) = work.graph_of(bench, "products")[0].num_nodes, work.KINDS[kind]
    with work.precision_of(kind):
        for inputs, outputs, reduce in _LAYER_SIZES[size]:
            x = bench.uniform(nodes, inputs, dtype=dtype)
            weights = bench.uniform(1 + (reduce == "mean"), inputs, outputs, dtype=dtype)
            yield work.layer(bench, "products", x, reduce, tolerance, *weights)
