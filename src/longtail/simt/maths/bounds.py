"""The largest error of each built-in function. The docs, the tests and the full check follow it."""

import math
from typing import NamedTuple


class Bound(NamedTuple):
    """For start <= x <= stop, the error is within `ulps` or `absolute`, whichever is more."""

    ulps: float
    start: float = -math.inf
    stop: float = math.inf
    absolute: float = 0.0


# A function's ranges cover every float, and x is its first argument.
BOUNDS = {
    "exp": [Bound(1)],
    "exp2": [Bound(1)],
    "expm1": [Bound(2)],
    "tanh": [Bound(3)],
    "log": [Bound(1)],
    "log2": [Bound(2)],
    "log10": [Bound(2)],
    "log1p": [Bound(2)],
    "pow": [Bound(3)],
    "sin": [Bound(3)],
    "cos": [Bound(3)],
    "tan": [Bound(4)],
    "atan": [Bound(2)],
    "atan2": [Bound(3)],
    "erf": [Bound(1.5)],
    "erfc": [Bound(3)],
    "lgamma": [Bound(3, stop=-11), Bound(3, -11, -2, absolute=1e-7), Bound(3, start=-2)],
    "digamma": [Bound(8, stop=0, absolute=1e-5), Bound(4, start=0)],
}
