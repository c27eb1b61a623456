"""Giving a layer of PyG's our class, and saying why a layer keeps to PyG's code."""

from typing import Any

from torch.jit import ScriptModule
from torch_geometric.nn import MessagePassing

from longtail.pyg.fallback import fallback_cause
from longtail.pyg.gat_conv import GATConv
from longtail.pyg.gcn_conv import GCNConv
from longtail.pyg.gin_conv import GINConv
from longtail.pyg.layer import FusedLayer
from longtail.pyg.sage_conv import SAGEConv

_LAYERS = {ours.__bases__[-1]: ours for ours in (SAGEConv, GCNConv, GATConv, GINConv)}


def swap(module: Any) -> None:
    """A subclass is left alone, since it would lose what it adds."""
    if type(module) in _LAYERS and "forward" not in vars(module):
        module.__class__ = module.inspector._cls = _LAYERS[type(module)]
        module._set_jittable_templates()


def why_unfused(module: Any) -> str | None:
    """After `swap`. None for a fused layer, and for what is no graph layer."""
    if isinstance(module, ScriptModule):
        is_one_of_them = module.original_name in [layer.__name__ for layer in _LAYERS]
        return "it is TorchScript" if is_one_of_them else None
    if not isinstance(module, MessagePassing):
        return None
    if isinstance(module, FusedLayer):
        return fallback_cause(module)
    if type(module) in _LAYERS:
        return "its forward has been replaced"
    kind = type(module).__name__
    for theirs in _LAYERS:
        if isinstance(module, theirs):
            return f"{kind} is a subclass; derive it from longtail.pyg.{theirs.__name__}"
    return f"{kind} has no fused form"
