"""A simt function on tensors, differentiable to any order, and as a registered operator.

The operator carries the function as text. A Python number crosses as a 64-bit tensor on the host
with no dimensions, so that a compiler need not know its value.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from longtail.frontends.torch import tensors, tools
from longtail.frontends.torch.registry import Gradient, define
from longtail.runtime import arrays, dispatch
from longtail.simt import binding
from longtail.simt.compiled import Function
from longtail.simt.plans import Plan, plan_of

_PLAIN = (Tensor, torch.nn.Parameter)
_WIDE = (torch.float64, torch.int64, torch.uint64)
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat)


def apply(function: Function, args: Sequence[Any], out: Any) -> Any:
    if out is not None:
        return _write(function, args, out)
    if not tools.is_watched() and _are_plain(args) and not _are_tracked(args):
        if values := tensors.to_arrays(function._names, args):
            return tensors.to_tensor(function._evaluate(dispatch.host(), values))
        return function._evaluate(binding.holding(function._names, args), args)
    operands, kinds = _operands(function, args)
    if tools.is_dynamo_compiling():
        text, refusal = _describe(function, kinds)
        if refusal:
            raise TypeError(refusal)
        return _simt(operands, text, [], None)
    return _call(_plan(function, kinds), operands)


def _are_plain(args: Sequence[Any]) -> bool:
    """Whether the tensors among them have values, and no behaviour of their own."""
    for arg in args:
        if arg.is_meta if type(arg) in _PLAIN else isinstance(arg, Tensor):
            return False
    return True


def _are_tracked(args: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and torch._C._any_requires_grad(*args)


@dispatch.uncompiled
def _write(function: Function, args: Sequence[Any], out: Any) -> Any:
    for name, arg in zip(function._names, args, strict=True):
        if _are_tracked([arg]):
            raise ValueError(
                f"{name} requires a gradient, which writing into out would lose; omit out"
            )
    function._evaluate(binding.holding(function._names, args, out), args, out)
    return out


def _operands(function: Function, args: Sequence[Any]) -> tuple[list[Tensor], tuple[Any, ...]]:
    """Each argument as a tensor, and its kind: a type's name, or a number of the same type."""
    device = _device([arg for arg in args if isinstance(arg, Tensor)])
    operands, kinds = [], []
    for name, arg in zip(function._names, args, strict=True):
        if type(arg) in _NUMBERS:
            operand, kind = _number(arg)
        else:
            operand = arg if isinstance(arg, Tensor) else _from_array(function, name, arg, device)
            kind = str(operand.dtype).removeprefix("torch.")
        operands.append(operand)
        kinds.append(kind)
    return operands, tuple(kinds)


def _number(number: Any) -> tuple[Tensor, int | float]:
    dtype, like = torch.int64, 0.0 if isinstance(number, float | torch.SymFloat) else 0
    if type(number) is int and not -(2**31) <= number < 2**31:
        like = 2**31 if number < 2**63 else 2**63
    if isinstance(like, float) or (like and not -(2**63) <= number < 2**64):
        dtype, number = torch.float64, number * 1.0
    elif like == 2**63:
        return torch.tensor(number, dtype=torch.uint64, device="cpu"), like
    return torch.scalar_tensor(number, dtype=dtype, device="cpu"), like


def _from_array(function: Function, name: str, given: Any, device: torch.device) -> Tensor:
    """A copy, since autograd would not see the array change."""
    if tools.is_dynamo_compiling():
        operand = torch.as_tensor(np.array(given), device="cpu")
    else:
        values = arrays.view(given, name)
        binding.parameter_type(name, function._declared.get(name), values.dtype.newbyteorder("="))
        operand = tensors.as_tensor(values)
    return operand if operand.ndim else operand.to(device)


def _device(operands: Sequence[Tensor]) -> torch.device:
    for operand in operands:
        if not operand.is_cpu:
            return operand.device
    return operands[0].device


def _plan(function: Function, kinds: tuple[Any, ...]) -> Plan:
    types = []
    for index, (name, kind) in enumerate(zip(function._names, kinds, strict=True)):
        if not isinstance(kind, str):
            types.append(function._number_type(index, kind))
        elif kind == "bfloat16" or kind in np.sctypeDict:
            types.append(arrays.BFLOAT16 if kind == "bfloat16" else np.dtype(kind))
        else:
            raise binding.wrong_type(name, function._declared.get(name), kind)
    return function._plan(tuple(types))


@dispatch.constant_to_compilers
def _describe(function: Function, kinds: tuple[Any, ...]) -> tuple[str, str]:
    """The text, or why there is none: the compiler would take an error here for its own fault."""
    try:
        return _plan(function, kinds).text, ""
    except TypeError as error:
        return "", str(error)


def _call(plan: Plan, operands: Sequence[Tensor]) -> Tensor:
    if plan.routine.type.kind != "f":
        operands = [operand.detach() for operand in operands]
    is_transformed = not tools.is_compiling() and tools.is_transformed()
    if is_transformed or tools.is_differentiating(*operands):
        return _Transformable.apply(plan, *operands)
    if tools.is_watched() or not _are_plain(operands):
        return _simt(operands, plan.text, plan.by, None)
    return (_Recorded.apply if _are_tracked(operands) else _evaluate)(plan, *operands)


@dispatch.uncompiled
def _evaluate(plan: Plan, *operands: Tensor) -> Tensor:
    args = [t.item() if t.dtype in _WIDE and not t.ndim and t.is_cpu else t for t in operands]
    on, values = dispatch.host(), tensors.to_arrays(plan.names, args)
    if values is None:
        on, values = binding.holding(plan.names, args), args
    result = tensors.to_tensor(plan.run(on, binding.read(on, plan.names, values)))
    return result.float() if plan.by else result


def _pull_back(
    slope: Callable[[int], Tensor], operands: Sequence[Tensor], needed: Sequence[bool],
    gradient: Tensor | None,
) -> list[Tensor | None]:  # fmt: skip
    found: list[Tensor | None] = [None] * len(operands)
    for index, operand in enumerate(operands):
        if needed[index] and gradient is not None:
            slopes = slope(index)
            part = (
                slopes * gradient if tools.is_followed_backward(gradient) else slopes.mul_(gradient)
            )
            found[index] = part.sum_to_size(operand.shape).to(operand.dtype)  # Rounded once.
    return found


class _Recorded(torch.autograd.Function):
    """Plain autograd. A Function that torch.func accepts is twice as slow to call."""

    @staticmethod
    def forward(ctx: Any, plan: Plan, *operands: Tensor) -> Tensor:
        ctx.plan = plan
        ctx.save_for_backward(*operands)
        return _evaluate(plan, *operands)

    @staticmethod
    @dispatch.uncompiled
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        operands, needed = ctx.saved_tensors, ctx.needs_input_grad[1:]

        def slope(index: int) -> Tensor:
            return _call(ctx.plan.derivative(index), operands)

        return None, *_pull_back(slope, operands, needed, gradients[0])


class _Transformable(torch.autograd.Function):
    @staticmethod
    def forward(plan: Plan, *operands: Tensor) -> Tensor:
        return _simt(operands, plan.text, plan.by, None)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.plan, ctx.dtype = inputs[0], output.dtype
        ctx.save_for_backward(*inputs[1:])
        ctx.save_for_forward(*inputs[1:])
        ctx.set_materialize_grads(False)  # A tangent of zeros times a slope of NaN would be NaN.

    backward = _Recorded.backward

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Tensor:
        # torch turns forward mode off here, so an outer jvp would take this result for a constant.
        with forward_ad._set_fwd_grad_enabled(True):
            operands = [forward_ad.unpack_dual(saved).primal for saved in ctx.saved_tensors]
            parts = [
                tangent * _call(ctx.plan.derivative(index), operands)
                for index, tangent in enumerate(tangents[1:])
                if tangent is not None
            ]
            return functools.reduce(torch.add, parts).to(ctx.dtype)

    @staticmethod
    def vmap(info: Any, dims: tuple[int | None, ...], *args: Any) -> tuple[Tensor, int]:
        return _call(args[0], _batch_first(args[1:], dims[1:])), 0


def _batch_first(operands: Sequence[Tensor], dims: Sequence[int | None]) -> list[Tensor]:
    """Under vmap: operands that broadcast to the whole batch's results."""
    pairs = list(zip(operands, dims, strict=True))
    rank = max(operand.ndim - (dim is not None) for operand, dim in pairs)
    return [
        t if dim is None else t.movedim(dim, 0)[(slice(None), *[None] * (rank + 1 - t.ndim))]
        for t, dim in pairs
    ]


def _run(operands: list[Tensor], text: str, by: list[int], after: Tensor | None) -> Tensor:
    return _evaluate(functools.reduce(Plan.derivative, by, plan_of(text)), *operands)


def _fake(operands: list[Tensor], text: str, by: list[int], after: Tensor | None) -> Tensor:
    """It takes no derivative, so that a function without one still compiles."""
    dtype = torch.float32 if by else getattr(torch, plan_of(text).routine.type.name)
    shape = torch.broadcast_shapes(*(operand.shape for operand in operands))
    return torch.empty(shape, dtype=dtype, device=_device(operands))


def _map(info: Any, dims: Any, operands: list[Tensor], *rest: Any) -> tuple[Tensor, int | None]:
    is_mapped = any(dim is not None for dim in dims[0])
    return _simt(_batch_first(operands, dims[0]), *rest[:2], None), 0 if is_mapped else None


def _save(ctx: Any, arguments: Sequence[Any], output: Tensor) -> None:
    *operands, ctx.text, ctx.by, _ = arguments
    ctx.save_for_backward(*operands)


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    operands = ctx.saved_tensors

    def slope(index: int) -> Tensor:
        # Without `after`, a compiler might take the slope, or fail to, in the forward pass.
        return _simt(operands, ctx.text, [*ctx.by, index], gradient.detach())

    return tuple(_pull_back(slope, operands, ctx.needs_input_grad, gradient))


def _refuse_onnx(operands: list[Tensor], text: str, *rest: Any) -> NoReturn:
    raise ValueError(
        f"the simt function {plan_of(text).routine.source.name} has no form in ONNX; "
        "use torch.export, or write that step in torch's operators"
    )


_simt = define(
    "simt(Tensor[] arguments, str function, int[] by, Tensor? after) -> Tensor", _run, _fake,
    gradient=Gradient(_save, _differentiate), standard=_refuse_onnx, mapped=_map,
)  # fmt: skip
