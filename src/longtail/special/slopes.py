"""The functions' derivatives, in terms of the functions: so they differentiate to any order."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

_Array: TypeAlias = Any  # The front end's tensor.

# Beyond this, j1(x) / x differentiates with little cancellation.
_NEAR = 4.0
# j1'(x) is the mean of s^2 cos(x s), where s is the sine of an angle in (0, pi/2). Up to _NEAR, six
# midpoints give that mean and its derivatives to float32's precision.
_SINES = [math.sin((k + 0.5) * math.pi / 12) for k in range(6)]


def slope(
    name: str, x: _Array, apply: Callable[[str, _Array], _Array], where: Callable[..., _Array]
) -> _Array:
    """For a result that nothing differentiates. `x` is float32; the rest are the front end's."""
    if name == "log10":
        return math.log10(math.e) / x
    if name == "j0":
        return -apply("j1", x)
    # j1(x) / x is 1/2 to float32's precision here, and the quotient would be 0/0 or underflow.
    small = abs(x) < 2**-13
    ratio = apply("j1", x) / where(small, 1.0, x)
    return apply("j0", x) - where(small, 0.5, ratio)


def differentiable_slope(
    name: str, x: _Array, apply: Callable[[str, _Array], _Array], where: Callable[..., _Array],
    cos: Callable[[_Array], _Array], detach: Callable[[_Array], _Array],
) -> _Array:  # fmt: skip
    """The value of `slope`, at more cost, in a form whose own derivatives are accurate too."""
    if name != "j1":
        return slope(name, x, apply, where)
    # Each form gets only its own range: an overflow outside it would become a NaN gradient.
    is_near = abs(x) < _NEAR
    near, far = where(is_near, x, 0.0), where(is_near, _NEAR, x)
    mean = sum(cos(near * s) * (s * s / len(_SINES)) for s in _SINES)
    tracked = where(is_near, mean, slope(name, far, apply, where))
    return slope(name, detach(x), apply, where) - (detach(tracked) - tracked)
