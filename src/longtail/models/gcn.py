"""GCNConv for serving, which is called as torch's is."""

from typing import Any

import numpy as np

from longtail.graph import Graph
from longtail.layers import gcn
from longtail.models import numpy_toolkit
from longtail.models.layer import Layer, Saved, request
from longtail.runtime.arrays import view


class GCNConv(Layer):
    """It always uses the edges that it is given, whether or not torch's layer was `cached`."""

    cached = False
    _cached_graph: tuple[Graph, str] | None = None

    def __init__(self, saved: Saved) -> None:
        super().__init__(saved)
        self.improved, self.normalize = (bool(saved.config[k]) for k in ("improved", "normalize"))
        self.add_self_loops = gcn.checked_loops(saved.config["add_self_loops"], self.normalize)
        self.lin: Any = saved.affine("lin.", None, None)
        self.in_channels, self.out_channels = self.lin.weight.shape
        self.bias: Any = saved.optional("bias", self.out_channels)

    @request
    def __call__(
        self, x: Any, edge_index: Any, edge_weight: Any = None, *, gathered: bool = True
    ) -> np.ndarray:
        """`edge_index` is a Graph, a [2, edges] array, a Block, or a SciPy matrix as `adj_t`."""
        weights = None if edge_weight is None else view(edge_weight, "edge_weight")
        return gcn.gcn_conv(numpy_toolkit, self, x, edge_index, weights, gathered)
