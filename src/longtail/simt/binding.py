"""A call's arguments: read, given their parameters' types, and broadcast."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from longtail.runtime import arrays, buffers, dispatch
from longtail.runtime.backend import Backend, Buffer
from longtail.simt import rules
from longtail.simt.tree import BOOL, F32, TYPES, Routine, Type

_NUMBERS = (int, float, np.generic)  # These suit any device.
WEAK = (int, float)  # As in NumPy, a Python number takes the type that it meets.
Argument = Buffer | int | float


def backend_of(names: Sequence[str], args: Sequence[Any], out: Any = None) -> Backend:
    pairs = zip(names, args, strict=True)
    held = {name: arg for name, arg in pairs if not isinstance(arg, _NUMBERS)}
    return dispatch.backend_of({**held, "out": out})


def read(on: Backend, names: Sequence[str], args: Sequence[Any]) -> list[Argument]:
    """Each as a buffer, or as the Python number that it is."""
    values = list(args)
    for index, arg in enumerate(args):
        if not isinstance(arg, _NUMBERS):
            values[index] = on.read(arg, names[index])
        elif isinstance(arg, float):  # np.float64 too, as inside a function
            values[index] = float(arg)
        elif type(arg) is not int:
            values[index] = on.upload(np.asarray(arg))
    return values


def number_type(number: int | float) -> Type:
    return F32 if type(number) is float else rules.default_type([number])


def parameter_type(name: str, declared: Type | None, actual: Type) -> Type:
    """The type that an array is widened to."""
    held = F32 if actual == arrays.BFLOAT16 else actual
    wanted = held if declared is None else declared
    if wanted in TYPES and np.can_cast(held, wanted) and (held == BOOL) == (wanted == BOOL):
        return wanted
    raise wrong_type(name, declared, arrays.type_name(actual))


def wrong_type(name: str, declared: Type | None, actual: str) -> TypeError:
    return TypeError(
        f"{name} must be {declared or rules.TYPE_NAMES}, not {actual}; if rounding is fine, "
        f"convert it with .astype(np.{declared or 'float32'}) or .to(torch.{declared or 'float32'})"
    )


def bind(
    on: Backend, routine: Routine, values: Sequence[Argument]
) -> tuple[list[Buffer], tuple[int, ...]]:
    """A kernel's inputs, each of the result's shape or of one element, and that shape."""
    inputs: list[Buffer] = []
    shape, shapes_differ = (), False
    for parameter, value in zip(routine.parameters, values, strict=True):
        if isinstance(value, WEAK):
            inputs.append(on.upload(rounded(parameter.name, value, parameter.type)))
            continue
        if (dtype := on.dtype(value)) is not parameter.type:
            value = on.convert(value, parameter_type(parameter.name, parameter.type, dtype))
        if (arg_shape := value.shape) and arg_shape != shape:
            shape, shapes_differ = arg_shape, shapes_differ or bool(shape)
        inputs.append(value)
    return _broadcast(on, routine, inputs) if shapes_differ else (inputs, tuple(shape))


def rounded(name: str, number: int | float, type: Type) -> np.ndarray:
    if type is F32 and 1e-37 < abs(number) < 1e38:  # The full check is as slow as a small call.
        return np.array(number, F32)
    try:
        return np.array(rules.constant(number, type).value, type)
    except (rules.Refusal, OverflowError):
        raise ValueError(f"{name} is {number!r}, which its type cannot hold") from None


def _broadcast(
    on: Backend, routine: Routine, inputs: list[Buffer]
) -> tuple[list[Buffer], tuple[int, ...]]:
    shapes = [tuple(values.shape) for values in inputs]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        listed = ", ".join(f"{p.name} {s}" for p, s in zip(routine.parameters, shapes, strict=True))
        raise ValueError(f"the shapes of {listed} do not broadcast; reshape one") from None
    for index, values in enumerate(inputs):
        if values.shape != shape and values.nbytes != values.itemsize:
            inputs[index] = buffers.filled(on, shape, on.dtype(values), values)
    return inputs, shape
