"""The functions on tensors that lie on a GPU, whose type has been checked."""

from typing import Any

from torch import Tensor

from longtail.backends.triton import tensors
from longtail.runtime import devices
from longtail.simt import cuda
from longtail.special.cpu import function_for


def evaluate(name: str, x: Tensor, out: Any = None) -> Tensor:
    on, shape = devices.holding({"x": x, "out": out}), tuple(x.shape)
    if on.is_ascend:
        raise on.lacks(name)
    values, stored = tensors.as_input(x, "x"), cuda.numpy_type(x.dtype)
    out = (
        on.empty(shape, x.dtype) if out is None else tensors.as_output(out, shape, (x.dtype,), x=x)
    )
    with on.record(name, 2 * values.nbytes):
        return cuda.run(on, function_for(name, stored)._signature, [values], out, stored)
