"""Keeping autograd's graphs from before a weight grew usable.

They end in a node that knows the weight's old shape, and lives as long as any loss that was kept.
So the weight gets a new node, and the old one passes its gradient on.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from longtail.frontends.torch.embedding_gradients import accumulate, drop_gradient
from longtail.frontends.torch.row_values import grown
from longtail.frontends.torch.table_state import known_state, state_of
from longtail.frontends.torch.tensors import mark_changed
from longtail.runtime.dispatch import uncompiled

# From 2.8, a node that is given no gradient still runs the weight's post-accumulate hooks.
_SKIPS_HOOKS = torch.__version__ < "2.8"


@torch.inference_mode(False)
def replace_values(weight: Tensor, values: Tensor) -> None:
    if weight.requires_grad:
        get_gradient_edge(weight).node.register_prehook(partial(_take_late_gradient, weight))
        torch.autograd._engine_run_backward = _run_backward  # type: ignore[assignment]
    drop_gradient(weight)
    # Only a change of type makes torch drop the node.
    other = torch.float64 if values.dtype == torch.float32 else torch.float32
    weight.data = values.new_empty(0, dtype=other)
    weight.data = values
    mark_changed(weight)


def _take_late_gradient(weight: Tensor, gradients: tuple[Tensor | None]) -> tuple[None]:
    """Do the old node's work. A hook may not change a gradient's shape."""
    if gradients[0] is not None and weight.requires_grad:
        with state_of(weight).lock:
            accumulate(weight, grown(gradients[0], len(weight), 0))
        if _SKIPS_HOOKS:
            for hook in list((weight._post_accumulate_grad_hooks or {}).values()):
                hook(weight)
    return (None,)


@uncompiled
def _run_backward(outputs: Any, *arguments: Any, **options: Any) -> Any:
    """A pass for chosen inputs would skip the way to an old node, and so run none of its hooks."""
    inputs = arguments[3] if len(arguments) > 3 else options.get("inputs", ())
    for weight in inputs:
        if (state := known_state(weight)) and state.former_sizes and weight.requires_grad:
            present = get_gradient_edge(weight).node
            for node in _nodes_under(outputs):
                if getattr(node, "variable", None) is weight and node is not present:
                    raise ValueError(
                        "inputs has a weight that was resized after the forward pass, and so would "
                        "lose its gradient; resize before the forward pass or after the backward "
                        "one, or call backward() without inputs"
                    )
    return torch.autograd.graph._engine_run_backward(outputs, *arguments, **options)


def _nodes_under(outputs: Any) -> Iterator[Any]:
    waiting: list[Any] = [out.grad_fn if isinstance(out, Tensor) else out.node for out in outputs]
    seen: set[Any] = {None}
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
            yield node
