"""One call of an operation on tensors: run, recorded for autograd, or noted for the compiler."""

import copy
from typing import Any

import mindspore
import numpy as np
from mindspore import Tensor

from longtail.frontends.mindspore import custom, program, tools
from longtail.frontends.mindspore.operation import (
    Operation,
    Values,
    gradients,
    refuse_higher_derivatives,
)
from longtail.frontends.mindspore.tensors import check_not_interpreted, to_tensor, view


def call(operation: Operation, arguments: Values) -> Tensor:
    for name, value in arguments.items():
        if isinstance(value, list | tuple) and program.holds_tensor(value):
            raise ValueError(
                f"{name} is a list of tensors, which MindSpore could not follow through longtail; "
                "join them with mindspore.ops.stack"
            )
    tensors = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
    inputs = {name: value for name, value in tensors.items() if program.is_placeholder(value)}
    if inputs and (trace := program.current.get()):
        # A primitive cannot take an empty tensor, but there a placeholder is as good as the value.
        inputs = {name: value for name, value in inputs.items() if value.size}
        primitive, example = custom.primitive_for(operation, _read(arguments, tensors), [*inputs])
        padding = [trace.padding] * (custom.NUM_INPUTS - len(inputs))
        return trace.add(primitive, [*inputs.values(), *padding], to_tensor(example))
    check_not_interpreted()
    if not any(map(tools.is_differentiated, tensors.values())):
        return to_tensor(operation.forward(_read(arguments, tensors), False)[0])
    constants = {name: _kept(value) for name, value in arguments.items() if name not in tensors}
    return _Recorded.apply(operation, constants, tuple(tensors), *tensors.values())


def _kept(value: Any) -> Any:
    """The backward pass reads it again, and nothing would tell us of a change by then."""
    can_change = value.flags.writeable if isinstance(value, np.ndarray) else isinstance(value, list)
    return copy.deepcopy(value) if can_change else value


def _read(arguments: Values, tensors: Values) -> Values:
    return {**arguments, **{name: view(value, name) for name, value in tensors.items()}}


class _Recorded(mindspore._Function):
    @staticmethod
    def forward(
        ctx: Any, operation: Operation, constants: Values, names: tuple[str, ...], *inputs: Tensor
    ) -> Tensor:
        values = _read(constants, dict(zip(names, inputs, strict=True)))
        result, memo = operation.forward(values, True)
        ctx.save_for_backward(*inputs, out := to_tensor(result))
        ctx.saved_objects = operation, constants, names, memo
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (*inputs, out), (operation, constants, names, memo) = ctx.saved_tensors, ctx.saved_objects
        values = _read(constants, dict(zip(names, inputs, strict=True)))
        needs = dict(zip(names, ctx.needs_input_grad[3:], strict=True))
        wanted = [name for group in operation.groups for name in group if needs.get(name)]
        arrays = view(out, "out"), memo, view(gradient, "the gradient")
        found = gradients(operation, values, *arrays, wanted)
        # MindSpore also says that it records after any error under `grad`, so we cannot refuse yet.
        wrap = _Final.apply if tools.is_recording() else lambda part, *unused: to_tensor(part)
        parts = (wrap(found[name], gradient, *inputs) if name in found else None for name in names)
        return None, None, None, *parts


class _Final(mindspore._Function):
    """A gradient, which depends on these tensors in a way that we cannot differentiate."""

    @staticmethod
    def forward(ctx: Any, values: Any, *sources: Tensor) -> Tensor:
        return to_tensor(values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> None:
        refuse_higher_derivatives()
