"""The functions' derivatives, in terms of the functions: so they differentiate to any order."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

Array: TypeAlias = Any  # The front end's tensor.


def slope(
    name: str, x: Array, apply: Callable[[str, Array], Array], where: Callable[..., Array]
) -> Array:
    """`apply(name, x)` and `where` are the front end's, and `x` is float32."""
    if name == "log10":
        return math.log10(math.e) / x
    if name == "j0":
        return -apply("j1", x)
    # j1(x) / x is 1/2 to float32's precision here, and the quotient would be 0/0 or underflow.
    small = abs(x) < 2**-13
    ratio = apply("j1", x) / where(small, 1.0, x)
    return apply("j0", x) - where(small, 0.5 - x * x / 16, ratio)
