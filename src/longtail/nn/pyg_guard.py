"""Refusing those of PyG's tools that would take our graph layers for row-wise ones.

They look through a model for PyG's `MessagePassing` and pass over all else, with no error. So a
layer notices the search itself, which costs its calls nothing.
"""

import inspect
import sys
from typing import Any

from torch import nn
from torch.compiler import is_dynamo_compiling

# A module of PyG, and its functions that need to find every graph layer.
_SEARCHES = {
    "nn.to_hetero_transformer": ("to_hetero",),
    "nn.to_hetero_with_bases_transformer": ("to_hetero_with_bases",),
    "explain.algorithm.utils": ("set_masks", "set_hetero_masks"),
    "explain.algorithm.base": ("_num_hops",),
    "explain.algorithm.attention_explainer": ("forward",),
    "explain.algorithm.graphmask_explainer": ("forward",),
    "utils.embedding": ("get_embeddings",),
    "utils._subgraph": ("get_num_hops",),
}
_PYG = "torch_geometric"


def guarded_named_modules(layer: nn.Module, *arguments: Any, **options: Any) -> Any:
    """A graph layer's `named_modules`, through which any search of a model passes."""
    if not is_dynamo_compiling() and _PYG in sys.modules and (tool := _searching_tool()):
        name = type(layer).__name__
        raise TypeError(
            f"PyG's {tool} sees only subclasses of its MessagePassing, and would give wrong "
            f"results for this {name} of longtail.nn; build the model from the layers of "
            "longtail.pyg, which have the same parameter names"
        )
    return nn.Module.named_modules(layer, *arguments, **options)


def _searching_tool() -> str | None:
    frame = inspect.currentframe()
    while frame is not None:
        package, _, module = str(frame.f_globals.get("__name__")).partition(".")
        if package == _PYG and frame.f_code.co_name in _SEARCHES.get(module, ()):
            return frame.f_code.co_qualname
        frame = frame.f_back
    return None
