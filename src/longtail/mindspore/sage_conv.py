"""The GraphSAGE layer as a Cell, with the arguments and parameter names of `lt.nn.SAGEConv`."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import mindspore
from mindspore import Parameter, Tensor, nn
from mindspore.common.initializer import Uniform, initializer

from longtail.frontends.mindspore.compiling import compilable
from longtail.layers.sage import Size, Weights, checked_options, describe, sage_conv
from longtail.layers.toolkit import Toolkit
from longtail.mindspore import gl, toolkit
from longtail.mindspore.base import FixedTypeCell, checked_type
from longtail.models.layer import Saved
from longtail.runtime.arrays import whole_number


class SAGEConv(FixedTypeCell):
    """`activation(normalize(lin_l(aggregate(x)) + lin_r(x)))`, as one fused operator.

    `aggr` is "mean", "sum" (or "add"), "max", "min" or "gcn". `root_weight` is on by default,
    except for "gcn". `project` first passes the sources through `relu(lin(x))`. `in_channels` may
    be a pair (sources, destinations). `activation` is None or "relu".
    """

    def __init__(
        self, in_channels: int | tuple[int, int], out_channels: int, aggr: str = "mean",
        normalize: bool = False, root_weight: bool | None = None, project: bool = False,
        bias: bool = True, *, activation: str | None = None, dtype: Any = mindspore.float32,
    ) -> None:  # fmt: skip
        super().__init__()
        sources, roots = checked_options(in_channels, aggr, root_weight, project, activation)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.aggr, self.normalize, self.activation = aggr, bool(normalize), activation
        self.project, self.root_weight = bool(project), roots is not None
        self.lin = _Linear(sources, sources, True, dtype) if project else None
        self.lin_l = _Linear(sources, out_channels, bias, dtype)
        self.lin_r = None if roots is None else _Linear(roots, out_channels, False, dtype)

    @classmethod
    def from_mindspore_gl(
        cls, parameters: Mapping[str, Any], prefix: str = "", *, activation: str | None = None,
        version: str | None = None,
    ) -> nn.Cell:  # fmt: skip
        """The layer that computes what MindSpore GL's "mean" or "pool" SAGEConv did.

        `parameters` is a loaded checkpoint, and `prefix` the layer's name in it. "pool" needs the
        `version` that trained it, "0.1" or "0.2": they differ, and their checkpoints do not.
        """
        return gl.convert(cls, parameters, prefix, activation, version)

    def extend_repr(self) -> str:
        return f"aggr={self.aggr}, normalize={self.normalize}, activation={self.activation}"

    def construct(
        self, x: Any, edge_index: Any, size: Size | None = None, edge_weight: Any = None,
        gathered: bool = True,
    ) -> Tensor:  # fmt: skip
        """`x` is [nodes, in_channels], or a pair (sources, destinations or None).

        `edge_index` is a Graph, a [2, edges] tensor or a Block. With a Block, `x` has a row for
        each of its sources, or with `gathered=False` for each node of the whole graph.
        """
        options = self.aggr, self.normalize, self.activation
        root = None if self.lin_r is None else self.lin_r.weight
        weights = self.lin_l.weight, root, self.lin_l.bias
        projection = None if self.lin is None else (self.lin.weight, self.lin.bias)
        return _convolve(options, weights, projection, x, edge_index, size, edge_weight, gathered)

    def _saved(self) -> Saved:
        return Saved("SAGEConv", describe(self), dict(self.parameters_and_names()))


class _Linear(nn.Cell):
    """A Dense layer's parameters and first values. The fused operator reads them: it is not run."""

    def __init__(self, inputs: int, outputs: int, bias: bool, dtype: Any) -> None:
        super().__init__()
        inputs = whole_number(inputs, "in_channels", 1)
        outputs = whole_number(outputs, "out_channels", 1)
        rule, dtype = Uniform(1 / math.sqrt(inputs)), checked_type(dtype)
        self.weight = Parameter(initializer(rule, (outputs, inputs), dtype), "weight")
        self.bias = Parameter(initializer(rule, (outputs,), dtype), "bias") if bias else None


class _Conv(NamedTuple):
    """The Cell as the algebra sees it. In graph mode its weights are placeholders."""

    aggr: str
    normalize: bool
    activation: str | None
    weights: Weights

    def _weights(self, width: int, root_width: int | None) -> Weights:
        return self.weights


def _run(options: Any, weights: Any, projection: Any, *arguments: Any) -> Tensor:
    conv: Any = _Conv._make((*options, Weights._make((*weights, projection))))
    return sage_conv(cast(Toolkit, toolkit), conv, *arguments)


_convolve = compilable(_run, "SAGEConv")
