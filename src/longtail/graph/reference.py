"""The graph operators in plain NumPy and float64: the specification that kernels are held to."""

import numpy as np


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
