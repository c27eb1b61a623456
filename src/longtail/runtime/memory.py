"""Pointers inside kernels: arithmetic, prefetching, scratch space and atomics."""

import operator
from typing import Any, TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from longtail.runtime import host
from longtail.runtime.arrays import HALF_TYPES

Pointer: TypeAlias = Any  # For annotations: only Numba knows a pointer's element type.

I32 = ir.IntType(32)


class PointerType(types.CPointer):
    """A pointer to `stored` values. Indexing a 16-bit float gives its bits; vectors convert."""

    def __init__(self, stored: np.dtype) -> None:
        self.stored = stored
        super().__init__(types.uint16 if stored in HALF_TYPES else numba.from_dtype(stored))
        self.name = f"Pointer({stored})"

    @property
    def key(self) -> Any:
        return self.stored


register_model(PointerType)(models.PointerModel)


@type_callable(operator.add)
def _type_advance(context: Any) -> Any:
    def typer(pointer: Any, count: Any) -> Any:
        is_ours = isinstance(pointer, PointerType) and isinstance(count, types.Integer)
        return pointer if is_ours else None

    return typer


@lower_builtin(operator.add, PointerType, types.Integer)
def _advance(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [context.cast(builder, values[1], signature.args[1], types.intp)])


def call_llvm(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _fetch_line(builder: Any, pointer: Any, into_l2: bool) -> None:
    line, level = builder.bitcast(pointer, cgutils.voidptr_t), I32(2 if into_l2 else 3)
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), line, I32(0), level, I32(1))


def _prefetcher(into_l2: bool) -> Any:
    @intrinsic
    def fetch(typing: Any, pointer: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
            _fetch_line(builder, values[0], into_l2)

        return types.none(pointer), build

    return fetch


# Both start to fetch the cache line at a pointer, and any address is safe. The second is for lines
# that no cache is likely to hold.
prefetch = _prefetcher(host.PREFETCHES_DEEPLY)
prefetch_far = _prefetcher(host.PREFETCHES_DEEPLY or host.HAS_FAR_PREFETCH)
prefetch_near = _prefetcher(False)  # Into L1 on every core, for a loop that keeps nothing there.


@intrinsic(prefer_literal=True)
def prefetch_values(typing: Any, pointer: Any, count: Any) -> Any:
    """Start to fetch a constant `count` of values into L1, at any alignment."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    last, per_line = count.literal_value - 1, host.LINE_BYTES // pointer.stored.itemsize

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for offset in (*range(0, last, per_line), last):
            _fetch_line(builder, builder.gep(values[0], [I32(offset)]), False)

    return types.none(pointer, count), build


@intrinsic
def keep_loop_rolled(typing: Any) -> Any:
    """Stops LLVM from unrolling the loop around it, up to 64 times on some targets. No code."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        call_llvm(builder, "llvm.sideeffect", ir.VoidType()).attributes.add("convergent")

    return types.none(), build


@intrinsic(prefer_literal=True)
def widen_loop(typing: Any, lanes: Any) -> Any:
    """As a loop's last statement: on AVX2, vectorise it with this constant number of lanes.

    AVX2 builds each 64-bit product from seven instructions. One register at a time, a hash is a
    chain of them too long for the core to overlap with the next.
    """
    if not isinstance(lanes, types.IntegerLiteral):
        return None

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        if not host.IS_AVX2:
            return
        module = builder.module
        hints = {"vectorize.width": lanes.literal_value, "interleave.count": 1}
        nodes = [module.add_metadata([f"llvm.loop.{key}", I32(n)]) for key, n in hints.items()]

        def close_loop(header: Any) -> Any:  # The hints go on the jump that Numba emits next.
            del builder.branch
            loop = ir.MDValue(module, nodes, name=str(len(module.metadata)))
            loop.operands = (loop, *nodes)
            jump = builder.branch(header)
            jump.set_metadata("llvm.loop", loop)
            return jump

        builder.branch = close_loop

    return types.none(lanes), build


@intrinsic(prefer_literal=True)
def stack_array(typing: Any, dtype: Any, count: Any) -> Any:
    """A pointer to a constant `count` of uninitialised values, such as `np.int64`, on the stack."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    pointer = PointerType(np.dtype(dtype.instance_type.name))

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        with builder.goto_entry_block():
            space = builder.alloca(context.get_data_type(pointer.dtype), count.literal_value)
        space.align = host.LINE_BYTES
        return space

    return pointer(dtype, count), build


@intrinsic
def reinterpret(typing: Any, pointer: Any, dtype: Any) -> Any:
    """The same address as a pointer to `dtype`, such as `np.uint64`. It must be aligned for it."""
    result = PointerType(np.dtype(dtype.instance_type.name))

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(pointer, dtype), build
