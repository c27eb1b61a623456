"""j0, j1 and log10 as torch operators, differentiable to any order."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from longtail.frontends.torch import tensors, tools
from longtail.frontends.torch.decompositions import special as decomposed
from longtail.frontends.torch.registry import Gradient, define
from longtail.runtime.arrays import FLOAT32
from longtail.runtime.dispatch import HOST, backend_of, host
from longtail.runtime.profiling import active as is_profiled
from longtail.special import functions
from longtail.special.slopes import differentiable_slope, slope

_TYPES = (torch.float32, torch.float16, torch.bfloat16)
_OPERATORS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {}


def apply(name: str, x: torch.Tensor) -> torch.Tensor:
    is_plain = type(x) is torch.Tensor and not x.requires_grad and not tools.is_intercepted()
    if is_plain and tensors.device_of(x) == HOST:  # The dispatcher is slower than a small call.
        values = tensors.view(x, "x")  # A parameter, as FSDP's are, is not plain.
        is_few = values.dtype is FLOAT32 and values.size <= 1024  # Their output needs no aligning.
        if is_few and values.flags.carray and not is_profiled():
            functions.plan(host(), name, FLOAT32)((values,), out := np.empty(values.shape, FLOAT32))
            return torch.from_numpy(out)
        return tensors.to_tensor(functions.evaluate(host(), name, values))
    if x.dtype not in _TYPES:
        raise functions.wrong_type(name, tensors.type_name(x))
    if tools.is_differentiating(x) or (not tools.is_compiling() and tools.is_transformed()):
        return _Transformable.apply(x, name)
    return _OPERATORS[name](x)


def _forward(name: str, x: torch.Tensor) -> torch.Tensor:
    return tensors.to_tensor(functions.evaluate(backend_of({"x": x}), name, x))


def _save(ctx: Any, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(name: str, ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor]:
    (x,) = ctx.saved_tensors
    return (_times_slope(name, x, grad),)


def _times_slope(name: str, x: torch.Tensor, factor: torch.Tensor) -> torch.Tensor:
    is_tracked = torch.is_grad_enabled() and x.requires_grad
    # Under torch.func an outer transform may track x without showing it.
    is_tracked = is_tracked or torch._C._are_functorch_transforms_active()
    if is_tracked or forward_ad.unpack_dual(x).tangent is not None:
        slopes = differentiable_slope(name, x.float(), apply, torch.where, torch.cos, torch.detach)
    else:
        slopes = slope(name, x.float(), apply, torch.where)
    return (factor * slopes).to(x.dtype)  # Rounded once.


class _Transformable(torch.autograd.Function):
    @staticmethod
    def forward(x: torch.Tensor, name: str) -> torch.Tensor:
        return _OPERATORS[name](x)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        x, ctx.function = inputs
        ctx.save_for_backward(x)
        ctx.save_for_forward(x)

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor, None]:
        return *_backward(ctx.function, ctx, grads[0]), None

    @staticmethod
    def jvp(ctx: Any, *tangents: torch.Tensor) -> torch.Tensor:
        # torch turns forward mode off here, so an outer jvp would take this result for a constant.
        with forward_ad._set_fwd_grad_enabled(True):
            x = forward_ad.unpack_dual(*ctx.saved_tensors).primal
            return _times_slope(ctx.function, x, tangents[0])

    @staticmethod
    def vmap(info: Any, dims: tuple[int, None], *args: Any) -> tuple[torch.Tensor, int]:
        x, name = args
        return apply(name, x), dims[0]


for _name in functions.FUNCTIONS:
    _OPERATORS[_name] = define(
        f"{_name}(Tensor x) -> Tensor",
        functools.partial(_forward, _name),
        lambda x: x.new_empty(x.shape),
        gradient=Gradient(_save, functools.partial(_backward, _name)),
        decomposition=functools.partial(decomposed.evaluate, _name),
    )
