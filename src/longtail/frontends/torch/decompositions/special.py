"""j0, j1 and log10 in plain torch operations, computed in float64.

The exporter rounds a Python float to float32, and loses a `torch.tensor` made in a decomposition.
So each number here is a float32 value, and other constants are computed from such numbers.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from torch import Tensor

from longtail.special import coefficients as fitted
from longtail.special.bessel import J0_PHASE, J1_PHASE, LOW_LIMIT, TURN_BITS

_BESSEL = {
    "j0": (fitted.J0_CENTRES, fitted.J0_PIECES, fitted.J0_SQUARE, fitted.J0_LAG, J0_PHASE),
    "j1": (fitted.J1_CENTRES, fitted.J1_PIECES, fitted.J1_SQUARE, fitted.J1_LAG, J1_PHASE),
}
# 1 / (2 pi) in base 2^24. Seven digits leave 40 bits after the point for the largest float32.
_TURN_BYTES = TURN_BITS.astype(">u4").tobytes()
_TURN_DIGITS = [float(int.from_bytes(_TURN_BYTES[3 * k : 3 * k + 3])) for k in range(7)]
_PI = Fraction(math.pi).limit_denominator(2**22)  # To 14 digits, in two numbers of 24 bits.


def evaluate(name: str, x: Tensor) -> Tensor:
    wide = x.double()
    if name == "log10":
        return _round_once(wide.log() / wide.new_full((), 10).log(), x.dtype)
    centres, pieces, square, lag, phase = _BESSEL[name]
    size = wide.abs()
    is_low = size <= LOW_LIMIT
    low = _low(centres, pieces, torch.where(is_low, size, 0.0))
    value = torch.where(is_low, low, _high(square, lag, phase, size))
    value = torch.where(size == math.inf, 0.0, value)
    if name == "j1":
        value = value * (1 - 2 * (wide + 1 / wide < 0).double())  # The quotient shows -0's sign.
    return value.to(x.dtype)


def _round_once(value: Tensor, dtype: torch.dtype) -> Tensor:
    """A cast to 16 bits goes through float32, so Veltkamp's split drops the other bits first."""
    if dtype != torch.float32:
        shifted = value * (torch.finfo(dtype).eps * 2.0**52) + value
        value = torch.where(value.abs() == math.inf, value, shifted - (shifted - value))
    return value.to(dtype)


def _low(centres: Sequence[float], pieces: Sequence[Sequence[float]], x: Tensor) -> Tensor:
    numbers = _as_float32(np.column_stack([centres, pieces]).ravel())
    table = torch.cat([x.new_full((1,), number) for number in numbers]).view(len(centres), -1)
    piece = (x * _as_float32(fitted.PIECES_PER_UNIT)).round().long()
    rows = torch.nn.functional.embedding(piece, table)
    centre, *coefficients = (rows[..., k] for k in range(table.shape[1]))
    return _horner(coefficients, x - centre)


def _high(square: Sequence[float], lag: Sequence[float], phase: float, x: Tensor) -> Tensor:
    inverse = 1 / x
    z = inverse * inverse
    half_turns = 2 * _turns(x) + phase + inverse * _horner(_as_float32(lag), z)
    amplitude = (inverse * _horner(_as_float32(square), z)).sqrt()
    return amplitude * (half_turns * _PI.numerator / _PI.denominator).sin()


def _turns(x: Tensor) -> Tensor:
    """x / (2 pi) less whole turns. Both x and a digit have 24 bits, so their product is exact."""
    parts = []
    for digit in _TURN_DIGITS:
        x = x * 2.0**-24
        product = x * digit
        parts.append(product - product.floor())
    return sum(parts[1:], parts[0])


def _horner(coefficients: Sequence[Tensor | float], x: Tensor) -> Tensor:
    total = x * coefficients[0]
    for coefficient in coefficients[1:-1]:
        total = (total + coefficient) * x
    return total + coefficients[-1]


def _as_float32(values: Any) -> Any:
    """The values that were fitted: their decimal text only rounds to them."""
    return np.asarray(values, np.float32).tolist()
