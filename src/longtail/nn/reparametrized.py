"""Parameters that pruning, a norm or a parametrization computes from others."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

# Hooks that only compute a parameter, before each call of their module.
PARAMETER_HOOKS = (BasePruningMethod, SpectralNorm, WeightNorm)


def parameter(layer: nn.Module, name: str) -> Any:
    """`getattr`, which takes a module ten times as long."""
    held = layer._parameters
    return held[name] if name in held else getattr(layer, name)


def refresh(layer: nn.Module) -> None:
    """Compute the parameters as a call of the layer would."""
    for hook in layer._forward_pre_hooks.values():
        if isinstance(hook, PARAMETER_HOOKS):
            hook(layer, ())


@torch.no_grad()
def eval_parameters(layer: nn.Module, *names: str) -> dict[str, Tensor]:
    """The parameters that the layer would use after `.eval()`."""
    modes = {part: part.training for part in layer.modules()}
    try:
        refresh(layer.eval())
        found = {name: getattr(layer, name) for name in names}
    finally:
        for part, mode in modes.items():
            part.training = mode
    return {name: values.detach() for name, values in found.items() if values is not None}
