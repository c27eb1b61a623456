"""More rows for a weight, its gradients and its optimizers' state, in the same Parameter."""

import gc
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from longtail.frontends.torch.embedding_gradients import accumulate
from longtail.frontends.torch.row_values import grown, row_states
from longtail.frontends.torch.table_state import state_of, watch_optimizers
from longtail.frontends.torch.tensors import mark_changed


@torch.inference_mode(False)
def plan_growth(
    weight: Tensor, num_rows: int, draw: Callable[[Tensor, int], None]
) -> Callable[[], None]:
    """Allocate all that it takes, and give the function that makes the change. Hold the lock.

    `draw(values, start)` writes the first values of the rows from `start` on.
    """
    state, present = state_of(weight), len(weight)
    if state.wrappers:
        gc.collect()  # A wrapper that was deleted lingers in a cycle.
    if state.wrappers:
        raise ValueError(
            "resize cannot grow a weight that DistributedDataParallel holds; delete the wrapper, "
            "resize on every rank, and wrap the model again"
        )
    held = [part for one in state.optimizers for part in row_states(one, weight, [present])]
    try:
        draw(values := grown(weight.detach(), num_rows, None), present)
        gradient = None if weight.grad is None else grown(weight.grad, num_rows, 0)
        states = [grown(part.values, num_rows, part.initial) for part in held]
    except (MemoryError, RuntimeError, ValueError) as error:  # NumPy's two, and torch's.
        raise ValueError(
            f"capacity is {num_rows:,}, and a weight of that many rows with its gradient and "
            f"optimizer state could not be made beside the present ones ({error!s:.200}); lower it"
        ) from error

    def change() -> None:
        for call in () if state.table is None else state.table._calls:
            call._moved(weight.data_ptr(), values.data_ptr())
        _replace_values(weight, values)
        weight.grad = gradient
        state.pending[:] = [part._replace(num_rows=num_rows) for part in state.pending]
        for part, larger in zip(held, states, strict=True):
            part.holder[part.name] = larger
        state.former_sizes.add(present)
        watch_optimizers()

    return change


@torch.inference_mode(False)
def _replace_values(weight: Tensor, values: Tensor) -> None:
    """Autograd's node for a leaf knows its shape, and lives as long as any loss that was kept."""
    if weight.requires_grad:
        node = torch.autograd.graph.get_gradient_edge(weight).node
        node.register_prehook(partial(_take_late_gradient, weight))
    weight.grad = None
    # Only a change of type makes torch drop that node.
    other = torch.float64 if values.dtype == torch.float32 else torch.float32
    weight.data = values.new_empty(0, dtype=other)
    weight.data = values
    mark_changed(weight)


def _take_late_gradient(weight: Tensor, gradients: tuple[Tensor | None]) -> tuple[None]:
    """Do the old node's work, for a graph from before the growth. A hook may not change a shape."""
    if gradients[0] is not None:
        with state_of(weight).lock:
            accumulate(weight, grown(gradients[0], len(weight), 0))
    return (None,)  # The node still runs the weight's hooks.
