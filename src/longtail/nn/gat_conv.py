"""The graph attention layer, with PyG's arguments and parameter names."""

from typing import Any

import torch
from torch import Tensor, nn

from longtail.graph import Block, Graph
from longtail.graph.attend import checked_share, checked_slope
from longtail.layers.gat import ATTENTION_VECTORS, describe, gat_conv
from longtail.layers.gat_edges import checked_fill
from longtail.layers.inputs import Size, checked_keywords
from longtail.models.layer import Saved
from longtail.nn import toolkit
from longtail.nn.linear import glorot_, glorot_linear, reset, weights_to_save
from longtail.nn.pyg_guard import guarded_named_modules
from longtail.runtime.arrays import whole_number
from longtail.runtime.dispatch import refuse_script


class GATConv(nn.Module):
    """For each head, the sum of the neighbours' `lin(x)` under a softmax of their scores.

    An edge's score is `leaky_relu(att_src · lin(source) + att_dst · lin(destination))`, and with
    `edge_dim` it also takes `att_edge · lin_edge(edge_attr)`; `fill_value` gives a new loop's
    features. The heads are joined if `concat`, or else averaged. `dropout` drops attention weights.
    `in_channels` may be a pair (sources, destinations), and -1, which the first call settles.
    """

    __prepare_scriptable__ = refuse_script
    named_modules = guarded_named_modules

    def __init__(
        self, in_channels: int | tuple[int, int], out_channels: int, heads: int = 1,
        concat: bool = True, negative_slope: float = 0.2, dropout: float = 0.0,
        add_self_loops: bool = True, edge_dim: int | None = None,
        fill_value: float | Tensor | str = "mean", bias: bool = True, residual: bool = False,
        **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__()
        self.aggr = checked_keywords("GATConv", kwargs)
        self.in_channels = in_channels
        self.out_channels = whole_number(out_channels, "out_channels")
        self.heads, self.concat, self.residual = whole_number(heads, "heads", 1), concat, residual
        self.negative_slope = checked_slope(negative_slope)
        self.dropout, self.add_self_loops = checked_share(dropout, "dropout"), add_self_loops
        self.edge_dim, self.fill_value = edge_dim, checked_fill(fill_value)

        def vector() -> Any:
            return nn.Parameter(torch.empty(1, heads, out_channels))

        def map_of(inputs: int | None, outputs: int = heads * out_channels) -> Any:
            return None if inputs is None else glorot_linear(inputs, outputs)

        if isinstance(in_channels, tuple | list):
            shared, (sources, roots) = None, in_channels
        else:
            shared, sources, roots = whole_number(in_channels, "in_channels", -1), None, None
        self.lin, self.lin_src, self.lin_dst = map_of(shared), map_of(sources), map_of(roots)
        self.lin_edge = map_of(None if edge_dim is None else whole_number(edge_dim, "edge_dim", -1))
        self.att_src, self.att_dst = vector(), vector()
        self.att_edge = None if edge_dim is None else vector()
        outputs = heads * out_channels if concat else out_channels
        self.res = map_of(roots if shared is None else shared, outputs) if residual else None
        self.bias: Any = nn.Parameter(torch.empty(outputs)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset(self)
        for name in ATTENTION_VECTORS:
            if (vector := getattr(self, name)) is not None:
                glorot_(vector)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def extra_repr(self) -> str:
        return f"heads={self.heads}, concat={self.concat}, dropout={self.dropout}"

    def forward(
        self, x: Any, edge_index: Graph | Block | Tensor, edge_attr: Tensor | None = None,
        size: Size | None = None, return_attention_weights: bool | None = None, *,
        gathered: bool = True,
    ) -> Any:  # fmt: skip
        """`x` and `edge_index` are what SAGEConv takes. The edges' own weights play no part.

        With `return_attention_weights` the result is (output, (edge_index, weights)): the edges
        with their new loops, and an [edges, heads] tensor.
        """
        passed = x, edge_index, edge_attr, size, return_attention_weights, gathered
        found = gat_conv(toolkit, self, *passed)
        if return_attention_weights:
            return toolkit.as_non_view(found[0]), found[1]
        return toolkit.as_non_view(found)

    def _saved(self) -> Saved:
        return Saved("GATConv", describe(self), weights_to_save(self, *ATTENTION_VECTORS, "bias"))
