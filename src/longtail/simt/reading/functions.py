"""The functions of Python, math, NumPy and SciPy that compiled code can call."""

import functools
import inspect
import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from longtail.simt import library, rules
from longtail.simt.rules import Refusal, Value, operate, select
from longtail.simt.scalar import fma
from longtail.simt.tree import BOOL, F32, I32, U64, Const, Expr

_LONGEST_PRODUCT = 8  # for floats: beyond it, the roundings add up to more than pow's error
_IN_SCIPY = {"erf": "erf", "erfc": "erfc", "gammaln": "lgamma"}

# What to write for those that are not built in. None of these loses digits by cancellation.
INSTEAD = {
    "sinh(x)": "(math.expm1(x) - math.expm1(-x)) / 2",
    "cosh(x)": "(math.exp(x) + math.exp(-x)) / 2",
    "asin(x)": "math.atan2(x, math.sqrt((1 - x) * (1 + x)))",
    "acos(x)": "math.atan2(math.sqrt((1 - x) * (1 + x)), x)",
    "atanh(x)": "(math.log1p(x) - math.log1p(-x)) / 2",
    "hypot(x, y)": "math.sqrt(x * x + y * y)",
    "cbrt(x)": "math.copysign(abs(x) ** (1 / 3), x)",
    "fmod(x, y)": "math.copysign(abs(x) % abs(y), x)",
    "factorial(n)": "math.exp(math.lgamma(n + 1))",
    "divmod(a, b)": "a // b, a % b",
}


class Builtin(NamedTuple):
    build: Callable[..., Expr]  # At least one of its arguments is not a Python number.
    arity: tuple[int, ...] = (1,)  # the count of arguments, or the least and the most


def power(base: Value, exponent: Value) -> Expr:
    if isinstance(exponent, int) and exponent == 1:
        return rules.typed(base)
    is_whole = not rules.is_float(base) and not rules.is_float(exponent)
    if isinstance(exponent, int) and 0 <= exponent <= (64 if is_whole else _LONGEST_PRODUCT):
        factor = rules.unify([base, 1])[0]
        factors = [factor] * exponent or [rules.constant(1, factor.type)]
        return functools.reduce(partial(operate, "*"), factors)
    if is_whole and base == -1:
        return select(rules.convert(operate("&", exponent, 1), BOOL), -1, 1)
    if is_whole and (isinstance(exponent, Expr) or exponent > 0):
        raise Refusal(
            "an integer's exponent must be a constant up to 64: make the base a float, as in "
            "2.0 ** k or float(n) ** k, or use 1 << k"
        )
    if exponent == 2:
        return power(rules.as_float(base), 2)
    return library.call("pow", base, exponent)


def remainder(dividend: Value, divisor: Value) -> Expr:
    args = rules.unify([dividend, divisor])
    if not rules.is_float(args[0]):
        return operate("%", *args)
    exact = library.template_of("remainder", module="remainder")
    return rules.convert(exact._call(args), args[0].type)


def _rounded(name: str, value: Expr) -> Expr:
    return operate(name, value) if rules.is_float(value) else value


def _integer(name: str | None, value: Expr) -> Expr:
    """Python's roundings give integers, unlike NumPy's."""
    if value.type == U64:
        raise Refusal("no signed type holds every uint64: leave it as it is, or use np.int64(n)")
    if not rules.is_float(value):  # Signed, so that `int(a) - int(b)` can be negative.
        return rules.convert(value, np.result_type(value.type, I32))
    value = rules.convert(value, F32)
    return rules.Truncation(I32, "convert", (operate(name, value) if name else value,))


def _first_extreme(name: str, *values: Value) -> Expr:
    return functools.reduce(partial(operate, name), rules.unify(values))


def _extreme(name: str, *values: Value) -> Expr:
    """NumPy's, which is NaN if either is. Python's is NaN only if the first is."""
    first, second = sorted(rules.unify(values), key=lambda value: isinstance(value, Const))
    result = operate(name, first, second)
    if not rules.is_float(second) or (isinstance(second, Const) and not math.isnan(second.value)):
        return result
    return select(operate("isnan", second), second, result)


def _clip(value: Value, low: Value | None, high: Value | None) -> Expr:
    value = rules.unify([arg for arg in (value, low, high) if arg is not None])[0]
    value = value if low is None else _extreme("max", value, low)
    return value if high is None else _extreme("min", value, high)


def _where(condition: Value, then: Value, otherwise: Value) -> Expr:
    return select(rules.convert(condition, BOOL), then, otherwise)


def _sign(value: Expr) -> Expr:
    rest: Expr = rules.constant(0, value.type)
    if rules.is_float(value):
        rest = select(operate("isnan", value), math.nan, rest)
    if value.type.kind != "u":
        rest = select(operate("<", value, 0), -1, rest)
    return select(operate(">", value, 0), 1, rest)


def _log(value: Value, base: Value | None = None) -> Expr:
    if base is None or base in (2, 10):
        return library.call("log" if base is None else "log2" if base == 2 else "log10", value)
    if not isinstance(base, Expr) and (base <= 0 or base == 1):
        raise Refusal(f"a logarithm's base must be positive and not 1, but it is {base}")
    logs = (library.call("log", rules.promote(v, F32)) for v in (value, base))
    return rules.convert(operate("/", *logs), rules.unify([value, base, 1.0])[0].type)


def _from_library(name: str) -> Builtin:
    return Builtin(partial(library.call, name), (2,) if name in ("pow", "atan2") else (1,))


_BUILTINS: dict[Any, Builtin] = {
    **{function: _from_library(name) for function, name in library.NAMES.items()},
    **{
        getattr(module, name): Builtin(partial(operate, name), (2 if name == "copysign" else 1,))
        for name in ("sqrt", "copysign", "isnan", "isinf", "isfinite")
        for module in (math, np)
    },
    **dict.fromkeys((abs, np.abs, np.fabs, math.fabs), Builtin(partial(operate, "abs"))),
    **{f: Builtin(partial(_rounded, f.__name__)) for f in (np.floor, np.ceil, np.trunc, np.rint)},
    **{f: Builtin(partial(_integer, f.__name__)) for f in (math.floor, math.ceil, math.trunc)},
    **{f: Builtin(partial(_first_extreme, f.__name__), (2, sys.maxsize)) for f in (min, max)},
    **dict.fromkeys((pow, np.power), Builtin(power, (2,))),
    math.pow: Builtin(lambda base, exponent: power(rules.as_float(base), exponent), (2,)),
    math.log: Builtin(_log, (1, 2)),
    round: Builtin(partial(_integer, "rint")),
    int: Builtin(partial(_integer, None)),
    float: Builtin(lambda value: rules.promote(value, F32)),
    fma: Builtin(partial(operate, "fma"), (3,)),
    np.minimum: Builtin(partial(_extreme, "min"), (2,)),
    np.maximum: Builtin(partial(_extreme, "max"), (2,)),
    np.clip: Builtin(_clip, (3,)),
    np.where: Builtin(_where, (3,)),
    np.sign: Builtin(_sign),
    np.square: Builtin(lambda value: power(value, 2)),
    np.remainder: Builtin(remainder, (2,)),
}


def find(function: Any) -> Builtin | None:
    special = sys.modules.get("scipy.special")  # Whoever calls it has imported it.
    for scipy_name, builtin_name in _IN_SCIPY.items():
        if special and function is getattr(special, scipy_name):
            return _from_library(builtin_name)
    return next((builtin for known, builtin in _BUILTINS.items() if known is function), None)


def advice(function: Any) -> str:
    """For a call to something that is not built in."""
    is_python = inspect.isfunction(function)
    name = "" if is_python else getattr(function, "__name__", "").replace("arc", "a")
    for call, formula in INSTEAD.items():
        if call.startswith(f"{name}("):
            return f"for {call}, write `{formula}`"
    names = {"simt.fma" if known is fma else known.__name__ for known in _BUILTINS}
    listed = ", ".join(sorted(names - {"absolute", "fabs", "arctan", "arctan2", "power"}))
    first = "if it is yours, decorate it with @simt.function; " if is_python else ""
    return f"{first}the built-in functions, from Python, math or NumPy, are {listed}"
