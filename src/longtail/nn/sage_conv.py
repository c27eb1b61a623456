"""The GraphSAGE layer, with PyG's arguments and parameter names."""

from typing import Any

from torch import Tensor, nn

from longtail.graph import Block, Graph
from longtail.layers.sage import Size, Submodules, Weights, checked_options, describe, sage_conv
from longtail.models.layer import Saved
from longtail.nn import toolkit
from longtail.nn.linear import (
    is_plain,
    linear,
    reset,
    unmodified_parameters,
    weight_for,
    weights_to_save,
)
from longtail.nn.pyg_guard import guarded_named_modules
from longtail.nn.reparametrized import parameter
from longtail.runtime.dispatch import refuse_script


class SAGEConv(nn.Module):
    """`activation(normalize(lin_l(aggregate(x)) + lin_r(x)))`, as one fused operator.

    `aggr` is "mean", "sum" (or "add"), "max", "min" or "gcn". `root_weight` is on by default,
    except for "gcn", which averages a node's own row in. `project` first passes the sources through
    `relu(lin(x))`. `in_channels` may be a pair (sources, destinations), and -1 where the first call
    should settle it. `activation` is None or "relu".
    """

    __prepare_scriptable__ = refuse_script
    named_modules = guarded_named_modules

    def __init__(
        self, in_channels: int | tuple[int, int], out_channels: int, aggr: str = "mean",
        normalize: bool = False, root_weight: bool | None = None, project: bool = False,
        bias: bool = True, *, activation: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        sources, roots = checked_options(in_channels, aggr, root_weight, project, activation)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.aggr, self.normalize, self.project = aggr, normalize, project
        self.root_weight, self.activation = roots is not None, activation
        if project:
            self.lin = linear(sources, sources)
        self.lin_l = linear(sources, out_channels, bias)
        if self.root_weight:
            self.lin_r = linear(roots, out_channels, False)

    def reset_parameters(self) -> None:
        reset(self)

    def extra_repr(self) -> str:
        return f"aggr={self.aggr}, normalize={self.normalize}, activation={self.activation}"

    def forward(
        self, x: Any, edge_index: Graph | Block | Tensor, size: Size | None = None,
        edge_weight: Tensor | None = None, *, gathered: bool = True,
    ) -> Tensor:  # fmt: skip
        """`x` is [nodes, in_channels], dense or sparse, or a pair (sources, destinations or None).

        `edge_index` is a Graph, a [2, edges] tensor, a sparse matrix whose rows are destinations,
        or a Block. With a Block, `x` has a row for each of its sources, or with `gathered=False`
        for each node of the whole graph.
        """
        return sage_conv(toolkit, self, x, edge_index, size, edge_weight, gathered)

    def _weights(self, width: int, root_width: int | None) -> Weights | Submodules:
        modules: Any = self._modules
        lin_l, lin = modules["lin_l"], modules["lin"] if self.project else None
        lin_r = modules["lin_r"] if self.root_weight and root_width is not None else None
        if lin is None and (left := unmodified_parameters(lin_l)):
            if lin_r is None:
                return Weights(left["weight"], None, left["bias"], None)
            if right := unmodified_parameters(lin_r):
                return Weights(left["weight"], right["weight"], left["bias"], None)
        for layer in (lin_l, lin_r, lin):
            if layer is not None and not is_plain(layer):
                return Submodules(lin_l, lin_r, lin)
        projection = None if lin is None else (weight_for(lin, width), lin.bias)
        weight = weight_for(lin_l, width)
        root = None if lin_r is None else weight_for(lin_r, root_width or 0)
        return Weights(weight, root, parameter(lin_l, "bias"), projection)

    def _saved(self) -> Saved:
        return Saved("SAGEConv", describe(self), weights_to_save(self))
