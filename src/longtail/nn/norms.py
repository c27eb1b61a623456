"""The normalisation layers that the models take by name, with PyG's arguments and parameters."""

import copy
import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class BatchNorm(nn.Module):
    """`allow_single_element` lets a batch of one row, or none, use the running statistics."""

    def __init__(
        self, in_channels: int, eps: float = 1e-5, momentum: float | None = 0.1,
        affine: bool = True, track_running_stats: bool = True, allow_single_element: bool = False,
    ) -> None:  # fmt: skip
        super().__init__()
        if allow_single_element and not track_running_stats:
            raise ValueError("allow_single_element needs track_running_stats=True")
        self.module = nn.BatchNorm1d(in_channels, eps, momentum, affine, track_running_stats)
        self.allow_single_element = allow_single_element

    def reset_parameters(self) -> None:
        self.module.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        inner = self.module
        if self.allow_single_element and x.shape[0] < 2:
            statistics = inner.running_mean, inner.running_var
            return functional.batch_norm(x, *statistics, inner.weight, inner.bias, eps=inner.eps)
        return inner(x)

    def _steps(self) -> list[tuple[str, Any]]:
        return [("module", self.module)]


class GraphLayerNorm(nn.Module):
    """One mean and one variance over all the values of a graph's nodes: PyG's `mode="graph"`."""

    def __init__(self, in_channels: int, eps: float, affine: bool) -> None:
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter(torch.ones(in_channels)) if affine else None
        self.bias = nn.Parameter(torch.zeros(in_channels)) if affine else None

    def reset_parameters(self) -> None:
        if self.weight is not None and self.bias is not None:
            nn.init.ones_(self.weight)
            nn.init.zeros_(self.bias)

    def forward(
        self, x: Tensor, batch: Tensor | None = None, batch_size: int | None = None
    ) -> Tensor:
        if batch is None:
            x = (x - x.mean()) / (x.std(correction=0) + self.eps)
        else:
            x = self._by_graph(x, batch, batch_size)
        return x if self.weight is None or self.bias is None else x * self.weight + self.bias

    def _by_graph(self, x: Tensor, batch: Tensor, count: int | None) -> Tensor:
        """Here, as in PyG, `eps` is added to the variance, and not to its root."""
        count = int(batch.max()) + 1 if count is None else count
        zeros = x.new_zeros(count, dtype=torch.promote_types(x.dtype, torch.float32))
        sizes = zeros.index_add(0, batch, zeros.new_ones(len(batch)))[batch]

        def mean(values: Tensor) -> Tensor:
            sums = zeros.index_add(0, batch, values.mean(1, dtype=zeros.dtype))
            return (sums[batch] / sizes).to(x.dtype)[:, None]

        x = x - mean(x)
        return x * (mean(x * x) + self.eps).rsqrt()


def _layer_norm(
    in_channels: int, eps: float = 1e-5, affine: bool = True, mode: str = "graph"
) -> nn.Module:
    if mode not in ("graph", "node"):
        raise ValueError(f"the mode of layer_norm must be 'graph' or 'node', not {mode!r}")
    return (GraphLayerNorm if mode == "graph" else nn.LayerNorm)(in_channels, eps, affine)


_NORMS: dict[str, Any] = {"batch": BatchNorm, "layer": _layer_norm}


def new_norm(norm: Any, width: int, options: dict[str, Any] | None) -> nn.Module:
    """By a name in any of PyG's spellings, or a copy of a module."""
    if isinstance(norm, nn.Module):
        if options:
            raise ValueError("norm_kwargs are for a norm that is named; pass them to the module")
        return copy.deepcopy(norm)
    name = "".join(filter(str.isalnum, norm.lower())) if isinstance(norm, str) else ""
    if (make := _NORMS.get(name.removesuffix("norm"))) is None:
        raise ValueError(f"norm must be 'batch_norm', 'layer_norm', None or a module, not {norm!r}")
    return make(width, **options or {})


def takes_batch(norm: nn.Module) -> bool:
    """Whether it normalises each of a batch's graphs by itself."""
    return "batch" in inspect.signature(norm.forward).parameters
