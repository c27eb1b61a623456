"""GINConv for serving, which is called as torch's is."""

from typing import Any

import numpy as np

from longtail.layers import gin
from longtail.layers.inputs import Size
from longtail.models import numpy_toolkit, steps
from longtail.models.layer import Layer, Saved, request


class GINConv(Layer):
    def __init__(self, saved: Saved) -> None:
        super().__init__(saved)
        self.aggr = saved.config["aggr"]
        if self.aggr not in gin.REDUCTIONS:
            raise ValueError(f"aggr is {self.aggr!r}")
        self.eps: Any = saved.parameter("eps", 1)
        self.nn: Any = steps.load(saved, saved.config["nn"], "nn")

    @request
    def __call__(
        self, x: Any, edge_index: Any, size: Size | None = None, *, gathered: bool = True
    ) -> np.ndarray:
        """`edge_index` is a Graph, a [2, edges] array, a Block, or a SciPy matrix as `adj_t`."""
        return gin.gin_conv(numpy_toolkit, self, x, edge_index, size, gathered)
