"""Linear maps whose weights the layers read directly, and whose input width may be unknown."""

import math
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from longtail.layers.toolkit import Affine
from longtail.nn.reparametrized import PARAMETER_HOOKS, eval_parameters, parameter, refresh
from longtail.runtime.arrays import whole_number

_LINEAR_NAMES = ("lin", "lin_l", "lin_r", "lin_src", "lin_dst", "lin_edge", "res")
_LISTS_OF_LINEARS = ("updates.", "roots.")


class GlorotLinear(nn.Linear):
    """Without a bias."""

    def reset_parameters(self) -> None:
        if not isinstance(self.weight, nn.UninitializedParameter):
            glorot_(self.weight)


class LazyGlorotLinear(GlorotLinear, nn.LazyLinear):
    cls_to_become = GlorotLinear


LINEAR_TYPES: list[type] = [nn.Linear, GlorotLinear]  # `longtail.pyg` adds PyG's.


def glorot_(values: torch.Tensor) -> None:
    """By the last two dimensions, where torch's `xavier_uniform_` goes by the first two."""
    if values.numel():
        bound = math.sqrt(6 / sum(values.shape[-2:]))
        nn.init.uniform_(values, -bound, bound)


def glorot_linear(inputs: int, outputs: int) -> nn.Linear:
    inputs, outputs = whole_number(inputs, "in_channels", -1), whole_number(outputs, "out_channels")
    if inputs == -1:
        return LazyGlorotLinear(outputs, False)
    return GlorotLinear(inputs, outputs, False)


def linear(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    """-1 inputs are settled by the first call, or by loading a state dict."""
    inputs, outputs = whole_number(inputs, "in_channels", -1), whole_number(outputs, "out_channels")
    return nn.LazyLinear(outputs, bias) if inputs == -1 else nn.Linear(inputs, outputs, bias)


def is_linear(layer: nn.Module) -> bool:
    """Whether its `forward` is that of torch's Linear, or of PyG's."""
    if "forward" in layer.__dict__ or isinstance(layer, torch.jit.ScriptModule):
        return False
    if (forward := type(layer).forward) is nn.Linear.forward:
        return True
    pyg = sys.modules.get("torch_geometric.nn.dense.linear")
    return pyg is not None and forward is pyg.Linear.forward


def has_hooks(layer: nn.Module) -> bool:
    is_hooked = layer._forward_pre_hooks or layer._forward_hooks
    return bool(is_hooked or layer._backward_hooks or layer._backward_pre_hooks)


def unmodified_parameters(layer: nn.Module) -> Any:
    """The parameters of a Linear that is as it was built, or None: the quickest `is_plain`."""
    if has_hooks(layer):
        return None
    is_built = type(layer) in LINEAR_TYPES and len(layer._parameters) == 2
    return layer._parameters if is_built and "forward" not in layer.__dict__ else None


def is_plain(layer: nn.Module) -> bool:
    """Whether a call of the layer would do nothing but compute its parameters and apply them."""
    if not is_linear(layer):
        return False
    if layer._forward_hooks or layer._backward_hooks or layer._backward_pre_hooks:
        return False
    for hook in layer._forward_pre_hooks.values():
        name = "_infer_parameters" if isinstance(layer, nn.Linear) else "initialize_parameters"
        is_lazy = hook == getattr(layer, name, None)
        if not (is_lazy or isinstance(hook, PARAMETER_HOOKS)):
            return False
    return True


def weight_for(layer: Any, width: int) -> torch.Tensor:
    """The [out, in] weight, which a lazy layer first makes for inputs of `width`."""
    if layer._forward_pre_hooks:
        refresh(layer)
    if type(weight := parameter(layer, "weight")) is not nn.UninitializedParameter:
        return weight
    # A call is how a lazy layer learns its width. Training must be able to use the weight.
    with torch.inference_mode(False):
        layer(torch.empty(0, width, dtype=weight.dtype, device=weight.device))
    return layer.weight


def unwrap_linear(layer: Any, width: int) -> Any:
    """An `Affine` for inputs of `width`, or else the layer itself, which must then be called."""
    if not isinstance(layer, nn.Module):
        return layer
    if held := unmodified_parameters(layer):
        return Affine(held["weight"], held["bias"])
    if not is_plain(layer):
        return layer
    return Affine(weight_for(layer, width), parameter(layer, "bias"))


def check_built(module: nn.Module) -> None:
    if any(isinstance(value, nn.UninitializedParameter) for value in module.parameters()):
        raise ValueError(
            f"this {type(module).__name__} has no weights yet, as its in_channels is -1; "
            "call it once before saving it"
        )


def weights_to_save(module: nn.Module, *parameters: str) -> dict[str, torch.Tensor]:
    """Those of its inner linear maps, and the named `parameters` of its own."""
    check_built(module)
    weights = eval_parameters(module, *parameters) if parameters else {}
    for name, layer in _linears_in(module, ""):
        if not is_linear(layer):
            raise ValueError(
                f"{name} is a {type(layer).__name__} with a forward of its own, and a saved model "
                "can run only a plain Linear; merge it into one first"
            )
        weights |= {f"{name}.{k}": v for k, v in eval_parameters(layer, "weight", "bias").items()}
    return weights


def _linears_in(module: nn.Module, prefix: str) -> Iterator[tuple[str, nn.Module]]:
    """The inner layers of a graph layer, which began as linear maps."""
    for name, part in module._modules.items():
        if part is None:
            continue
        if isinstance(part, nn.ModuleList | nn.ModuleDict) or hasattr(part, "_saved"):
            yield from _linears_in(part, f"{prefix}{name}.")
        elif name in _LINEAR_NAMES or prefix in _LISTS_OF_LINEARS:
            yield prefix + name, part


def reset(module: nn.Module) -> None:
    for part in module.modules():
        if isinstance(part, nn.Linear) and not isinstance(part.weight, nn.UninitializedParameter):
            if isinstance(part, GlorotLinear):
                part.reset_parameters()
            else:
                nn.Linear.reset_parameters(part)
