"""The typing rules: NumPy's for scalars, less everything that would produce a float64.

As in NumPy, a Python number is weak: it takes the type of the value that it meets. Where NumPy
would go to float64 for an integer that meets a float, the integer takes the float's type.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from longtail.simt import tree
from longtail.simt.tree import BOOL, F16, F32, I32, I64, TYPES, U16, U64, Const, Expr, Op, Type

Value = Expr | int | float

TYPE_NAMES = "np.float16, np.float32, np.int32, np.uint32, np.int64, np.uint64 or np.bool_"
_PREDICATES = (*tree.COMPARISONS, "isnan", "isinf", "isfinite")
# The kinds of operand that each operation takes: bool, int, unsigned, float.
_KINDS = {
    **dict.fromkeys(("+", "-", "*", "neg", "abs", "min", "max", "<", "<=", ">", ">="), "iuf"),
    **dict.fromkeys(("//", "%", "<<", ">>"), "iu"),
    **dict.fromkeys(("&", "|", "^", "~"), "biu"),
    **dict.fromkeys(("==", "!="), "biuf"),
}


class Refusal(Exception):
    """A broken rule; `reading` adds the file and line."""


class Promotion(Op):
    """A conversion from integer to float that the author did not spell as `np.float32(n)`."""


class Truncation(Op):
    """A conversion from float to Python's `int`, which has no limit."""


def as_type(candidate: Any) -> Type:
    if candidate is float or candidate is int:
        return F32 if candidate is float else I32
    if isinstance(candidate, type | np.dtype) and np.dtype(candidate) in TYPES:
        return np.dtype(candidate)
    name = getattr(candidate, "__name__", candidate)
    raise Refusal(f"the type {name} is not supported: use {TYPE_NAMES}")


def number(found: Any) -> Any:
    """A Python or NumPy number as a value. Anything else is left as it is."""
    if isinstance(found, bool):
        return Const(BOOL, found)
    if isinstance(found, float | int):
        return float(found) if isinstance(found, float) else int(found)
    if isinstance(found, np.generic):
        return Const(as_type(found.dtype), found.item())
    return found


def constant(number: int | float, type: Type) -> Const:
    if isinstance(number, int) and number.bit_length() > 128:
        raise Refusal(f"no type holds this integer of {number.bit_length():,} bits")
    if type.kind == "f":
        with np.errstate(over="ignore", under="ignore"):
            value = type.type(number)
        if np.isfinite(value) or not math.isfinite(number):
            return Const(type, float(value))
    elif type != BOOL and isinstance(number, int):
        limits = np.iinfo(type)
        if limits.min <= number <= limits.max:
            return Const(type, number)
    if type == BOOL:
        raise Refusal(f"bool cannot hold {number!r}: use True or False, or convert with int(...)")
    if type == F32:
        raise Refusal(f"float32 cannot hold {number!r}: use math.inf, or at most 3.4e38")
    advice = "np.int64(n)" if type.kind != "f" and isinstance(number, int) else "np.float32(x)"
    raise Refusal(f"{type} cannot hold {number!r}: convert the other value, as in {advice}")


def default_type(numbers: Sequence[int | float]) -> Type:
    """The type of Python numbers that meet no typed value."""
    if any(isinstance(number, float) for number in numbers):
        return F32
    if all(-(2**31) <= number < 2**31 for number in numbers):
        return I32
    return I64 if max(numbers) < 2**63 else U64


def typed(value: Value) -> Expr:
    return value if isinstance(value, Expr) else constant(value, default_type([value]))


def is_float(value: Value) -> bool:
    return value.type.kind == "f" if isinstance(value, Expr) else isinstance(value, float)


def as_float(value: Value) -> Value:
    if is_float(value):
        return value
    return promote(value, F32) if isinstance(value, Expr) else float(value)


def holds(type: Type, value: Value) -> bool:
    """Whether the value may become that type unasked: by widening, or from integer to float."""
    if type.kind == "f" and not (isinstance(value, Expr) and is_float(value)):
        return True
    if isinstance(value, Expr):
        return np.can_cast(value.type, type)
    is_integer = type != BOOL and isinstance(value, int)
    return is_integer and np.iinfo(type).min <= value <= np.iinfo(type).max


def expect(value: Value, type: Type, what: str) -> Expr:
    if not isinstance(value, Expr):
        return constant(value, type)
    if not holds(type, value):
        raise Refusal(f"{what} is {type}, but this value is {value.type}: use np.{type}(...)")
    return promote(value, type)


def common_type(values: Sequence[Value]) -> Type:
    types = [value.type for value in values if isinstance(value, Expr)]
    numbers = [value for value in values if not isinstance(value, Expr)]
    if numbers and all(type == BOOL for type in types):
        return default_type(numbers)
    type, floats = np.result_type(*types), [type for type in types if type.kind == "f"]
    if floats:
        return type if type in TYPES else np.result_type(*floats)
    if any(map(is_float, numbers)):
        return F32
    if type not in TYPES:
        names = " and ".join(sorted({str(type) for type in types}))
        raise Refusal(f"cannot mix {names}: convert one of them, as in np.int64(n)")
    return type


def unify(values: Sequence[Value]) -> list[Expr]:
    type = common_type(values)
    return [promote(v, type) if isinstance(v, Expr) else constant(v, type) for v in values]


def promote(value: Value, type: Type) -> Expr:
    """Convert unasked. `reading.overflow` then keeps a wrapped integer out of a float."""
    if isinstance(value, Expr) and (value.type.kind, type.kind) == ("i", "f"):
        value = Promotion(F32, "convert", (value,))
    return convert(value, type)


def convert(value: Value, type: Type) -> Expr:
    if not isinstance(value, Expr):
        if type == BOOL:
            return Const(BOOL, bool(value))
        truncates = type.kind != "f" and math.isfinite(value)
        return constant(int(value) if truncates else value, type)
    if value.type == type:
        return value
    if type == BOOL:
        return operate("!=", value, 0)
    if F16 in (value.type, type) and F32 not in (value.type, type):
        return convert(convert(value, F32), type)
    if isinstance(value, Const) and type == F32 and value.type == F16:
        return Const(F32, value.value)
    if value.type == BOOL:
        return select(value, constant(1, type), 0)
    return Op(type, "convert", (value,))


def view(value: Expr, type: Type) -> Expr:
    if value.type.itemsize != type.itemsize:
        raise Refusal(f"cannot view {value.type} as {type}: their sizes differ")
    if value.type == type:
        return value
    return Op(type, "view" if "f" in (value.type.kind, type.kind) else "convert", (value,))


def select(condition: Expr, then: Value, otherwise: Value) -> Expr:
    arms = unify([then, otherwise])
    return Op(arms[0].type, "select", (condition, *arms))


def operate(name: str, *values: Value) -> Expr:
    kinds = _KINDS.get(name, "f")
    if kinds == "f" and not any(map(is_float, values)):
        values = tuple(promote(value, F32) for value in values)
    args = unify(values)
    type = args[0].type
    if type.kind not in kinds or (type == U16 and name not in tree.COMPARISONS):
        is_quotient = name == "//" and type.kind == "f"
        advice = "use np.floor(x / y)" if is_quotient else "convert first, as in int(...)"
        raise Refusal(f"`{name}` is not defined for {type}: {advice}")
    if type == F16:
        wide = operate(name, *(convert(arg, F32) for arg in args))
        return wide if wide.type == BOOL else convert(wide, F16)
    if name == "abs" and type.kind == "u":
        return args[0]
    return Op(BOOL if name in _PREDICATES else type, name, tuple(args))


def table(name: str, values: Any) -> tree.Table:
    array = np.array(values, dtype=None if isinstance(values, np.ndarray) else object)
    if array.ndim not in (1, 2) or array.size == 0:
        raise Refusal(f"the table {name} must have one or two dimensions and not be empty")
    if array.dtype == object:
        numbers = list(array.flat)
        if not all(isinstance(number, int | float) for number in numbers):
            raise Refusal(f"the table {name} must be rectangular and hold only Python numbers")
        type = default_type(numbers)
        array = np.array([constant(n, type).value for n in numbers], type).reshape(array.shape)
    type = array.dtype.newbyteorder("=")
    if type not in TYPES or type == BOOL:
        raise Refusal(f"the table {name} is {type}: use .astype(np.float32) or a 32-bit integer")
    return tree.Table(name, array.astype(type))


def lookup(table: tree.Table, indices: Sequence[Value]) -> Expr:
    values = table.values
    if len(indices) != values.ndim:
        raise Refusal(f"{table.name} needs {values.ndim} indices, not {len(indices)}")
    args = tuple(_in_range(table, *pair) for pair in zip(indices, values.shape, strict=True))
    return tree.Lookup(values.dtype, table, args)


def _in_range(table: tree.Table, index: Value, size: int) -> Expr:
    """The index, clamped to the table unless it is plainly inside."""
    if isinstance(index, int):
        if not -size <= index < size:
            raise Refusal(f"index {index} is outside {table.name}, which has {size} entries")
        return constant(index % size, I32)
    if not isinstance(index, Expr) or index.type.kind not in "iu":
        raise Refusal(f"an index of {table.name} must be an integer: use np.int32(...)")
    if tree.is_below(index, size):
        return index
    if index.type == U16:
        index = convert(index, I32)
    if index.type.kind == "i":
        index = operate("max", index, 0)
    return operate("min", index, size - 1)
