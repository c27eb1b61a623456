"""Bytes and half bytes inside kernels: their products, and their ways to and from floats."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from longtail.runtime import host
from longtail.runtime.memory import I32, call_llvm
from longtail.runtime.vector import I64, VectorType, join, lanewise, registers

_I8 = ir.IntType(8)

# By a register's bits: the feature, and x86's instructions for pairs of bytes and of 16-bit values.
_X86 = {
    128: ("ssse3", "ssse3.pmadd.ub.sw.128", "sse2.pmadd.wd"),
    256: ("avx2", "avx2.pmadd.ub.sw", "avx2.pmadd.wd"),
    512: ("avx512bw", "avx512.pmaddubs.w.512", "avx512.pmaddw.d.512"),
}


def _paired_products(builder: Any, left: Any, right: Any) -> Any:
    """Each two neighbouring products, added in lanes twice as wide. `left`'s bytes are unsigned."""
    lanes, bits = left.type.count, left.type.element.width
    feature, *instructions = _X86[lanes * bits]
    result = ir.VectorType(ir.IntType(2 * bits), lanes // 2)
    if host.has(feature):
        return call_llvm(builder, f"llvm.x86.{instructions[bits // 16]}", result, left, right)
    wide = ir.VectorType(result.element, lanes)
    left = builder.zext(left, wide) if bits == 8 else builder.sext(left, wide)
    products = builder.mul(left, builder.sext(right, wide))
    even, odd = (
        builder.shuffle_vector(
            products, products, ir.VectorType(I32, lanes // 2)(list(range(first, lanes, 2)))
        )
        for first in (0, 1)
    )
    return builder.add(even, odd)


@intrinsic
def add_byte_products(typing: Any, sums: Any, four: Any, signed: Any) -> Any:
    """Multiply each four int8 of `signed` by the four uint8 at a pointer, and add to two `sums`.

    The sums are int16, and wrap round. Two neighbouring products must add up to an int16.
    """

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = VectorType(types.int32, signed.lanes // 4, 1)
        word = builder.load(builder.bitcast(values[1], I32.as_pointer()), typ=I32, align=1)
        spread = registers(context, builder, word, types.int32, words)[0]
        unsigned = builder.bitcast(spread, ir.VectorType(_I8, signed.lanes))
        before = registers(context, builder, values[0], sums, sums)
        factors = registers(context, builder, values[2], signed, signed)
        products = [_paired_products(builder, unsigned, part) for part in factors]
        return join(builder, [builder.add(*pair) for pair in zip(before, products, strict=True)])

    return sums(sums, four, signed), build


@intrinsic
def add_pairs(typing: Any, sums: Any) -> Any:
    """Each two neighbouring int16 lanes, added as int32."""

    def add(builder: Any, element: Any, part: Any) -> Any:
        return _paired_products(builder, part, part.type(1))

    return VectorType(types.int32, sums.lanes // 2, sums.count)(sums), lanewise(add)


@intrinsic
def add_integers(typing: Any, left: Any, right: Any) -> Any:
    return left(left, right), lanewise(lambda builder, element, *parts: builder.add(*parts))


@intrinsic
def as_float32(typing: Any, integers: Any) -> Any:
    def convert(builder: Any, element: Any, part: Any) -> Any:
        return builder.sitofp(part, ir.VectorType(ir.FloatType(), integers.lanes))

    return integers.of(types.float32)(integers), lanewise(convert)


@intrinsic
def as_float64(typing: Any, floats: Any) -> Any:
    def convert(builder: Any, element: Any, part: Any) -> Any:
        wide = ir.VectorType(ir.DoubleType(), floats.lanes)
        return part if element == types.float64 else builder.fpext(part, wide)

    return floats.of(types.float64)(floats), lanewise(convert)


def _whole_bytes(context: Any, builder: Any, value: Any, floats: VectorType) -> Any:
    (part,) = registers(context, builder, value, floats, floats)
    whole = builder.fptosi(part, ir.VectorType(I32, floats.lanes))
    return builder.trunc(whole, ir.VectorType(_I8, floats.lanes))


def _store(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


@intrinsic
def store_bytes(typing: Any, pointer: Any, floats: Any) -> Any:
    """Store the whole part of each lane of one register as a byte. They are from 0 to below 256."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _store(builder, values[0], _whole_bytes(context, builder, values[1], floats))

    return types.none(pointer, floats), build


@intrinsic
def store_nibbles(typing: Any, pointer: Any, floats: Any) -> Any:
    """`store_bytes` for lanes below 16: two in a byte, the first in its low half."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.VectorType(ir.IntType(16), floats.lanes // 2)
        pairs = builder.bitcast(_whole_bytes(context, builder, values[1], floats), kind)
        packed = builder.or_(pairs, builder.lshr(pairs, kind(4)))
        _store(builder, values[0], builder.trunc(packed, ir.VectorType(_I8, kind.count)))

    return types.none(pointer, floats), build


@intrinsic
def shift_pair(typing: Any, low: Any, high: Any, bits: Any) -> Any:
    """The 64 bits of two words from a bit on, taken modulo 64. Some vector units have it whole."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return call_llvm(builder, "llvm.fshr.i64", I64, values[1], values[0], values[2])

    return types.uint64(types.uint64, types.uint64, types.uint64), build


@intrinsic
def trailing_zeros(typing: Any, word: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.IntType(1)(0))

    return word(word), build


@intrinsic
def failed_lanes(typing: Any, mask: Any) -> Any:
    """An int64 with a bit for each of under 64 lanes, set where a comparison did not hold."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = I64(0)
        for i, part in enumerate(registers(context, builder, values[0], mask, mask)):
            failed = builder.zext(builder.bitcast(builder.not_(part), ir.IntType(mask.lanes)), I64)
            bits = builder.or_(bits, builder.shl(failed, I64(i * mask.lanes)))
        return bits

    return types.int64(mask), build
