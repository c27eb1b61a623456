"""The built-in functions in float64, and how far ours are from them. For tests and checks only.

`xp` is NumPy, or torch for tensors: a check of every float32 stays on the device that it checks.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import scipy.special

from longtail.simt import library
from longtail.simt.compiled import Function, function
from longtail.simt.maths.bounds import Bound

Array: TypeAlias = Any  # NumPy's or torch's

BINARY = ("pow", "atan2")
_IN_NUMPY: dict[str, Callable[..., Any]] = {
    **{name: known for known, name in library.NAMES.items() if isinstance(known, np.ufunc)},
    "erf": scipy.special.erf,
    "erfc": scipy.special.erfc,
    "lgamma": lambda x: scipy.special.gammaln(np.where(np.isinf(x), np.inf, x)),  # as C99 has it
    "digamma": scipy.special.digamma,
}


def compiled(name: str) -> Function:
    """A built-in function, to call on arrays."""
    callee = library.template_of(name)

    def unary(x: np.float32) -> np.float32:
        return callee(x)

    def binary(x: np.float32, y: np.float32) -> np.float32:
        return callee(x, y)

    return function(binary if name in BINARY else unary)


def exact(name: str, *args: Array, xp: Any = np) -> Array:
    in_float64 = _IN_NUMPY[name] if xp is np else getattr(xp, name)
    with np.errstate(all="ignore"):
        return in_float64(*(xp.asarray(arg, dtype=xp.float64) for arg in args))


def ulps(result: Array, exact: Array, least: float = 0.0, xp: Any = np) -> Array:
    """The error in steps of `result`'s type at the size of the exact value, or `least` if more."""
    info = xp.finfo(result.dtype)
    binade = (exact.view(xp.int64) & (0x7FF << 52)).view(xp.float64)
    least = max(least, float(info.smallest_normal) * float(info.eps))
    return distance(result, exact, (binade * float(info.eps)).clip(least, None), xp)


def distance(result: Array, exact: Array, unit: Array, xp: Any = np) -> Array:
    """|result - exact| / unit, with 0 for the same infinity or two NaNs, and never a NaN.

    An infinite result stands for every finite number from the first that overflows.
    """
    with np.errstate(all="ignore"):
        error = abs(result - exact) / unit
        if (error < math.inf).all():
            return error
        overflow = 2.0 ** math.frexp(xp.finfo(result.dtype).max)[1]
        short = (overflow - xp.sign(result) * exact).clip(0, None) / unit
        error = xp.where(xp.isinf(result), short, error)
        agree = (result == exact) | (xp.isnan(result) & xp.isnan(exact))
        return xp.where(agree, 0.0, xp.where(xp.isnan(error), math.inf, error))


def errors(bound: Bound, x: Array, result: Array, exact: Array, xp: Any = np) -> Array:
    """In the bound's ulps: 0 outside its range, and infinite for a zero of the wrong sign."""
    error = ulps(result, exact, bound.absolute / bound.ulps, xp)
    if (zero := exact == 0).any():
        error = xp.where(zero & (xp.signbit(result) != xp.signbit(exact)), math.inf, error)
    if (bound.start, bound.stop) == (-math.inf, math.inf):
        return error
    return xp.where((x < bound.start) | (x > bound.stop), 0.0, error)


def pairs(name: str, size: int, seed: int) -> list[np.ndarray]:
    """Arguments for pow or atan2, in four kinds: few random bits give a result that is hard."""
    rng, part = np.random.default_rng(seed), max(1, size // 4)

    def anything() -> np.ndarray:
        return rng.integers(2**32, size=part, dtype=np.uint32).view(np.float32)

    def between(low: float, high: float) -> np.ndarray:
        return rng.uniform(low, high, part).astype(np.float32)

    with np.errstate(all="ignore"):
        if name == "pow":  # Any result, from any base and from one near 1; and whole exponents.
            bases = abs(anything()), 1 + between(-0.5, 1) * 2 ** np.minimum(between(-24, 24), 0)
            kinds = [(x, between(-152, 130) / np.log2(x)) for x in bases]
            kinds.append((between(-20, 20), np.rint(between(-40, 40))))
        else:  # Any angle, at any scale; and slopes near 1.
            x = anything()
            kinds = [(x * np.tan(between(-1.6, 1.6)), x), (x * between(-1.1, 1.1), x)]
            kinds.append((between(-4, 4), between(-4, 4)))
    return [np.concatenate(column) for column in zip(*kinds, (anything(), anything()), strict=True)]
