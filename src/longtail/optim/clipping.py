"""Clipping by norm, over every form that a gradient takes."""

from collections.abc import Iterable

import torch
from torch import Tensor

from longtail.frontends.torch.table_state import sharded_layer, state_of
from longtail.frontends.torch.tensors import widened
from longtail.optim.gradients import store_pending


@torch.no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0,
    error_if_nonfinite: bool = False, foreach: bool | None = None,
) -> Tensor:  # fmt: skip
    """Scale all gradients so that their joint norm is at most `max_norm`. Gives that norm, before.

    It is torch's function, and also takes sparse gradients, those that wait for an optimizer with
    `store_grad=False`, and sharded tables, with which every rank must call it.
    """
    parameters = list(dict.fromkeys([parameters] if isinstance(parameters, Tensor) else parameters))
    max_norm, norm_type = float(max_norm), float(norm_type)
    if not max_norm >= 0:
        raise ValueError(f"max_norm must be at least 0, not {max_norm}")
    if not norm_type > 0:  # Below that, a sparse gradient's zeros would count.
        raise ValueError(f"norm_type must be above 0, or inf, not {norm_type}")
    local, spread = list[Tensor](), list[Tensor]()
    for parameter in parameters:
        values = _stored_values(parameter)
        if (layer := sharded_layer(parameter)) is None:
            local += values
        else:  # Every rank answers, with a gradient or without.
            norm = torch.nn.utils.get_total_norm([*map(widened, values)], norm_type).item()
            dtype = torch.promote_types(parameter.dtype, torch.float32)
            spread.append(parameter.new_tensor(layer._ranks.gather(norm), dtype=dtype))
    parts = [*map(widened, local), *spread]  # The norm of 16-bit values may not fit their type.
    total = torch.nn.utils.get_total_norm(parts, norm_type, error_if_nonfinite, foreach)
    factor = (max_norm / (total + 1e-6)).clamp(max=1)
    for parameter in parameters:
        if (gradient := parameter.grad) is not None:
            (gradient._values() if gradient.is_sparse else gradient).mul_(
                factor.to(gradient.device)
            )
    return total


def _stored_values(parameter: Tensor) -> list[Tensor]:
    """All the values of its gradient that may not be zero, each once."""
    if store_pending(parameter):
        state_of(parameter).was_pending = True
    if (gradient := parameter.grad) is not None and gradient.is_sparse:
        parameter.grad = gradient = gradient.coalesce()
        gradient = gradient._values()
    return [gradient] if gradient is not None and gradient.numel() else []
