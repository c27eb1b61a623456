"""Storing 16-bit floats as `embedding.reference.round_stochastically` rounds them."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from longtail.runtime import halves
from longtail.runtime.arrays import BFLOAT16, HALF_TYPES
from longtail.runtime.memory import I32
from longtail.runtime.vector import VectorType, registers

_LEAST_NORMAL = 2.0**-14  # Of float16.


def _noise(builder: Any, counters: Any) -> Any:
    word = counters.type
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        mixed = builder.xor(counters, builder.lshr(counters, word(shift)))
        counters = builder.mul(mixed, word(factor - (1 << 32)))
    return counters


def _rounded(builder: Any, values: Any, noise: Any, is_bfloat16: bool) -> Any:
    """float32 values that the narrow type holds exactly, or that are beyond its range."""
    word, single, dropped = noise.type, values.type, 16 if is_bfloat16 else 13

    def drop_bits(floats: Any) -> Any:
        bits = builder.add(builder.bitcast(floats, word), builder.lshr(noise, word(32 - dropped)))
        return builder.bitcast(builder.and_(bits, word(-1 << dropped)), single)

    if is_bfloat16:
        result = drop_bits(values)
    else:
        bits = builder.bitcast(values, word)
        sign = builder.and_(bits, word(-1 << 31))
        size = builder.bitcast(builder.xor(bits, sign), single)
        is_small = builder.fcmp_ordered("<", size, single(_LEAST_NORMAL))
        lift = builder.select(is_small, single(_LEAST_NORMAL), single(0.0))
        size = builder.fsub(drop_bits(builder.fadd(size, lift)), lift)
        result = builder.bitcast(builder.or_(builder.bitcast(size, word), sign), single)
    return builder.select(builder.fcmp_unordered("uno", values, values), values, result)


@intrinsic
def store_stochastically(typing: Any, pointer: Any, vector: Any, counter: Any) -> Any:
    """Store one register. Lane i takes its noise from `counter + i`."""
    if pointer.stored not in HALF_TYPES or vector.count != 1:
        return None

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        (part,) = registers(context, builder, values[1], vector, vector)
        words = VectorType(types.int32, vector.lanes, 1)
        (first,) = registers(context, builder, values[2], counter, words)
        lanes = ir.VectorType(I32, vector.lanes)(list(range(vector.lanes)))
        noise = _noise(builder, builder.add(first, lanes))
        part = _rounded(builder, part, noise, pointer.stored == BFLOAT16)
        bits = halves.narrow(builder, part, pointer.stored)
        builder.store(bits, builder.bitcast(values[0], bits.type.as_pointer()), align=1)

    return types.none(pointer, vector, counter), build
