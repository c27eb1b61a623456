"""Routines on an NVIDIA GPU, from their emitted C."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from longtail.backends.triton import tensors
from longtail.backends.triton.accelerator import Accelerator
from longtail.backends.triton.cuda import Program
from longtail.runtime import arrays, devices
from longtail.simt.c_source import Writer
from longtail.simt.c_targets import type_name
from longtail.simt.tree import F32, Routine, Type

if TYPE_CHECKING:
    from longtail.simt.compiled import Function

CYCLE_COUNTER = "clock64() in the slowest block"
_THREADS, _MOST_BLOCKS = 256, 1 << 16

_BFLOAT16 = """\
__device__ inline float widen_bfloat16(uint16_t bits) {
    return __uint_as_float((uint32_t)bits << 16);
}
__device__ inline uint16_t round_bfloat16(float x) {
    const uint32_t bits = __float_as_uint(x);
    return x != x ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}
"""
# For each 16-bit type: its C type, and the functions that widen and round it.
_STORAGE = {
    arrays.FLOAT16: ("half", "__half2float", "__float2half_rn"),
    arrays.BFLOAT16: ("uint16_t", "widen_bfloat16", "round_bfloat16"),
}
_KERNEL = """\
extern "C" __global__ __launch_bounds__(1024) void run({parameters}) {{
    {before}
    const int64_t step = (int64_t)gridDim.x * blockDim.x;
    for (int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x; i < size; i += step) {{
        out[i] = {result};
    }}
    {after}
}}
"""
_START_CLOCK = "__syncthreads(); const int64_t began = clock64();"
_STOP_CLOCK = "__syncthreads(); if (threadIdx.x == 0) cycles[blockIdx.x] = clock64() - began;"


def source_of(routine: Routine, stored: Type | None = None, is_timed: bool = False) -> str:
    """The kernel `run(out, size, input, its stride, ...)`, and last `cycles` if it is timed.

    `stored` is a 16-bit type in which the routine's float32 arguments and result lie in memory.
    """

    def storage(type: Type) -> tuple[str, str, str]:
        is_narrowed = stored is not None and type == F32 and stored != F32
        return _STORAGE[stored] if stored and is_narrowed else (type_name(type), "", "")

    writer = Writer("cuda")
    functions = writer.functions([routine])
    result_type, _, narrow = storage(routine.type)
    parameters, arguments = [f"{result_type}* out", "int64_t size"], []
    for k, parameter in enumerate(routine.parameters):
        type, widen, _ = storage(parameter.type)
        parameters += [f"const {type}* in{k}", f"int64_t stride{k}"]
        arguments.append(f"{widen}(in{k}[i * stride{k}])")
    kernel = _KERNEL.format(
        parameters=", ".join(parameters + ["int64_t* cycles"] * is_timed),
        before=_START_CLOCK * is_timed,
        result=f"{narrow}({writer._globals(routine, routine.name)}({', '.join(arguments)}))",
        after=_STOP_CLOCK * is_timed,
    )
    return "\n".join(
        [writer.target.headers, writer.target.half_headers, _BFLOAT16, functions, kernel]
    )


@functools.cache
def program(
    on: Accelerator, routine: Routine, stored: Type | None = None, is_timed: bool = False
) -> Program:
    if on.is_ascend:
        raise on.lacks(routine.source.name)
    return Program(on, source_of(routine, stored, is_timed), "run")


def run(
    on: Accelerator, routine: Routine, inputs: Sequence[Tensor], out: Tensor,
    stored: Type | None = None,
) -> Tensor:  # fmt: skip
    """Each input is contiguous, and has `out`'s size or one element."""
    code, size = program(on, routine, stored), out.numel()
    operands = [word for values in inputs for word in (values, int(values.numel() == size))]
    with on.record(routine.source.name, sum(values.nbytes for values in (*inputs, out))):
        if size:
            blocks = min(-(-size // _THREADS), _MOST_BLOCKS)
            code.launch(blocks, _THREADS, [out, size, *operands])
    return out


def call(function: "Function", args: Sequence[Any], out: Any) -> Tensor:
    """`function(*args)`, where the arguments are numbers and tensors on one device."""
    function._check_count(args)
    named = dict(zip(function._names, args, strict=True))
    given = {n: arg for n, arg in named.items() if not isinstance(arg, int | float | np.generic)}
    on = devices.holding({**given, "out": out})
    read = [_argument(on, function, name, arg) for name, arg in named.items()]
    routine = function._specialise([numpy_type(values.dtype) for values in read])
    shape = function._broadcast([tuple(values.shape) for values in read])
    inputs = [v if v.numel() == 1 else v.expand(shape).contiguous() for v in read]
    dtype = getattr(torch, routine.type.name)
    if out is None:
        return run(on, routine, inputs, on.empty(shape, dtype))
    overlaps = {f"the argument {name}": arg for name, arg in given.items()}
    return run(on, routine, inputs, tensors.as_output(out, shape, (dtype,), **overlaps))


def numpy_type(dtype: torch.dtype) -> np.dtype:
    return arrays.BFLOAT16 if dtype == torch.bfloat16 else np.dtype(tensors.type_name(dtype))


def _argument(on: Accelerator, function: "Function", name: str, given: Any) -> Tensor:
    if not isinstance(given, Tensor):
        return tensors.upload(on, function._argument(name, given))
    if given.requires_grad:
        raise ValueError(f"{name} requires a gradient, which would be lost; pass .detach()")
    wanted = function._argument(name, np.empty(0, numpy_type(given.dtype))).dtype
    return tensors.as_input(given, name).to(getattr(torch, wanted.name))
