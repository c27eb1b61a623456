"""The graph isomorphism layer, with PyG's arguments and parameter names."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from longtail.graph import Block, Graph
from longtail.layers.gin import describe, gin_conv
from longtail.layers.inputs import Size, checked_keywords
from longtail.models.layer import Saved
from longtail.nn import steps, toolkit
from longtail.nn.pyg_guard import guarded_named_modules
from longtail.nn.reparametrized import eval_parameters
from longtail.runtime.dispatch import refuse_script


class GINConv(Module):
    """`nn((1 + eps) * x + the sum of the neighbours' x)`, for any module or function `nn`.

    As in PyG, building the layer resets the parameters of `nn`. The keyword `aggr` may also be
    "mean", "max" or "min".
    """

    __prepare_scriptable__ = refuse_script
    named_modules = guarded_named_modules
    eps: Any

    def __init__(
        self, nn: Callable[[Tensor], Tensor], eps: float = 0.0, train_eps: bool = False,
        **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__()
        if not callable(nn):
            raise TypeError(f"nn must be a module or a function, not {type(nn).__name__}")
        self.aggr: Any = checked_keywords("GINConv", kwargs, "mean", "max", "min")
        self.nn: Any = nn
        self.initial_eps = eps
        if train_eps:
            self.eps = Parameter(torch.empty(1))
        else:
            self.register_buffer("eps", torch.empty(1))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        steps.reset(self.nn)
        torch.nn.init.constant_(self.eps, self.initial_eps)

    def forward(
        self, x: Any, edge_index: Graph | Block | Tensor, size: Size | None = None, *,
        gathered: bool = True,
    ) -> Tensor:  # fmt: skip
        """`x` and `edge_index` are what SAGEConv takes."""
        return gin_conv(toolkit, self, x, edge_index, size, gathered)

    def _saved(self) -> Saved:
        config, tensors = steps.describe(self.nn, "nn")
        tensors = eval_parameters(self, "eps") | tensors
        return Saved("GINConv", describe(self) | {"nn": config}, tensors)
