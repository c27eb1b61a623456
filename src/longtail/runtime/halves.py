"""IR that converts between float32 and the bits of the 16-bit floats, on LLVM vectors."""

from typing import Any

import numpy as np
from llvmlite import ir

from longtail.runtime import host
from longtail.runtime.arrays import BFLOAT16

# Without the instructions LLVM would call a support library that the process may not have.
_CONVERTS_FLOAT16 = host.IS_ARM or host.has("f16c")


def _types(value: Any) -> list[Any]:
    elements = (ir.IntType(16), ir.HalfType(), ir.IntType(32), ir.FloatType())
    return [ir.VectorType(element, value.type.count) for element in elements]


def widen(builder: Any, bits: Any, stored: np.dtype) -> Any:
    """float32 values, exactly, from a vector of i16."""
    _, half, word, single = _types(bits)
    if stored == BFLOAT16:
        return builder.bitcast(builder.shl(builder.zext(bits, word), word(16)), single)
    if _CONVERTS_FLOAT16:
        return builder.fpext(builder.bitcast(bits, half), single)
    wide = builder.zext(bits, word)
    magnitude = builder.and_(wide, word(0x7FFF))
    shifted = builder.shl(magnitude, word(13))
    subnormal = builder.fmul(builder.sitofp(magnitude, single), single(2.0**-24))
    value = builder.select(
        builder.icmp_signed("<", magnitude, word(0x0400)),
        builder.bitcast(subnormal, word),
        builder.add(shifted, word(112 << 23)),
    )
    is_finite = builder.icmp_signed("<", magnitude, word(0x7C00))
    value = builder.select(is_finite, value, builder.or_(shifted, word(0x7F800000)))
    sign = builder.shl(builder.xor(wide, magnitude), word(16))
    return builder.bitcast(builder.or_(value, sign), single)


def narrow(builder: Any, values: Any, stored: np.dtype) -> Any:
    """A vector of i16 from float32 values, rounded to nearest even."""
    short, half, word, single = _types(values)
    if stored != BFLOAT16 and _CONVERTS_FLOAT16:
        return builder.bitcast(builder.fptrunc(values, half), short)

    def drop_bits(number: Any, count: int) -> Any:
        odd = builder.and_(builder.lshr(number, word(count)), word(1))
        bias = builder.add(odd, word((1 << count - 1) - 1))
        return builder.lshr(builder.add(number, bias), word(count))

    bits = builder.bitcast(values, word)
    is_nan = builder.fcmp_unordered("uno", values, values)
    if stored == BFLOAT16:
        return builder.trunc(builder.select(is_nan, word(0x7FC0), drop_bits(bits, 16)), short)
    magnitude = builder.and_(bits, word(0x7FFFFFFF))
    # Adding 0.5 rounds a small value to a multiple of 2^-24, the step between subnormals.
    aligned = builder.fadd(builder.bitcast(magnitude, single), single(0.5))
    result = builder.select(
        builder.icmp_signed("<", magnitude, word(113 << 23)),
        builder.sub(builder.bitcast(aligned, word), word(126 << 23)),
        drop_bits(builder.sub(magnitude, word(112 << 23)), 13),
    )
    in_range = builder.icmp_signed("<", magnitude, word(143 << 23))
    result = builder.select(in_range, result, word(0x7C00))
    result = builder.select(is_nan, word(0x7E00), result)
    sign = builder.lshr(builder.xor(bits, magnitude), word(16))
    return builder.trunc(builder.or_(result, sign), short)
