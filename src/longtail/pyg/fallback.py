"""Why a layer's state makes it run PyG's code in place of the fused form, and warning of that."""

import warnings
from typing import Any

from torch_geometric.nn import aggr

from longtail.nn.linear import has_hooks
from longtail.runtime.dispatch import constant_to_compilers

REDUCTIONS = {
    aggr.SumAggregation: "sum",
    aggr.MeanAggregation: "mean",
    aggr.MaxAggregation: "max",
    aggr.MinAggregation: "min",
}
# The methods that a fused call passes over. PyG also sets the last two, to what it generates.
STEPS = (
    "message", "aggregate", "message_and_aggregate", "update", "edge_update", "edge_updater",
    "propagate",
)  # fmt: skip
_HOOKS = {
    f"_{step}_forward{when}_hooks": step
    for step in ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
    for when in ("_pre", "")
}

_warned: set[str] = set()


def fallback_cause(layer: Any) -> str | None:
    """None if there is none. It runs on each call, so it reads `__dict__`: attributes are slow."""
    held = layer.__dict__
    if held["_explain"]:
        return "an explainer masks its messages"
    for name in _HOOKS:
        if held[name]:
            return f"it has a hook on {_HOOKS[name]}"
    if layer._overridden_step is not None:
        return f"its class overrides {layer._overridden_step}"
    for name in STEPS:
        if name in held and not _is_pygs(layer, name):
            return f"its {name} has been replaced"
    if held["_decomposed_layers"] != 1:
        return "decomposed_layers is not 1"
    aggregator = held["_modules"].get("aggr_module")
    if REDUCTIONS.get(type(aggregator)) not in layer._fused_reductions:
        return f"its aggregator, {type(aggregator).__name__}, has no fused form in this layer"
    if has_hooks(aggregator):
        return "it has a hook on aggr_module"
    return None


def reduction_of(layer: Any) -> str:
    return REDUCTIONS[type(layer._modules["aggr_module"])]


def _is_pygs(layer: Any, name: str) -> bool:
    """An explainer leaves a layer with PyG's `propagate` as an attribute of its own."""
    function = getattr(layer.__dict__[name], "__func__", None)
    kinds = type(layer).__mro__
    is_known = function is not None and any(function is vars(kind).get(name) for kind in kinds)
    return name == "propagate" and is_known


@constant_to_compilers  # So it warns as they trace, and does not break their graph.
def warn_once(layer: str, cause: str) -> bool:
    if (message := f"longtail.pyg: {layer} runs PyG's own code, because {cause}") not in _warned:
        warnings.warn(message, stacklevel=3)
        _warned.add(message)
    return True
