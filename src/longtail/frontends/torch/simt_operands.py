"""A simt function's arguments as operands: the tensors that autograd and the operator take.

A Python number becomes a 64-bit tensor on the host with no dimensions, so that a compiler need not
know its value. It is rounded, or refused, when the call runs.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from longtail.frontends.torch import tensors, tools
from longtail.runtime import arrays
from longtail.runtime.dispatch import HOST
from longtail.simt import binding
from longtail.simt.compiled import Function
from longtail.simt.plans import Plan
from longtail.simt.tree import TYPES

_WIDE = (torch.float64, torch.int64, torch.uint64)
_NARROW = (*map(np.dtype, (np.int8, np.uint8, np.int16)), arrays.BFLOAT16)
_TYPES = {arrays.type_name(t): t for t in (*TYPES, *_NARROW)}
_NUMBERS = (int, torch.SymInt, torch.SymFloat)  # Not a bool, though that is an int.


def as_operands(function: Function, args: Sequence[Any]) -> tuple[list[Tensor], tuple[Any, ...]]:
    """Each argument as a tensor, and its kind: a type's name, or a number of the same type."""
    device = device_of([arg for arg in args if isinstance(arg, Tensor)])
    operands, kinds = [], []
    kind: str | int | float
    for name, arg in zip(function._names, args, strict=True):
        if type(arg) in _NUMBERS or isinstance(arg, float):
            operand, kind = _number(arg)
        elif isinstance(arg, Tensor):
            operand, kind = arg, tensors.type_name(arg)
        else:
            operand, kind = _array(function, name, arg, device)
        operands.append(operand)
        kinds.append(kind)
    return operands, tuple(kinds)


def as_arguments(operands: Sequence[Tensor]) -> list[Any]:
    return [t.item() if t.dtype in _WIDE and not t.ndim and t.is_cpu else t for t in operands]


def _number(number: Any) -> tuple[Tensor, int | float]:
    """Its kind stands for all the numbers to which `binding.number_type` gives one type."""
    if type(number) not in (int, torch.SymInt):
        return torch.scalar_tensor(number, dtype=torch.float64, device=HOST), 0.0
    if type(number) is not int or -(2**31) <= number < 2**31:
        return torch.scalar_tensor(number, dtype=torch.int64, device=HOST), 0
    if -(2**63) <= number < 2**63:
        return torch.scalar_tensor(number, dtype=torch.int64, device=HOST), 2**31
    dtype = torch.uint64 if 0 < number < 2**64 else torch.float64
    return torch.tensor(number, dtype=dtype, device=HOST), 2**63


def _array(
    function: Function, name: str, value: Any, device: torch.device
) -> tuple[Tensor, str | float]:
    """A copy, since autograd would not see the array change."""
    if tools.is_dynamo_compiling():
        operand = torch.as_tensor(np.array(value), device=HOST)
        if operand.dtype == torch.float64 and not operand.ndim:  # It shows np.float64 as an array.
            return operand, 0.0
    else:
        values = arrays.view(value, name)
        binding.parameter_type(name, function._declared.get(name), values.dtype.newbyteorder("="))
        operand = tensors.as_tensor(values)
    return operand if operand.ndim else operand.to(device), tensors.type_name(operand)


def device_of(operands: Sequence[Tensor]) -> torch.device:
    for operand in operands:
        if not operand.is_cpu:
            return operand.device
    return operands[0].device


def plan_for(function: Function, kinds: tuple[Any, ...]) -> Plan:
    types = []
    for index, (name, kind) in enumerate(zip(function._names, kinds, strict=True)):
        if not isinstance(kind, str):
            types.append(function._number_type(index, kind))
        elif kind in _TYPES:
            types.append(_TYPES[kind])
        else:
            raise binding.wrong_type(name, function._declared.get(name), kind)
    return function._plan(tuple(types))


def batch_first(operands: Sequence[Tensor], dims: Sequence[int | None]) -> list[Tensor]:
    """Under vmap: operands that broadcast to the whole batch's results."""
    pairs = list(zip(operands, dims, strict=True))
    rank = max(operand.ndim - (dim is not None) for operand, dim in pairs)
    return [
        t if dim is None else t.movedim(dim, 0)[(slice(None), *[None] * (rank + 1 - t.ndim))]
        for t, dim in pairs
    ]
