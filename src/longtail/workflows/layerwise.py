"""What inference has in common wherever it runs: the order of the layers, and blocks of nodes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from longtail.graph import Block, Graph, NeighborSampler
from longtail.io.progress import Report
from longtail.layers.stack import layer_outputs
from longtail.models.stack import Stack, widths_of
from longtail.workflows.large_arrays import allocate, chunks, is_too_large, spilled
from longtail.workflows.node_features import NodeFeatures, as_dense

BYTES_IN_AN_EDGE = 24  # Its source, its weight and its place in the input, at their widest.
_BYTES_IN_A_BLOCK = 1 << 28


def run_layer_by_layer(
    encoder: Stack, x: Any, layer: Callable[[int, Any], np.ndarray], folder: str, report: Report
) -> np.ndarray:
    """`layer(index, x)` gives the rows of that graph layer, after the steps that follow it."""
    count, keeps_all = len(encoder.convs), encoder._jk_mode in ("cat", "max")

    def run(index: int, x: Any, graph: None) -> np.ndarray:
        report("Embedding", index, count)
        x = layer(index, x)
        return spilled(x, folder) if keeps_all and is_too_large(len(x), sum(encoder._widths)) else x

    outputs = layer_outputs(run, x, [None] * count, encoder._jk_mode)
    if encoder._jk_mode is None:
        return outputs[0]
    out = allocate(len(outputs[0]), encoder.out_channels, folder)
    return _by_rows(encoder._read_out, outputs, out)


def apply_steps_after(encoder: Stack, index: int, x: np.ndarray, folder: str) -> np.ndarray:
    """A graph layer's output after the steps that follow it, which may overwrite it."""
    after, width = encoder._after[index], encoder._widths[index]
    if not after.steps:
        return x
    return _by_rows(after, [x], x if x.shape[1] == width else allocate(len(x), width, folder))


def _by_rows(function: Any, inputs: Sequence[np.ndarray], out: np.ndarray) -> np.ndarray:
    for chunk in chunks(len(out), max(out.shape[1], sum(x.shape[1] for x in inputs))):
        out[chunk] = function(*(np.asarray(x[chunk]) for x in inputs))
    return out


def widest(encoder: Stack, index: int) -> int:
    """Of the rows that a layer makes."""
    return max(*widths_of(encoder.convs[index])[1:], encoder._widths[index])


def needs_dense(conv: Any) -> bool:
    """A maximum or a minimum does not commute with the product, which would make rows dense."""
    return getattr(conv, "aggr", None) in ("max", "min") and not getattr(conv, "projection", None)


def dense_for(conv: Any, rows: Any) -> Any:
    return as_dense(rows) if needs_dense(conv) else rows


def row_bytes(conv: Any, x: NodeFeatures, width: int) -> int:
    """For each source of a block: its row of `x`, and `width` values that are made from it."""
    return (4 * x.shape[1] if needs_dense(conv) else x.nbytes // x.shape[0]) + 4 * width


class NodeBlocks:
    """Consecutive nodes with all their neighbours, on which any layer gives the whole graph's rows.

    A block reads about `_BYTES_IN_A_BLOCK`. A hub that reads more is on its own.
    """

    def __init__(self, graph: Graph, row_bytes: int, nodes: range | None = None) -> None:
        self._sampler, self._parts = NeighborSampler(graph, [-1]), []
        start, end = (0, graph.num_nodes) if nodes is None else (nodes.start, nodes.stop)
        rows_before = graph.indptr + np.arange(graph.num_nodes + 1)
        most = _BYTES_IN_A_BLOCK // (row_bytes + BYTES_IN_AN_EDGE)
        while start < end:
            stop = int(rows_before.searchsorted(rows_before[start] + most, "right")) - 1
            self._parts.append(slice(start, stop := min(max(stop, start + 1), end)))
            start = stop

    def __len__(self) -> int:
        return len(self._parts)

    def __iter__(self) -> Iterator[tuple[slice, Block]]:
        for part in self._parts:
            yield part, self._sampler.sample(np.arange(part.start, part.stop))[0]
