"""Node features in a loaded graph layer: a NumPy array, or a SciPy matrix that stays sparse."""

from typing import Any

import numpy as np

from longtail.backends.cpu.layer import Layer, multiply
from longtail.graph import Graph
from longtail.models.layer import Saved
from longtail.runtime.arrays import FLOAT32, FLOAT64, as_input, convert, view


def parameter(saved: Saved, name: str, *shape: int | None) -> np.ndarray:
    """16-bit weights are served in float32. A matrix is turned from torch's order to [in, out]."""
    values = saved.floats(name, *shape)
    return np.ascontiguousarray(convert(values, FLOAT64 if values.dtype == FLOAT64 else FLOAT32).T)


def part(saved: Saved, prefix: str, config: dict[str, Any]) -> Saved:
    """One SAGEConv of a larger layer."""
    names = [name for name in saved.tensors if name.startswith(prefix)]
    return Saved("SAGEConv", config, {name[len(prefix) :]: saved.tensors[name] for name in names})


def as_matrix(x: Any, name: str) -> Any:
    x = x.tocsr() if hasattr(x, "tocsr") else view(x, name)
    if x.ndim != 2:
        raise ValueError(f"{name} must have the shape (nodes, width), not {x.shape}")
    return x


def for_weight(x: Any, weight: np.ndarray, name: str) -> Any:
    """`x` in the weight's type; copied only if it has another."""
    if x.shape[1] != len(weight):
        raise ValueError(
            f"{name} has {x.shape[1]} columns, but the layer's in_channels is {len(weight)}"
        )
    if x.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {x.dtype}")
    x = x.astype(weight.dtype, copy=False)
    return as_input(x, name) if isinstance(x, np.ndarray) else x


def project(x: Any, weight: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
    """`x @ weight + bias`, for an `x` that suits the weight."""
    if isinstance(x, np.ndarray):
        return multiply(as_input(x, "x"), Layer(weight, None, bias))
    # SciPy does not check a matrix's indices before it follows them.
    Graph.from_csr(x.indptr, x.indices, num_sources=x.shape[1])
    out: np.ndarray = x @ weight
    return out if bias is None else np.add(out, bias, out=out)


def relu(x: np.ndarray) -> np.ndarray:
    """In place."""
    return np.maximum(x, 0, out=x)


def check_rows(x: Any, wanted: int, gathered: bool, name: str = "x") -> None:
    if x.shape[0] != wanted:
        rows = "the block's sources" if gathered else "the whole graph's nodes"
        raise ValueError(
            f"{name} has {x.shape[0]} rows, but with gathered={gathered} it needs {wanted}, one "
            f"for each of {rows}; change the one or the other"
        )
