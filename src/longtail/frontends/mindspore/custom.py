"""An operation as a step of a compiled graph: `Custom` primitives, which call back into Python."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import mindspore
import numpy as np
from mindspore import ops

from longtail.frontends.mindspore.operation import (
    Operation,
    Values,
    gradients,
    refuse_higher_derivatives,
)
from longtail.frontends.mindspore.tensors import as_result, to_tensor
from longtail.runtime.arrays import BFLOAT16, FLOAT_TYPES

# A bprop must name a parameter for each input, so every primitive is padded to the most we need.
NUM_INPUTS = 7

_refuse_higher_derivatives = mindspore.constexpr(refuse_higher_derivatives)


def primitive_for(
    operation: Operation, values: Values, names: Sequence[str]
) -> tuple[ops.Custom, np.ndarray]:
    """The primitive whose first inputs are the `names`, and an example of its result.

    The example comes from a real call, so the operator's own checks run at compile time.
    """
    example = operation.forward({**values, **operation.examples(values, names)}, False)[0]
    if not (names and example.size and example.ndim):
        raise ValueError(
            "mindspore.jit and graph mode cannot pass longtail's operators scalars or an empty "
            f"batch, and this result has the shape {example.shape}; call it outside"
        )
    if len(names) > NUM_INPUTS:
        raise ValueError(
            f"mindspore.jit and graph mode can pass longtail's operators {NUM_INPUTS} tensors, "
            f"not {len(names)}; call it outside"
        )
    types = {name: values[name].dtype for name in names}
    if BFLOAT16 in (example.dtype, *types.values()):
        raise TypeError(
            "mindspore.jit and graph mode cannot pass longtail's operators bfloat16; "
            "use float16 or float32, or PyNative"
        )
    constants = {name: None if name in names else value for name, value in values.items()}

    def joined(inputs: Sequence[np.ndarray]) -> Values:
        named = dict(zip(names, inputs, strict=False))
        if cast := [name for name in names if named[name].dtype != types[name]]:
            raise TypeError(
                f"to_float or mindspore.amp has cast {cast[0]} after longtail's operator was "
                "compiled for another type; cast it yourself before the call"
            )
        return constants | named

    def forward(*inputs: np.ndarray) -> list[np.ndarray]:
        return [operation.forward(joined(inputs), False)[0]]

    def backward_for(wanted: list[str]) -> ops.Custom:
        def backward(*arrays: np.ndarray) -> list[np.ndarray]:
            *inputs, out, gradient = arrays
            return [*gradients(operation, joined(inputs), out, None, gradient, wanted).values()]

        return _custom(backward, NUM_INPUTS + 2, [values[name] for name in wanted], _no_bprop)

    # Nothing tells a bprop what is wanted, but the compiler drops a primitive that nobody reads.
    floats = [name for name in names if types[name] in FLOAT_TYPES]
    groups = [part for group in operation.groups if (part := [n for n in group if n in floats])]
    places = {name: (i, j) for i, group in enumerate(groups) for j, name in enumerate(group)}
    padded = [*map(places.get, names), *[None] * (NUM_INPUTS - len(names))]
    bprop = _bprop(tuple(map(backward_for, groups)), tuple(padded))
    return _custom(forward, NUM_INPUTS, [example], bprop), example


def _custom(
    function: Callable[..., list[np.ndarray]], num_inputs: int, results: list[np.ndarray],
    bprop: Callable[..., Any],
) -> ops.Custom:  # fmt: skip
    def run(*inputs: np.ndarray) -> Any:
        return _unpacked([as_result(part) for part in function(*inputs)])

    # MindSpore counts the inputs by the signature, and would pack them all into one.
    kind = inspect.Parameter.POSITIONAL_ONLY
    parameters = [inspect.Parameter(f"input{i}", kind) for i in range(num_inputs)]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    shapes = _unpacked([list(part.shape) for part in results])
    types = _unpacked([to_tensor(part).dtype for part in results])
    return ops.Custom(run, shapes, types, "pyfunc", bprop)


def _unpacked(parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 else tuple(parts)


# MindSpore compiles the functions below, in its subset of Python. A bprop takes the inputs, the
# result and its gradient.


def _bprop(
    backwards: tuple[ops.Custom, ...], places: tuple[tuple[int, int] | None, ...]
) -> Callable[..., Any]:
    """An input's place is the primitive that gives its gradient, and which of its results."""

    def bprop(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any, out: Any, dout: Any) -> Any:
        inputs = a, b, c, d, e, f, g
        found = [backward(*inputs, out, dout) for backward in backwards]
        result: Any = ()
        for index, place in enumerate(places):
            if place is None:
                result += (ops.zeros_like(inputs[index]),)
            else:
                part = found[place[0]]
                result += (part[place[1]] if isinstance(part, tuple) else part,)
        return result

    return bprop


def _no_bprop(
    a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any, h: Any, i: Any, out: Any, dout: Any
) -> Any:
    return _refuse_higher_derivatives()
