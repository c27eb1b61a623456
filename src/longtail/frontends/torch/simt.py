"""A simt function on tensors, differentiable to any order, and as a registered operator.

The operator carries the function as text, and `by` lists the parameters of a derivative.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad

from longtail.frontends.torch import tensors, tools
from longtail.frontends.torch.registry import Gradient, define
from longtail.frontends.torch.simt_operands import (
    as_arguments,
    as_operands,
    batch_first,
    device_of,
    plan_for,
)  # fmt: skip
from longtail.frontends.torch.tensors import PLAIN_TYPES
from longtail.runtime import dispatch
from longtail.runtime.backend import Backend
from longtail.simt import binding
from longtail.simt.compiled import BY_KEY, Function
from longtail.simt.plans import Plan, plan_of


def apply(function: Function, args: Sequence[Any], out: Any) -> Any:
    if out is not None:
        return _write(function, args, out)
    if not tools.is_intercepted() and _are_plain(args) and not _are_tracked(args):
        return tensors.to_tensor(function._evaluate(*_place(function._names, args)))
    operands, kinds = as_operands(function, args)
    if tools.is_dynamo_compiling():
        text, refusal = _describe(function._key, kinds)
        if refusal:
            raise TypeError(refusal)
        if tools.is_transformed() or forward_ad._current_level >= 0:
            return _call_whole(text, *operands)
        return _simt(operands, text, [], None)
    return _call(plan_for(function, kinds), operands)


def _place(names: Sequence[str], args: Sequence[Any]) -> tuple[Backend, Sequence[Any]]:
    """`tensors.to_buffers`, but a number suits any device."""
    if values := tensors.to_arrays(names, args):
        return dispatch.host(), values
    return binding.backend_of(names, args), args


def _are_plain(args: Sequence[Any]) -> bool:
    """Whether the tensors among them have values, and no behaviour of their own."""
    for arg in args:
        if arg.is_meta if type(arg) in PLAIN_TYPES else isinstance(arg, Tensor):
            return False
    return True


def _are_tracked(args: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and tools.any_requires_grad(*args)


@dispatch.uncompiled
def _write(function: Function, args: Sequence[Any], out: Any) -> Any:
    for name, arg in zip(function._names, args, strict=True):
        if _are_tracked([arg]):
            raise ValueError(
                f"{name} requires a gradient, which writing into out would lose; omit out"
            )
    function._evaluate(binding.backend_of(function._names, args, out), args, out)
    return out


@dispatch.constant_to_compilers
def _describe(key: str, kinds: tuple[Any, ...]) -> tuple[str, str]:
    """The text, or why there is none: the compiler would take an error here for its own fault."""
    torch.compiler.allow_in_graph(_call_whole)  # Any earlier, this would load the compiler.
    try:
        return plan_for(BY_KEY[key], kinds).text, ""
    except TypeError as error:
        return "", str(error)


def _call_whole(text: str, *operands: Tensor) -> Tensor:
    """The compiler notes this call without reading it, as it cannot read a Function's `jvp`."""
    return _call(plan_of(text), operands, is_traced=True)  # It hides forward mode from us.


def _call(plan: Plan, operands: Sequence[Tensor], is_traced: bool = False) -> Tensor:
    if plan.routine.type.kind != "f":
        operands = [operand.detach() for operand in operands]
    if is_traced or tools.takes_derivatives(*operands):
        return _Transformable.apply(plan, *operands)
    if tools.is_intercepted() or not _are_plain(operands):
        return _simt(operands, plan.text, plan.by, None)
    return (_Recorded.apply if _are_tracked(operands) else _evaluate)(plan, *operands)


@dispatch.uncompiled
def _evaluate(plan: Plan, *operands: Tensor) -> Tensor:
    args = as_arguments(operands)
    on, values = _place(plan.names, args)
    return tensors.to_tensor(plan.run(on, binding.read(on, plan.names, values)))


def _pull_back(
    slope: Callable[[int], Tensor], operands: Sequence[Tensor], needed: Sequence[bool],
    gradient: Tensor | None,
) -> list[Tensor | None]:  # fmt: skip
    found: list[Tensor | None] = [None] * len(operands)
    for index, operand in enumerate(operands):
        if needed[index] and gradient is not None:
            slopes = slope(index)
            is_traced = tools.is_backward_intercepted(gradient)
            part = slopes * gradient if is_traced else slopes.mul_(gradient)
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
            operands = [forward_ad.unpack_dual(t, level=0).primal for t in ctx.saved_tensors]
            parts = [
                tangent * _call(ctx.plan.derivative(index), operands)
                for index, tangent in enumerate(tangents[1:])
                if tangent is not None
            ]
            return functools.reduce(torch.add, parts).to(ctx.dtype)

    @staticmethod
    def vmap(info: Any, dims: tuple[int | None, ...], *args: Any) -> tuple[Tensor, int]:
        return _call(args[0], batch_first(args[1:], dims[1:])), 0


def _run(operands: list[Tensor], text: str, by: list[int], after: Tensor | None) -> Tensor:
    plan = plan_of(text)
    if len(operands) != len(plan.names) or not all(0 <= index < len(operands) for index in by):
        raise ValueError(
            f"this program's call of {plan.routine.source.name}({', '.join(plan.names)}) is "
            f"damaged: it has {len(operands)} argument(s) and derivatives by {by}; export it again"
        )
    return _evaluate(functools.reduce(Plan.derivative, by, plan), *operands)


def _fake(operands: list[Tensor], text: str, by: list[int], after: Tensor | None) -> Tensor:
    """It takes no derivative, so that a function without one still compiles."""
    dtype = torch.float32 if by else getattr(torch, plan_of(text).routine.type.name)
    shape = torch.broadcast_shapes(*(operand.shape for operand in operands))
    return torch.empty(shape, dtype=dtype, device=device_of(operands))


def _map(info: Any, dims: Any, operands: list[Tensor], *rest: Any) -> tuple[Tensor, int | None]:
    is_mapped = any(dim is not None for dim in dims[0])
    return _simt(batch_first(operands, dims[0]), *rest[:2], None), 0 if is_mapped else None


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
    gradient=Gradient(_save, _differentiate), decomposition=_refuse_onnx, mapped=_map,
)  # fmt: skip
