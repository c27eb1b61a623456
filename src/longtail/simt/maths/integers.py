"""Integer arithmetic for a result that becomes a float: see `reading.overflow`.

Each operand comes twice: as an integer, which may have wrapped, and as a float, which has not.
"""

from typing import Any

import numpy as np

from longtail.simt.reading.statements import Template


@Template
def _fits(n: Any, value: np.float32) -> np.bool_:
    """A float strays from its integer by a few roundings, unless the integer has overflowed."""
    return abs(value - np.float32(n)) <= abs(np.float32(n)) * 2.0**-18


@Template
def integer_sum(a: Any, a_value: np.float32, b: Any, b_value: np.float32) -> np.float32:
    total = a + b
    exact = _fits(a, a_value) and _fits(b, b_value) and (a ^ total) & (b ^ total) >= 0
    return np.float32(total) if exact else a_value + b_value


@Template
def integer_quotient(a: Any, a_value: np.float32, b: Any, b_value: np.float32) -> np.float32:
    exact = _fits(a, a_value) and _fits(b, b_value)
    return np.float32(a // b) if exact else np.floor(a_value / b_value)


@Template
def integer_remainder(a: Any, a_value: np.float32, b: Any, b_value: np.float32) -> np.float32:
    """A rounded operand says nothing of the remainder."""
    return np.float32(a % b) if _fits(a, a_value) and _fits(b, b_value) else np.nan
