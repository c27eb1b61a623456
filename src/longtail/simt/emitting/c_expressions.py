"""Expressions as C, with the helper functions and the tables that they turn out to need."""

import math
from typing import Any

import numpy as np

from longtail.simt import tree, walks
from longtail.simt.emitting import c_targets
from longtail.simt.emitting.c_targets import DEVICE_CASTS, TARGETS, type_name
from longtail.simt.emitting.c_text import INDENT, MATH, Code, Names, atom, call, definition, operand
from longtail.simt.tree import BOOL, F16, F32, U32, Expr, Routine, Type

_LOGICAL = {"&": "&&", "|": "||", "^": "!=", "~": "!"}
_SPELLING = {"//": "/", "neg": "-"}
_CHOICES = ("select", "min", "max")  # Their result is one of their operands.
_ANY_INT = ("isnan", "isinf", "isfinite", "select")  # In C, their "true" need not be 1.


class ExpressionWriter:
    def __init__(self, target: str) -> None:
        if target not in TARGETS:
            raise ValueError(f"target must be one of {', '.join(TARGETS)}, not {target!r}")
        self.target = TARGETS[target]
        self.uses_half = False
        self._needs: set[str] = set()  # the target's intrinsics
        self._globals = Names("lt_")
        self._helpers: dict[str, str] = {}
        self._locals = Names()
        self._tables: dict[str, tree.Table] = {}

    def headers(self) -> str:
        """For all that has been written so far."""
        extra = dict.fromkeys(self.target.intrinsics[name][1] for name in sorted(self._needs))
        return self.target.headers + "".join(extra) + self.target.half_headers * self.uses_half

    def name(self, routine: Routine, suffix: str = "") -> str:
        return self._globals((routine, suffix), routine.name + suffix)

    def type(self, type: Type) -> str:
        self.uses_half |= type == F16
        return type_name(type)

    def intrinsic(self, name: str, *args: str) -> str:
        self._needs.add(name)
        return self.target.intrinsics[name][0].format(*args)

    def _note(self) -> str:
        """The parameter through which a routine tells of a loop that reached its cap."""
        return self._locals(tree.Cap, "capped")

    def _table(self, name: str, table: tree.Table) -> list[str]:
        values = _table_values(table)
        shape = "".join(f"[{size}]" for size in values.shape)
        rows = [
            ", ".join(self._number(values.dtype, number) for number in row)
            for row in np.atleast_2d(values).tolist()
        ]
        rows = [f"{INDENT}{{{row}}}," if values.ndim == 2 else INDENT + row for row in rows]
        return [f"{self.target.table} {self.type(values.dtype)} {name}{shape} = {{", *rows, "};"]

    def _code(self, expr: Expr, *, may_be_chosen: bool = True) -> Code:
        match expr:
            case tree.Const(value=0) if expr.type.kind == "f" and may_be_chosen:
                return self._zero(expr)
            case tree.Const():
                return self._number(expr.type, expr.value), None
            case tree.Var() | tree.Counter():
                return self._locals(expr.name, expr.name), None
        passes_on = not isinstance(expr, tree.Op) or expr.name in _CHOICES
        args = [self._code(arg, may_be_chosen=passes_on) for arg in expr.args]
        if isinstance(expr, tree.Call):
            note = [(self._note(), None)] if walks.caps(expr.routine) else []
            return call(self.name(expr.routine), [*args, *note])
        if isinstance(expr, tree.Op):
            return self._operation(expr, args)
        name = self._locals(expr.table.key, expr.table.name)
        self._tables[name] = expr.table
        read = name + "".join(f"[{index}]" for index, _ in args), None
        held = _table_values(expr.table).dtype
        return read if held == expr.type else self._cast("view", held, expr.type, read)

    def _zero(self, zero: tree.Const) -> Code:
        if not self.target.zero:
            return self._number(zero.type, zero.value), None
        name = self._globals("zero", "zero")
        self._helpers[name] = self.target.zero.format(name)
        code = "-" * (math.copysign(1, zero.value) < 0) + name, None
        return code if zero.type == F32 else self._cast("convert", F32, zero.type, code)

    def _number(self, type: Type, value: Any) -> str:
        if type == BOOL:
            return str(value).lower()
        if type == F16:
            return self._cast("convert", F32, F16, (self._number(F32, value), None))[0]
        if type == F32 and math.isfinite(value):
            # Not `str`, whose choice between the two depends on NumPy's version.
            if value == 0 or 1e-4 <= abs(value) < 1e6:
                return np.format_float_positional(np.float32(value), trim="0") + "f"
            return np.format_float_scientific(np.float32(value), trim="-") + "f"
        if type == F32:
            bits = self._number(U32, int(np.float32(value).view(np.uint32)))
            return self._cast("view", U32, F32, (bits, None))[0]
        if type.kind == "i" and value == np.iinfo(type).min:  # C has no literal for it
            return f"({self._number(type, value + 1)} - 1)"
        digits = hex(value) if type.kind == "u" and value > 0xFFF else str(value)
        return digits + "u" * (type.kind == "u") + "ll" * (type.itemsize == 8)

    def _operation(self, expr: tree.Op, args: list[Code]) -> Code:
        name, type = expr.name, expr.args[0].type
        if name in ("convert", "view"):
            return self._cast(name, type, expr.type, args[0])
        if name == "all":
            return (self.intrinsic("all", args[0][0]), None) if self.target.kernel else args[0]
        if name == "select":
            test, then, otherwise = (operand(arg, "?") for arg in args)
            return f"{test} ? {then} : {otherwise}", "?"
        helper = c_targets.arithmetic_helper(name, type)
        if helper and not _is_plain(expr):
            return call(self._helper(*helper, [type] * len(args), type), args)
        if name == "copysign" and self.target.copysign:
            return call(self._helper(name, self.target.copysign, [F32, F32], F32), args)
        if name in MATH:
            return call(MATH[name], args)
        symbol = (_LOGICAL if type == BOOL else _SPELLING).get(name, name)
        if len(args) == 1:
            return symbol + atom(args[0]), None
        if type == BOOL and symbol in ("==", "!="):
            args = [_as_bool(*pair) for pair in zip(expr.args, args, strict=True)]
        left, right = operand(args[0], symbol, first=True), operand(args[1], symbol)
        return f"{left} {symbol} {right}", symbol

    def _cast(self, name: str, source: Type, target: Type, arg: Code) -> Code:
        to = self.type(target)
        self.type(source)
        builtin = DEVICE_CASTS.get((name, source.name, target.name))
        if builtin and self.target.kernel:
            return call(builtin, [arg])
        if name == "view":
            body = f"{to} result;\nmemcpy(&result, &a, sizeof result);\nreturn result;"
            return call(self._helper(f"view_{source}_as_{target}", body, [source], target), [arg])
        if source == F32 and target != F16:
            limits = np.iinfo(target)
            ends = self._number(target, limits.min), self._number(target, limits.max)
            body = c_targets.saturating_body(target, *ends)
            return call(self._helper(f"to_{target}", body, [source], target), [arg])
        return f"({to}){atom(arg)}", None

    def _helper(self, wanted: str, body: str, types: list[Type], result: Type) -> str:
        name = self._globals(wanted, wanted)
        parameters = [f"{self.type(type)} {p}" for type, p in zip(types, "ab", strict=False)]
        head = f"{self.target.function} {self.type(result)} {name}"
        self._helpers[name] = definition(head, parameters, body.splitlines())
        return name


def _as_bool(expr: Expr, code: Code) -> Code:
    is_any_int = isinstance(expr, tree.Op) and expr.name in _ANY_INT
    return (f"(bool){atom(code)}", None) if is_any_int else code


def _table_values(table: tree.Table) -> np.ndarray:
    """Halves, infinities and NaN have no portable constant initialiser, so they go as bits."""
    values = table.values
    if values.dtype == F16 or not np.isfinite(values).all():
        return values.view(f"u{values.itemsize}")
    return values


def _is_plain(expr: tree.Op) -> bool:
    """Whether what is known of the right operand makes C's own operator right."""
    right, unsigned = expr.args[-1], expr.type.kind == "u"
    if expr.name == ">>" or (expr.name == "<<" and unsigned):
        return tree.is_below(right, 8 * expr.type.itemsize)
    divides = expr.name in ("//", "%") and unsigned
    return divides and isinstance(right, tree.Const) and right.value != 0
