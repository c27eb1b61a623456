"""The CUDA kernel round a routine's emitted C."""

from longtail.runtime import arrays
from longtail.simt.c_source import Writer
from longtail.simt.c_targets import type_name
from longtail.simt.tree import F32, Routine, Type

CYCLE_COUNTER = "clock64() in the slowest block"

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
