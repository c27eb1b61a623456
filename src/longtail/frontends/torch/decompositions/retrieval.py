"""`top_k` in plain operations. It takes a score for every pair, which the kernels never hold."""

import torch
from torch import Tensor
from torch.nn import functional

from longtail.frontends.torch.decompositions import segments
from longtail.frontends.torch.decompositions.graph import Arrays
from longtail.frontends.torch.tensors import widened


def compared_rows(queries: Tensor, items: Tensor, metric: str) -> tuple[Tensor, Tensor]:
    """Those whose dot products are the scores."""
    items = widened(items)
    queries = queries.to(items.dtype)
    return (_unit_rows(queries), _unit_rows(items)) if metric == "cosine" else (queries, items)


def _unit_rows(x: Tensor) -> Tensor:
    """A row of zeros stays one, and has no derivative but 0."""
    largest = functional.pad(x.detach().abs(), (0, 1)).amax(1, keepdim=True)
    scaled = x / torch.where(largest == 0, torch.inf, largest)
    return scaled / torch.where(largest == 0, 1, (scaled * scaled).sum(1, keepdim=True)).sqrt()


def top_k(
    queries: Tensor, items: Tensor, k: int, metric: str, exclude: Arrays | None
) -> tuple[Tensor, Tensor]:
    """ONNX gives a tie to the lower index. torch's own `topk` does not promise that."""
    left, right = compared_rows(queries, items, metric)
    with torch.autocast(items.device.type, enabled=False):
        scores = left @ right.T
    is_wrong = (scores * 0).sum(1).isnan()
    if exclude is not None:
        scores = _without(scores, exclude)
    scores, indices = functional.pad(scores, (0, k), value=-torch.inf).topk(k)
    indices = torch.where(scores == -torch.inf, -1, indices)
    rows = segments.failing_where(torch.arange(queries.shape[0], device=items.device), is_wrong)
    return indices.index_select(0, rows), scores.index_select(0, rows)


def _without(scores: Tensor, exclude: Arrays) -> Tensor:
    if (exclude.rows, exclude.sources) != scores.shape:
        raise ValueError(
            f"exclude has {exclude.sources} sources and {exclude.rows} destinations, but there "
            f"are {scores.shape[1]} items and {scores.shape[0]} queries"
        )
    rows = segments.segment_of_each(exclude.indptr, exclude.indices.shape[0])
    counts = segments.bincount(rows * exclude.sources + exclude.indices, scores.numel())
    return torch.where(counts.view_as(scores) > 0, -torch.inf, scores)
