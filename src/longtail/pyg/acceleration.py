"""Our classes for PyG's, in a model that is already built."""

import warnings
from typing import TypeVar

from torch import nn

from longtail.pyg.models import GAT, GCN, GIN, GraphSAGE
from longtail.pyg.swapping import swap, why_unfused

Model = TypeVar("Model", bound=nn.Module)

_MODELS = {ours.__bases__[-1]: ours for ours in (GraphSAGE, GCN, GAT, GIN)}
_NAMES_SHOWN = 3


def accelerate(model: Model) -> Model:
    """Turn PyG's SAGEConv, GCNConv, GATConv and GINConv in `model` into ours, and return it.

    Each layer stays the same object, with its parameters and hooks. One warning lists the graph
    layers that still run PyG's code, and why.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch module, not {type(model).__name__}")
    left: dict[str, list[str]] = {}
    for name, module in model.named_modules():
        swap(module)
        if type(module) in _MODELS:
            module.__class__ = _MODELS[type(module)]
        if (cause := why_unfused(module)) is not None:
            left.setdefault(cause, []).append(name or "the model itself")
    if left:
        lines = "".join(f"\n  {_listed(names)}: {cause}" for cause, names in left.items())
        warnings.warn(f"longtail.pyg: these layers run PyG's own code{lines}", stacklevel=2)
    return model


def _listed(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
