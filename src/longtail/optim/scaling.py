"""The steps that torch's GradScaler would get wrong."""

from typing import Any

import torch
from torch import Tensor

from longtail.frontends.torch.table_state import sharded_layer, state_of


def check(parameters: list[Tensor], scaler: Any) -> None:
    if any(state.pending or state.was_pending for state in map(state_of, parameters)):
        raise ValueError(
            "GradScaler cannot unscale the gradients that store_grad=False keeps out of .grad; "
            "build the optimizer with store_grad=True"
        )
    is_local = isinstance(scaler, torch.GradScaler) and "process_group" not in vars(scaler)
    for parameter in parameters if is_local else ():
        if (layer := sharded_layer(parameter)) is not None:
            is_finite = all(map(_is_finite, parameters))
            if len(set(layer._ranks.gather(is_finite))) > 1:
                raise ValueError(
                    "a sharded table's gradient overflowed on some ranks only, so GradScaler would "
                    "give the ranks different scales; use torch's ShardedGradScaler"
                )


def _is_finite(parameter: Tensor) -> bool:
    if (gradient := parameter.grad) is None:
        return True
    return bool((gradient._values() if gradient.is_sparse else gradient).isfinite().all())
