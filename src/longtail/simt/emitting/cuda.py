"""The CUDA kernels around a routine's emitted C."""

import dataclasses

from longtail.runtime import arrays
from longtail.simt import tree, walks
from longtail.simt.emitting import c_kernels, c_notes
from longtail.simt.emitting.c_grouping import Grouping
from longtail.simt.emitting.c_source import Writer
from longtail.simt.emitting.c_targets import type_name
from longtail.simt.emitting.c_text import definition
from longtail.simt.tree import Routine, Type

THREADS = 256
CYCLE_COUNTER = (
    "clock64() over the slowest block: its multiprocessor's elapsed cycles, with the waits for "
    "memory and for other warps, and without the launch"
)

_VECTOR_BYTES = 16  # A thread's widest access.
_MOST_VALUES = 8  # Each of a thread's values has its own copy of the routine.
_LONGEST_SHORT_LOOP = 32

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
# A thread's values are all requested before the first is used: in one access where they can be.
_PACKS = """\
template <class T> struct alignas(sizeof(T) * COUNT) Pack { T at[COUNT]; };
template <class T> __device__ inline bool is_whole(const T* values, int64_t left) {
    return left >= COUNT && (uint64_t)values % sizeof(Pack<T>) == 0;
}
template <class T>
__device__ inline Pack<T> load(const T* in, bool is_array, int64_t first, int64_t left) {
    if (is_array && is_whole(in, left)) return *(const Pack<T>*)(in + first);
    Pack<T> pack;
    if (is_array) in += first;
    #pragma unroll
    for (int k = 0; k < COUNT; ++k) pack.at[k] = in[is_array && k < left ? k : 0];
    return pack;
}
template <class T> __device__ inline void store(T* out, int64_t first, int64_t left, Pack<T> pack) {
    if (is_whole(out, left)) {
        *(Pack<T>*)(out + first) = pack;
        return;
    }
    #pragma unroll
    for (int k = 0; k < COUNT; ++k) if (k < left) out[first + k] = pack.at[k];
}
"""
_HEAD = f'extern "C" __global__ __launch_bounds__({THREADS}) void run'
_KERNEL = """\
{head}({parameters}) {{
    const int64_t first = ((int64_t)blockIdx.x * {threads} + threadIdx.x) * COUNT;
    const int64_t left = size - first;
    if (left <= 0) return;
    {loads}
    Pack<{type}> results;
    #pragma unroll
    for (int k = 0; k < COUNT; ++k) results.at[k] = {result};
    store(out, first, left, results);
}}
"""
# Every thread reads the clock: one thread's readings would miss the warps that run ahead of it.
_TIMED_KERNEL = """\
extern "C" __global__ __launch_bounds__(1024)
void run({type}* out, int64_t size, const {input}* in, int64_t* clocks) {{
    const uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x, step = gridDim.x * blockDim.x;
    __syncthreads();
    const int64_t began = clock64();
    #pragma unroll 1
    for (uint32_t i = thread; i < (uint32_t)size; i += step) out[i] = {function}(in[i]);
    const int64_t ended = clock64();
    clocks[thread] = began;
    clocks[step + thread] = ended;
}}
"""


def values_per_block(routine: Routine, stored: Type | None) -> int:
    if walks.successors(routine):
        return Grouping(Writer("cuda"), routine).tile
    return THREADS * _values_per_thread(routine, stored)


def _values_per_thread(routine: Routine, stored: Type | None) -> int:
    if _has_long_loops(routine):
        return 1
    widest = max(type.itemsize for type in tree.types_in_memory(routine, stored))
    return min(_VECTOR_BYTES // widest, _MOST_VALUES)


def source_of(routine: Routine, stored: Type | None = None) -> str:
    """The kernel `run(out, size, input, whether it is an array and not one value, ...)`.

    `stored` is a 16-bit type in which the routine's float32 arguments and result lie in memory.
    A routine that can reach a cap takes the address of a note last, which holds `caps.NONE`.
    """

    def storage(type: Type) -> tuple[str, str, str]:
        held = tree.in_memory(type, stored)
        return (type_name(type), "", "") if held == type else _STORAGE[held]

    writer, definitions = _definitions(routine)
    result_type, _, narrow = storage(routine.type)
    inputs = [storage(parameter.type)[:2] for parameter in routine.parameters]
    parameters = [f"{result_type}* out", "int64_t size"]
    for k, (type, _) in enumerate(inputs):
        parameters += [f"const {type}* in{k}", f"int64_t is_array{k}"]
    parameters += ["int64_t* capped"] * bool(walks.caps(routine))
    reads = [f"{widen}(in{k}[is_array{k} ? i : 0])" for k, (_, widen) in enumerate(inputs)]
    if walks.successors(routine):
        body = Grouping(writer, routine).body(reads, narrow)
        return "\n".join([definitions, _BFLOAT16, definition(_HEAD, parameters, body)])
    if (count := _values_per_thread(routine, stored)) == 1:
        body = [
            f"const int64_t i = (int64_t)blockIdx.x * {THREADS} + threadIdx.x;",
            f"if ({c_notes.skip_condition(routine)}) return;",
            *c_kernels.application(writer, routine, reads, narrow),
        ]
        return "\n".join([definitions, _BFLOAT16, definition(_HEAD, parameters, body)])
    arguments = ", ".join(f"{widen}(pack{k}.at[k])" for k, (_, widen) in enumerate(inputs))
    kernel = _KERNEL.format(
        head=_HEAD,
        threads=THREADS,
        parameters=", ".join(parameters),
        loads="\n    ".join(
            f"const Pack<{type}> pack{k} = load(in{k}, is_array{k}, first, left);"
            for k, (type, _) in enumerate(inputs)
        ),
        type=result_type,
        result=f"{narrow}({writer.name(routine)}({arguments}))",
    )
    return "\n".join([definitions, _BFLOAT16, f"constexpr int COUNT = {count};", _PACKS, kernel])


def timed_source_of(routine: Routine) -> str:
    """`run(out, size, input, clocks)`, in which a thread takes one of under 2^31 inputs at a time.

    `clocks` gets each thread's first reading, and then each thread's second.
    """
    (writer, definitions), (parameter,) = _definitions(routine), routine.parameters
    return definitions + _TIMED_KERNEL.format(
        type=type_name(routine.type), input=type_name(parameter.type), function=writer.name(routine)
    )


def _has_long_loops(routine: Routine) -> bool:
    """Memory then hardly counts, and neighbours, which tend to agree, should share a warp."""
    return bool(walks.caps(routine)) or any(
        isinstance(loop, tree.For) and len(loop.counter.values) > _LONGEST_SHORT_LOOP
        for called in walks.routines(routine)
        for loop in walks.statements(called.body)
    )


def _definitions(routine: Routine) -> tuple[Writer, str]:
    """The routine's C with all that it needs."""
    writer = Writer("cuda")
    # So that a table's row is read in vectors too.
    table = f"alignas({_VECTOR_BYTES}) {writer.target.table}"
    writer.target = target = dataclasses.replace(writer.target, table=table)
    text = "\n".join([target.headers, target.half_headers, writer.functions([routine])])
    return writer, text
