"""`attention`, around any way to gather along the edges. It takes a weight for each edge."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from longtail.frontends.torch.decompositions import hashing, segments
from longtail.frontends.torch.decompositions.graph import Arrays, Gather
from longtail.frontends.torch.tensors import widened
from longtail.graph.attend import Options
from longtail.runtime.backend import DRAWS, scale_of_kept


def attention(
    graph: Arrays, inputs: Sequence[Tensor], options: Options, seed: Tensor | None, gather: Gather
) -> Tensor:
    x = widened(inputs[0])
    source_scores, destination_scores = (scores.to(x.dtype) for scores in inputs[1:])
    size, heads = graph.indices.shape[0], x.shape[1]
    src, dst = graph.indices.long(), segments.segment_of_each(graph.indptr, size)
    is_absent, places = None, torch.arange(size, device=x.device)
    if options.self_loops:  # Every row gets one, and those that are not wanted get no weight.
        nodes = torch.arange(graph.rows, device=x.device)
        is_absent = torch.cat([src == dst, nodes >= graph.sources])
        places = _places(graph.indptr, dst, is_absent)
        loop_sources = torch.where(nodes < graph.sources, nodes, graph.sources)
        src, dst = torch.cat([src, loop_sources]), torch.cat([dst, nodes])
        source_scores = torch.cat([source_scores, source_scores.new_zeros(1, heads)])
    scores = source_scores.index_select(0, src) + destination_scores.index_select(0, dst)
    scores = functional.leaky_relu(scores, options.negative_slope)
    if is_absent is not None:
        scores = torch.where(is_absent[:, None], -torch.inf, scores)
    weights = _softmax(scores, dst, graph.rows)
    if seed is not None:
        ids = places[:, None] * heads + torch.arange(heads, device=x.device)
        threshold = round(options.dropout * DRAWS)
        is_kept = hashing.seeded_hashes(ids, seed.to(x.device)) & (DRAWS - 1) >= threshold
        weights = weights * is_kept.to(x.dtype) * scale_of_kept(threshold)
    stored = graph.as_stored()
    parts = [gather(stored, x[:, h], weights[:size, h], "sum") for h in range(heads)]
    out = torch.stack(parts, 1)
    if options.self_loops:
        padded = torch.cat([x, x.new_zeros(1, *x.shape[1:])])
        out = out + weights[size:, :, None] * padded.index_select(0, src[size:])
    return out.to(inputs[0].dtype)


def _softmax(scores: Tensor, rows: Tensor, count: int) -> Tensor:
    index, lowest = rows[:, None].expand_as(scores), torch.finfo(scores.dtype).min
    start = scores.new_full((count, scores.shape[1]), lowest).detach()
    highest = start.scatter_reduce(0, index, scores.detach(), "amax")
    weights = (scores - highest.index_select(0, rows)).exp()
    sums = torch.zeros_like(highest).scatter_add(0, index, weights)
    return weights / torch.where(sums == 0, 1, sums).index_select(0, rows)


def _places(indptr: Tensor, rows: Tensor, is_absent: Tensor) -> Tensor:
    """Where `graph.loops` puts each edge, and then each loop."""
    is_there, zero = (~is_absent).long(), indptr.new_zeros(1)
    edges_before = torch.cat([zero, is_there[: rows.shape[0]].cumsum(0)])
    loops_before = torch.cat([zero, is_there[rows.shape[0] :].cumsum(0)])[:-1]
    of_edges = edges_before[:-1] + loops_before.index_select(0, rows)
    return torch.cat([of_edges, edges_before.index_select(0, indptr[1:]) + loops_before])
