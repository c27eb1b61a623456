"""Floats from 8-bit and 4-bit codes inside kernels: `code * scale + offset` in every lane.

A row is read as by `vector.load_row`, so the last register overlaps the one before it.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from longtail.runtime import host
from longtail.runtime.memory import I32, call_llvm
from longtail.runtime.vector import I64, VectorType, join, multiply_add, registers

_FLOAT = ir.FloatType()


def _read(builder: Any, pointer: Any, byte: Any, kind: Any) -> Any:
    place = builder.bitcast(builder.gep(pointer, [byte]), kind.as_pointer())
    return builder.load(place, typ=kind, align=1)


def _bytes(builder: Any, pointer: Any, column: Any, lanes: int) -> Any:
    codes = _read(builder, pointer, column, ir.VectorType(ir.IntType(8), lanes))
    return builder.zext(codes, ir.VectorType(I32, lanes))


def _nibbles(builder: Any, pointer: Any, column: Any, lanes: int, is_even: bool) -> Any:
    """Each lane has its code in the low four bits, and its neighbours' above them."""
    first, words = builder.lshr(column, I64(1)), ir.VectorType(I32, -(-lanes // 8))
    if is_even:
        packed = _read(builder, pointer, first, words)
    else:
        packed, skip = words(ir.Undefined), builder.shl(builder.and_(column, I64(1)), I64(2))
        for i in range(words.count):
            word = _read(
                builder, pointer, builder.add(first, I64(4 * i)), I64 if lanes > 4 else I32
            )
            word = builder.lshr(builder.zext(word, I64), skip)
            packed = builder.insert_element(packed, builder.trunc(word, I32), I32(i))
    kind = ir.VectorType(I32, lanes)
    spread = builder.shuffle_vector(packed, packed, kind([lane // 8 for lane in range(lanes)]))
    return builder.lshr(spread, kind([lane % 8 * 4 for lane in range(lanes)]))


def loader(bits: int, lanes: int, count: int, is_even: bool) -> Any:
    """`load(row, at, width, scale, offset)`: the `width` values from column `at` on.

    For 4 bits, `is_even` promises that `at` and `width` are; and up to four bytes after the last
    code are read, which the row must have.
    """
    shape, floats = VectorType(types.float32, lanes, count), ir.VectorType(_FLOAT, lanes)
    # Where a register holds all 16 values of a row, one permutation masks, converts and scales.
    permutes = bits == 4 and lanes == 16 and host.has("avx512f")

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        row, at, width, *numbers = values
        scale, offset = (registers(context, builder, n, types.float32, shape)[0] for n in numbers)

        def value_of(codes: Any) -> Any:
            return multiply_add(
                builder, types.float32, builder.sitofp(codes, floats), scale, offset
            )

        def register(start: Any) -> Any:
            if bits == 8:
                return value_of(_bytes(builder, row, builder.add(at, start), lanes))
            codes = _nibbles(builder, row, builder.add(at, start), lanes, is_even)
            if not permutes:
                return value_of(builder.and_(codes, codes.type(15)))
            levels = value_of(codes.type(list(range(16))))
            return call_llvm(builder, "llvm.x86.avx512.permvar.sf.512", floats, levels, codes)

        starts = [*(I64(i * lanes) for i in range(count - 1)), builder.sub(width, I64(lanes))]
        return join(builder, [register(start) for start in starts])

    @intrinsic
    def load(typing: Any, row: Any, at: Any, width: Any, scale: Any, offset: Any) -> Any:
        return shape(row, types.int64, types.int64, types.float32, types.float32), build

    return load
