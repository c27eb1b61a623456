"""Linear maps whose weights the layers read directly, and whose input width may be unknown."""

from typing import Any

import torch
from torch import nn

from longtail.graph.sampling.arguments import integer


def linear(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    """-1 inputs are settled by the first call, or by loading a state dict."""
    inputs, outputs = integer(inputs, "in_channels", -1), integer(outputs, "out_channels")
    return nn.LazyLinear(outputs, bias) if inputs == -1 else nn.Linear(inputs, outputs, bias)


def parameter(layer: nn.Module, name: str) -> Any:
    """`getattr`, which takes a module ten times as long. Pruning and the like need it."""
    held = layer._parameters
    return held[name] if name in held else getattr(layer, name)


def weight_for(layer: nn.Linear, width: int) -> torch.Tensor:
    """The [out, in] weight, which a lazy layer first makes for inputs of `width`."""
    if type(weight := parameter(layer, "weight")) is not nn.UninitializedParameter:
        return weight
    # A call is how a lazy layer learns its width. Training must be able to use the weight.
    with torch.inference_mode(False):
        layer(torch.empty(0, width, dtype=weight.dtype, device=weight.device))
    return layer.weight


def weights_to_save(module: nn.Module) -> dict[str, torch.Tensor]:
    if any(isinstance(value, nn.UninitializedParameter) for value in module.parameters()):
        raise ValueError(
            f"this {type(module).__name__} has no weights yet, as its in_channels is -1; "
            "call it once before saving it"
        )
    return dict(module.state_dict())


def reset(module: nn.Module) -> None:
    for part in module.modules():
        if isinstance(part, nn.Linear) and not isinstance(part.weight, nn.UninitializedParameter):
            nn.Linear.reset_parameters(part)
