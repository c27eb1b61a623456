"""A loaded model's layers with their weights on a device, in float32 and torch's order."""

import copy
from typing import Any

import numpy as np
from torch import Tensor, nn

from longtail.graph import Block, Graph
from longtail.layers.gat import gat_conv
from longtail.layers.gcn import gcn_conv
from longtail.layers.gin import gin_conv
from longtail.layers.sage import sage_conv
from longtail.layers.toolkit import Affine
from longtail.models.gat import GATConv
from longtail.models.gcn import GCNConv
from longtail.models.gin import GINConv
from longtail.models.layer import Saved
from longtail.models.stack import Stack
from longtail.nn import toolkit as kit
from longtail.nn.steps import activation
from longtail.runtime.backend import Backend
from longtail.workflows.uploads import upload


class DeviceLayer:
    """One graph layer, and the steps that follow it."""

    def __init__(self, on: Backend, encoder: Stack, index: int) -> None:
        self._on, self._conv = on, copy.copy(loaded := encoder.convs[index])
        for name, value in vars(loaded).items():
            setattr(self._conv, name, self._moved(value))
        if isinstance(loaded, GINConv):
            self._conv.nn = self._steps(loaded._source, loaded._source.config["nn"], "nn")
        self._after = self._steps(encoder._source, encoder._config["layers"][index]["after"], "")

    def __call__(self, x: kit.Features, graph: Graph | Block) -> Tensor:
        if isinstance(conv := self._conv, GCNConv):
            x = gcn_conv(kit, conv, x, graph, None, True)
        elif isinstance(conv, GATConv):
            x = gat_conv(kit, conv, x, graph, None, None, None, True)
        elif isinstance(conv, GINConv):
            x = gin_conv(kit, conv, x, graph, None, True)
        else:
            x = sage_conv(kit, conv, x, graph, None, None, True)
        return self._after(x)

    def _moved(self, value: Any) -> Any:
        """An array, or a weight with its bias. Anything else stays as it is."""
        if type(value) in (Affine, tuple):
            return Affine(*map(self._moved, value))
        if not isinstance(value, np.ndarray):
            return value
        ordered = value.T if value.ndim == 2 else value
        return upload(self._on, np.array(ordered, np.float32, order="C"))

    def _steps(self, saved: Saved, config: list[dict[str, Any]], prefix: str) -> nn.Module:
        """torch's modules for what `models.steps.load` has checked."""
        modules = nn.Sequential()
        for options in config:
            op, name = options["op"], f"{prefix}{options['path']}.".lstrip(".")
            tensors = {
                key: self._moved(saved.parameter(name + key, *saved.tensors[name + key].shape))
                for key in ("weight", "bias", "running_mean", "running_var")
                if name + key in saved.tensors
            }
            if op == "linear":
                modules.append(_linear(**tensors))
            elif "arguments" in options:
                modules.append(type(activation(op))(*options["arguments"]))
            else:
                eps = {"eps": options["eps"]} if "eps" in options else {}
                modules.append(_Function(op, tensors | eps))
        return modules


def _linear(weight: Tensor, bias: Tensor | None = None) -> nn.Linear:
    """A real one, which GINConv knows to apply to sparse features."""
    layer: Any = nn.Linear(1, 1, device="meta")
    layer.weight, layer.bias = (v if v is None else nn.Parameter(v, False) for v in (weight, bias))
    return layer


class _Function(nn.Module):
    """One of `torch.nn.functional`."""

    def __init__(self, name: str, keywords: dict[str, Any]) -> None:
        super().__init__()
        self._name, self._keywords = name, keywords

    def forward(self, x: Tensor) -> Tensor:
        shape = [x.shape[1:]] if self._name == "layer_norm" else []
        return getattr(nn.functional, self._name)(x, *shape, **self._keywords)
