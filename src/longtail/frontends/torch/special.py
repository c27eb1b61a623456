"""j0, j1 and log10 as torch operators, differentiable to any order."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd.forward_ad import unpack_dual

from longtail.runtime import arrays, devices
from longtail.special import cpu

TYPES = (torch.float32, torch.float16, torch.bfloat16)
_OPERATORS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {}

_library = torch.library.Library("longtail", "FRAGMENT")


def apply(name: str, x: torch.Tensor) -> torch.Tensor:
    if torch.compiler.is_compiling():
        return _OPERATORS[name](x)
    # An operator's own gradient serves backward() and torch.compile, but torch.func refuses it,
    # and forward mode silently takes its derivative for zero.
    if torch._C._are_functorch_transforms_active() or unpack_dual(x).tangent is not None:
        return _Transformable.apply(x, name)
    watched = x.requires_grad or torch.jit.is_tracing() or torch._C._len_torch_dispatch_stack()
    if watched or type(x) is not torch.Tensor or not x.is_cpu:
        return _OPERATORS[name](x)
    return _forward(name, x)  # the dispatcher takes longer than a small tensor does


def _j1_slope(x: torch.Tensor) -> torch.Tensor:
    # j1(x) / x is 1/2 to float32's precision here, and the quotient would be 0/0 or underflow.
    small = x.abs() < 2**-13
    ratio = apply("j1", x) / torch.where(small, 1.0, x)
    return apply("j0", x) - torch.where(small, 0.5 - x * x / 16, ratio)


_SLOPES: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "j0": lambda x: -apply("j1", x),
    "j1": _j1_slope,
    "log10": lambda x: math.log10(math.e) / x,
}


def _forward(name: str, x: torch.Tensor) -> torch.Tensor:
    if x.dtype not in TYPES:  # the operator can be called without the public function's checks
        raise TypeError(f"x must be float32, float16 or bfloat16, not {x.dtype}")
    if devices.off_host(x):
        from longtail.special import cuda

        return cuda.evaluate(name, x)
    return arrays.to_tensor(cpu.evaluate(name, arrays.as_input(x, "x")))


def _save(ctx: Any, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(name: str, ctx: Any, grad: torch.Tensor) -> torch.Tensor:
    (x,) = ctx.saved_tensors
    return (grad * _SLOPES[name](x.float())).to(x.dtype)  # a 16-bit gradient is rounded once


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
        return _backward(ctx.function, ctx, grads[0]), None

    @staticmethod
    def jvp(ctx: Any, *tangents: torch.Tensor) -> torch.Tensor:
        return _backward(ctx.function, ctx, tangents[0])

    @staticmethod
    def vmap(info: Any, dims: tuple[int, None], *args: Any) -> tuple[torch.Tensor, int]:
        x, name = args
        return apply(name, x), dims[0]


def _register(name: str) -> None:
    _library.define(f"{name}(Tensor x) -> Tensor")
    _library.impl(name, functools.partial(_forward, name), "CompositeExplicitAutograd")
    operator = _OPERATORS[name] = getattr(torch.ops.longtail, name).default
    torch.library.register_fake(operator, lambda x: x.new_empty(x.shape), lib=_library)
    backward = functools.partial(_backward, name)
    torch.library.register_autograd(operator, backward, setup_context=_save, lib=_library)


for _name in _SLOPES:
    _register(_name)
