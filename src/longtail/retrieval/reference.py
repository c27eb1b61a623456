"""What `top_k` means, in plain NumPy and float64."""

from collections.abc import Sequence

import numpy as np


def top_k(
    queries: np.ndarray, items: np.ndarray, k: int, metric: str = "dot",
    exclude: Sequence[Sequence[int]] | None = None,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    queries, items = queries.astype(np.float64), items.astype(np.float64)
    if metric == "cosine":
        queries, items = _unit_rows(queries), _unit_rows(items)
    indices, scores = np.full((len(queries), k), -1), np.full((len(queries), k), -np.inf)
    for row, query in enumerate(queries):
        products = (items * query).sum(axis=1)
        order = np.argsort(-products, kind="stable")
        best = order[~np.isin(order, () if exclude is None else exclude[row])][:k]
        indices[row, : len(best)], scores[row, : len(best)] = best, products[best]
    return indices, scores


def _unit_rows(x: np.ndarray) -> np.ndarray:
    lengths = np.hypot.reduce(x, axis=1, keepdims=True, initial=0)
    return x / np.where(lengths > 0, lengths, 1)
