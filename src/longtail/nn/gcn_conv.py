"""The graph convolution of Kipf and Welling, with PyG's arguments and parameter names."""

from typing import Any

import torch
from torch import Tensor, nn

from longtail.graph import Block, Graph
from longtail.layers.gcn import checked_loops, describe, gcn_conv
from longtail.layers.inputs import checked_keywords
from longtail.models.layer import Saved
from longtail.nn import toolkit
from longtail.nn.linear import glorot_linear, reset, weights_to_save
from longtail.nn.pyg_guard import guarded_named_modules
from longtail.runtime.dispatch import refuse_script


class GCNConv(nn.Module):
    """`D^-1/2 (A + I) D^-1/2 lin(x) + bias`, where D holds the sums of the rows of `A + I`.

    Without `normalize` it is `A lin(x) + bias`. `improved` gives new loops the weight 2 where edges
    have weights. With `cached` the first call's edges and weights serve all calls until
    `reset_parameters`. `in_channels` may be -1, which the first call settles.
    """

    __prepare_scriptable__ = refuse_script
    named_modules = guarded_named_modules

    def __init__(
        self, in_channels: int, out_channels: int, improved: bool = False, cached: bool = False,
        add_self_loops: bool | None = None, normalize: bool = True, bias: bool = True,
        **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__()
        self.aggr = checked_keywords("GCNConv", kwargs)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.improved, self.cached, self.normalize = improved, cached, normalize
        self.add_self_loops = checked_loops(add_self_loops, normalize)
        self.lin: Any = glorot_linear(in_channels, out_channels)
        self.bias: Any = nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset(self)
        if self.bias is not None:
            nn.init.zeros_(self.bias)
        self._cached_graph: tuple[Graph, str] | None = None

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in describe(self).items())

    def forward(
        self, x: Any, edge_index: Graph | Block | Tensor, edge_weight: Tensor | None = None, *,
        gathered: bool = True,
    ) -> Tensor:  # fmt: skip
        """`x` and `edge_index` are what SAGEConv takes, but for a pair."""
        return gcn_conv(toolkit, self, x, edge_index, edge_weight, gathered)

    def _saved(self) -> Saved:
        return Saved("GCNConv", describe(self), weights_to_save(self, "bias"))
