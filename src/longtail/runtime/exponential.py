"""The exponential that a softmax needs, on explicit vectors."""

import math
from typing import Any, NamedTuple

from llvmlite import ir
from numba.extending import intrinsic

from longtail.runtime.vector import lanewise, multiply_add

_LN2_HIGH = 0.693359375  # Nine bits, so that its product with an exponent is exact.
_LN2_LOW = -2.1219444005469057e-4


class _Format(NamedTuple):
    fraction_bits: int
    bias: int
    degree: int  # Of the series, whose next term is below a rounding error.
    least: float  # Well above the subnormal numbers, whose products are slow.


_FORMATS = {32: _Format(23, 127, 7, -70.0), 64: _Format(52, 1023, 13, -670.0)}


def _exponential(builder: Any, element: Any, x: Any) -> Any:
    bits, bias, degree, least = _FORMATS[element.bitwidth]
    floats, integers = x.type, ir.VectorType(ir.IntType(element.bitwidth), x.type.count)

    # Adding it leaves the biased exponent of the result in the lowest bits.
    rounder = floats(1.5 * 2**bits + bias)
    rounded = multiply_add(builder, element, x, floats(1 / math.log(2)), rounder)
    exponent, rest = builder.fsub(rounded, rounder), x
    for part in (_LN2_HIGH, _LN2_LOW):
        rest = multiply_add(builder, element, exponent, floats(-part), rest)
    series = floats(1 / math.factorial(degree))
    for term in reversed(range(degree)):
        series = multiply_add(builder, element, series, rest, floats(1 / math.factorial(term)))
    power = builder.shl(builder.bitcast(rounded, integers), integers(bits))
    result = builder.fmul(series, builder.bitcast(power, floats))
    return builder.select(builder.fcmp_ordered("<", x, floats(least)), floats(0.0), result)


@intrinsic
def exp_below_zero(typing: Any, x: Any) -> Any:
    """e^x for x <= 0 or NaN, within 2 ulp. It is 0 below -70 in float32, and -670 in float64."""
    return x(x), lanewise(_exponential)
