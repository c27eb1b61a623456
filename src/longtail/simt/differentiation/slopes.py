"""The chain rule for each operation and built-in function, on tangents."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from longtail.simt import library, rules
from longtail.simt.differentiation.tangents import ALWAYS, NEVER, ONE, ZERO, Tangent
from longtail.simt.reading.statements import Template
from longtail.simt.rules import Refusal, Value, operate, select
from longtail.simt.scalar import fma
from longtail.simt.tree import F32, SMALLEST_NORMAL, Call, Const, Expr, Op


def _tanh_slope(x: np.float32, result: np.float32) -> np.float32:
    """1 - tanh(x)^2, which would cancel far from 0."""
    if abs(result) < 0.5:
        return fma(-result, result, 1.0)
    small = np.exp(-2 * abs(x))
    return 4 * small / fma(small, small + 2, 1.0)


def _erf_slope(x: np.float32) -> np.float32:
    """exp(-x^2), scaled. exp would magnify the square's rounding error, so that is put back."""
    square = x * x
    rough = 2 / math.sqrt(math.pi) * np.exp(-square)
    return np.float32(0) if square > 128 else fma(-rough, fma(x, x, -square), rough)


def _atan2_tangent(y: np.float32, x: np.float32, dy: np.float32, dx: np.float32) -> np.float32:
    """(x dy - y dx) / (x^2 + y^2), without the squares, which could overflow."""
    steep = abs(y) > abs(x)
    large = y if steep else x
    ratio = (x if steep else y) / large
    across = ratio * dy - dx if steep else dy - ratio * dx
    return np.float32(0) if x == 0 and y == 0 else across / fma(ratio, ratio, 1.0) / large


def _pow_slope(x: np.float32, y: np.float32, result: np.float32) -> np.float32:
    """y x^(y - 1). Dividing the result by x is quicker, and avoids rounding y - 1."""
    lower = result / x
    if abs(result) >= SMALLEST_NORMAL and abs(lower) < np.inf:
        return y * lower
    return np.float32(0) if y == 0 else y * np.power(x, y - 1)


_template = functools.cache(Template)  # On first use, since it loads the maths that it calls.


def _call(function: Callable[..., Any], *args: Expr) -> Expr:
    return _template(function)._call(args)


def _add(a: Expr, b: Expr) -> Expr:
    return b if a == ZERO else a if b == ZERO else operate("+", a, b)


def _negate(a: Expr) -> Expr:
    return rules.constant(-a.value, F32) if isinstance(a, Const) else operate("neg", a)


def _subtract(a: Expr, b: Expr) -> Expr:
    return a if b == ZERO else _negate(b) if a == ZERO else operate("-", a, b)


def _multiply(a: Value, b: Value) -> Expr:
    a, b = rules.unify([a, b])
    return b if a == ONE else a if b == ONE else operate("*", a, b)


def _divide(a: Expr, b: Value) -> Expr:
    return operate("/", a, b)


def choose(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    if condition in (ALWAYS, NEVER) or then == otherwise:
        return otherwise if condition == NEVER else then
    if (then, otherwise) in ((ALWAYS, NEVER), (NEVER, ALWAYS)):
        return condition if then == ALWAYS else operate("~", condition)
    return select(condition, then, otherwise)


def _either(a: Expr, b: Expr) -> Expr:
    if ALWAYS in (a, b):
        return ALWAYS
    return b if a in (NEVER, b) else a if b == NEVER else operate("|", a, b)


def _times(tangent: Tangent, slope: Value) -> Expr:
    return choose(tangent.moves, _multiply(slope, tangent.value), ZERO)


def _sign(x: Expr) -> Expr:
    return select(operate(">", x, 0), ONE, select(operate("<", x, 0), -1.0, ZERO))


# For each function of one argument, the result's tangent from x, the result r and x's tangent d.
_UNARY: dict[str, Callable[[Expr, Expr, Expr], Expr]] = {
    "convert": lambda x, r, d: d,
    "neg": lambda x, r, d: _negate(d),
    "abs": lambda x, r, d: _multiply(_sign(x), d),
    "sqrt": lambda x, r, d: _divide(d, _multiply(2, r)),
    "exp": lambda x, r, d: _multiply(r, d),
    "expm1": lambda x, r, d: _multiply(library.call("exp", x), d),
    "exp2": lambda x, r, d: _multiply(_multiply(math.log(2), r), d),
    "log": lambda x, r, d: _divide(d, x),
    "log1p": lambda x, r, d: _divide(d, _add(ONE, x)),
    "log2": lambda x, r, d: _divide(_multiply(1 / math.log(2), d), x),
    "log10": lambda x, r, d: _divide(_multiply(1 / math.log(10), d), x),
    "sin": lambda x, r, d: _multiply(library.call("cos", x), d),
    "cos": lambda x, r, d: _multiply(_negate(library.call("sin", x)), d),
    "tan": lambda x, r, d: _multiply(operate("fma", r, r, ONE), d),
    "atan": lambda x, r, d: _call(_atan2_tangent, x, ONE, d, ZERO),
    "tanh": lambda x, r, d: _multiply(_call(_tanh_slope, x, r), d),
    "erf": lambda x, r, d: _multiply(_call(_erf_slope, x), d),
    "erfc": lambda x, r, d: _multiply(_negate(_call(_erf_slope, x)), d),
    "lgamma": lambda x, r, d: _multiply(library.call("digamma", x), d),
}
_STEPS = ("floor", "ceil", "trunc", "rint")


def has_rule(call: Call) -> bool:
    """Any other routine is differentiated from its tree."""
    return call.routine.library_name in (*_UNARY, "pow", "atan2")


def of(expr: Op | Call, result: Expr, tangents: Sequence[Tangent]) -> Tangent:
    """The tangent of a float operation, from those of its arguments. `result` is its value."""
    name, args = expr.name if isinstance(expr, Op) else str(expr.routine.library_name), expr.args
    if name in ("select", "min", "max"):
        if name == "select":
            condition, (then, otherwise) = args[0], tangents[1:]
        else:
            condition = operate("<" if name == "min" else ">", args[1], args[0])
            otherwise, then = tangents
        value = choose(condition, then.value, otherwise.value)
        return Tangent(value, choose(condition, then.moves, otherwise.moves))
    if name == "copysign":
        tangents = tangents[:1]
    moves = functools.reduce(_either, (tangent.moves for tangent in tangents))
    if moves == NEVER or name in _STEPS:
        return Tangent()
    if _keeps_zero(name, args):
        return Tangent(_chain(name, args, result, [_assumed(t, t.moves) for t in tangents]), moves)
    value = _chain(name, args, result, [_assumed(t, moves) for t in tangents])
    return Tangent(choose(moves, value, ZERO), moves)


def _keeps_zero(name: str, args: Sequence[Expr]) -> bool:
    """Whether the slopes are plainly finite, so that a tangent of 0 needs no protection."""
    scales = {"*": args, "/": args[1:]}.get(name, ())
    is_scaled = any(isinstance(arg, Const) and 0 < abs(arg.value) < math.inf for arg in scales)
    return is_scaled or name in ("+", "-", "neg", "convert", "abs", "copysign")


def _assumed(tangent: Tangent, tested: Expr) -> Tangent:
    return tangent._replace(moves=ALWAYS) if tangent.moves == tested != NEVER else tangent


def _chain(name: str, args: Sequence[Expr], result: Expr, tangents: Sequence[Tangent]) -> Expr:
    if name in _UNARY:
        return _UNARY[name](args[0], result, tangents[0].value)
    match name, args, tangents:
        case "+", _, (da, db):
            return _add(da.value, db.value)
        case "-", _, (da, db):
            return _subtract(da.value, db.value)
        case "*", (a, b), (da, db):
            return _add(_times(da, b), _times(db, a))
        case "fma", (a, b, _), (da, db, dc):
            return _add(_add(_times(da, b), _times(db, a)), dc.value)
        case "/", (_, b), (da, db):  # b's square would overflow long before the result.
            return _divide(_subtract(da.value, _times(db, result)), b)
        case "copysign", (a, b), (da,):
            return _times(da, _multiply(_sign(a), operate("copysign", ONE, b)))
        case "atan2", (y, x), (dy, dx):
            return _call(_atan2_tangent, y, x, dy.value, dx.value)
        case "pow", (x, y), (dx, dy):
            flat = operate("&", operate("==", x, 0), operate(">=", y, 0))
            by_y = select(flat, ZERO, _multiply(result, library.call("log", x)))
            return _add(_times(dx, _call(_pow_slope, x, y, result)), _times(dy, by_y))
    raise Refusal(f"`{name}` has no derivative: write it with other operations")
