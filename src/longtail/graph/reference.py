"""The graph operators in plain NumPy and float64: the specification that kernels are held to."""

import numpy as np

from longtail.hashing.reference import hashes


def aggregate(
    src: np.ndarray, dst: np.ndarray, num_destinations: int, x: np.ndarray, reduce: str = "mean",
    weights: np.ndarray | None = None, roots: np.ndarray | None = None,
) -> np.ndarray:  # fmt: skip
    """`roots` is the destinations' features, if they are not `x`."""
    messages = x[src].astype(np.float64)
    if weights is not None:
        messages *= weights[:, None]
    degree = np.bincount(dst, minlength=num_destinations)[:, None]
    combine, start = {"max": (np.maximum, -np.inf), "min": (np.minimum, np.inf)}.get(
        reduce, (np.add, 0.0)
    )
    out = np.full((num_destinations, x.shape[1]), start)
    combine.at(out, dst, messages)
    if reduce == "gcn":
        return (out + (x if roots is None else roots)) / (degree + 1)
    if reduce == "mean":
        out /= np.maximum(degree, 1)
    return np.where(degree > 0, out, 0.0)


def sage(
    aggregated: np.ndarray, roots: np.ndarray, weight: np.ndarray,
    self_weight: np.ndarray | None = None, bias: np.ndarray | None = None, normalize: bool = False,
    activation: str | None = None,
) -> np.ndarray:  # fmt: skip
    out = aggregated @ weight
    if self_weight is not None:
        out += roots.astype(np.float64) @ self_weight
    if bias is not None:
        out += bias
    if normalize:
        out /= np.maximum(np.linalg.norm(out, axis=1, keepdims=True), 1e-12)
    return np.maximum(out, 0) if activation == "relu" else out


def attention_weights(
    src: np.ndarray, dst: np.ndarray, source_scores: np.ndarray, destination_scores: np.ndarray,
    negative_slope: float = 0.2, dropout: float = 0.0, seed: int = 0,
) -> np.ndarray:  # fmt: skip
    """[edges, heads]. Dropout numbers the edges as a Graph stores them: by `dst`, and in order."""
    scores = source_scores[src].astype(np.float64) + destination_scores[dst]
    scores = np.where(scores < 0, negative_slope * scores, scores)
    highest = np.full(destination_scores.shape, np.finfo(np.float64).min)
    np.maximum.at(highest, dst, scores)
    weights, sums = np.exp(scores - highest[dst]), np.zeros(destination_scores.shape)
    np.add.at(sums, dst, weights)
    weights /= np.where(sums == 0, 1, sums)[dst]
    places, heads = dst.argsort(kind="stable").argsort(), weights.shape[1]
    draws = hashes(places[:, None] * heads + np.arange(heads), seed) % np.uint64(2**24)
    threshold = round(dropout * 2**24)
    return weights * (draws >= threshold) * (2**24 / max(2**24 - threshold, 1))


def attention(
    src: np.ndarray, dst: np.ndarray, num_destinations: int, x: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    out = np.zeros((num_destinations, *x.shape[1:]))
    np.add.at(out, dst, weights[:, :, None] * x[src])
    return out
