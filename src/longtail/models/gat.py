"""GATConv for serving, which is called as torch's is."""

from typing import Any

import numpy as np

from longtail.graph.attend import checked_slope
from longtail.layers import gat
from longtail.layers.gat_edges import checked_fill
from longtail.layers.inputs import Size
from longtail.models import numpy_toolkit
from longtail.models.layer import Layer, Saved, request


class GATConv(Layer):
    dropout, training = 0.0, False

    def __init__(self, saved: Saved) -> None:
        super().__init__(saved)
        config, has = saved.config, saved.tensors.__contains__
        self.concat, self.add_self_loops = bool(config["concat"]), bool(config["add_self_loops"])
        self.negative_slope = checked_slope(config["negative_slope"])
        _, self.heads, self.out_channels = shape = saved.floats("att_src", 1, None, None).shape
        width = self.heads * self.out_channels
        outputs = width if self.concat else self.out_channels

        def vector(name: str) -> Any:
            return np.ascontiguousarray(saved.parameter(name, *shape).T)

        def map_of(name: str, is_there: bool, outputs: int = width) -> Any:
            return saved.affine(f"{name}.", None, outputs) if is_there else None

        is_paired, has_edges = has("lin_src.weight"), has("att_edge") or has("lin_edge.weight")
        self.lin, self.lin_edge = map_of("lin", not is_paired), map_of("lin_edge", has_edges)
        self.lin_src, self.lin_dst = map_of("lin_src", is_paired), map_of("lin_dst", is_paired)
        self.res = map_of("res", has("res.weight"), outputs)
        self.att_src, self.att_dst = vector("att_src"), vector("att_dst")
        self.att_edge = vector("att_edge") if has_edges else None
        self.bias: Any = saved.optional("bias", outputs)
        self.fill_value: Any = checked_fill(config["fill_value"])
        if has_edges and not isinstance(self.fill_value, str | None):
            fill = np.asarray(self.fill_value, np.float64)
            self.fill_value = np.broadcast_to(fill, (*fill.shape[:-1], len(self.lin_edge.weight)))

    @request
    def __call__(
        self, x: Any, edge_index: Any, edge_attr: Any = None, size: Size | None = None,
        return_attention_weights: bool | None = None, *, gathered: bool = True,
    ) -> Any:  # fmt: skip
        """`edge_index` is a Graph, a [2, edges] array, a Block, or a SciPy matrix as `adj_t`."""
        if edge_attr is not None and self.lin_edge is not None:
            edge_attr = numpy_toolkit.cast(np.asarray(edge_attr), self.lin_edge.weight, "edge_attr")
        passed = x, edge_index, edge_attr, size, return_attention_weights, gathered
        return gat.gat_conv(numpy_toolkit, self, *passed)
