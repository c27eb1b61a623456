"""More rows for a weight, its gradients and its optimizers' state, in the same Parameter."""

import gc
from collections.abc import Callable

import torch
from torch import Tensor

from longtail.frontends.torch.row_values import grown, row_states
from longtail.frontends.torch.stale_autograd import replace_values
from longtail.frontends.torch.table_state import state_of


@torch.inference_mode(False)
def plan_growth(
    weight: Tensor, num_rows: int, draw: Callable[[Tensor, int], None]
) -> Callable[[], None]:
    """Allocate all that it takes, and give the function that makes the change. Hold the lock.

    `draw(values, start)` writes the first values of the rows from `start` on.
    """
    state, present = state_of(weight), len(weight)
    if state.ddp_wrappers:
        gc.collect()  # A wrapper that was deleted lingers in a cycle.
    if state.ddp_wrappers:
        raise ValueError(
            "resize cannot grow a weight that DistributedDataParallel holds; delete the wrapper, "
            "resize on every rank, and wrap the model again"
        )
    if weight.is_cpu and weight.is_shared():
        raise ValueError(
            "resize cannot grow a weight in shared memory, where other processes would keep the "
            "old one; stop them, set weight.data = weight.data.clone(), resize, and share it again"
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
        for call in () if state.table is None else state.table._checkpointed_lookups:
            call.weight_moved(weight.data_ptr(), values.data_ptr())
        replace_values(weight, values)
        weight.grad = gradient
        state.pending[:] = [part._replace(num_rows=num_rows) for part in state.pending]
        for part, larger in zip(held, states, strict=True):
            part.holder[part.name] = larger
        state.former_sizes.add(present)

    return change
