"""The front end for expressions: Python syntax in, typed tree out."""

import ast
import functools
import math
import operator
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from longtail.simt import library, rules
from longtail.simt.rules import Refusal, Value
from longtail.simt.scalar import fma
from longtail.simt.source import Source
from longtail.simt.tree import BOOL, Const, Expr, Table

_OPERATORS: dict[type, tuple[str, Callable[..., Any]]] = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
    ast.Div: ("/", operator.truediv),
    ast.FloorDiv: ("//", operator.floordiv),
    ast.Mod: ("%", operator.mod),
    ast.Pow: ("**", operator.pow),
    ast.LShift: ("<<", operator.lshift),
    ast.RShift: (">>", operator.rshift),
    ast.BitAnd: ("&", operator.and_),
    ast.BitOr: ("|", operator.or_),
    ast.BitXor: ("^", operator.xor),
    ast.USub: ("neg", operator.neg),
    ast.Invert: ("~", operator.invert),
    ast.Lt: ("<", operator.lt),
    ast.LtE: ("<=", operator.le),
    ast.Gt: (">", operator.gt),
    ast.GtE: (">=", operator.ge),
    ast.Eq: ("==", operator.eq),
    ast.NotEq: ("!=", operator.ne),
}
_SHARED = ("sqrt", "floor", "ceil", "trunc", "copysign", "isnan", "isinf", "isfinite")
_FUNCTIONS: dict[Any, str] = {
    **{getattr(np, name): name for name in (*_SHARED, "rint", "abs")},
    # Python's floor, ceil and trunc return integers, unlike NumPy's.
    **{getattr(math, name): name for name in _SHARED if name not in ("floor", "ceil", "trunc")},
    **{abs: "abs", np.fabs: "abs", math.fabs: "abs", min: "min", max: "max", fma: "fma"},
    **library.NAMES,
}
_ARITY = {"copysign": 2, "pow": 2, "atan2": 2, "fma": 3}


class Callee:
    """Something that compiled code can call."""

    def _call(self, args: Sequence[Value | Table]) -> Expr:
        raise NotImplementedError


class ExpressionReader:
    """Types the expressions of one function. `read_local` resolves its own names."""

    def __init__(self, source: Source, read_local: Callable[[str], Expr | Table]) -> None:
        self.source, self.read_local = source, read_local

    def value(self, node: ast.expr) -> Value:
        found = self.anything(node)
        if not isinstance(found, Value):
            raise self.source.error(node.lineno, f"`{ast.unparse(node)}` is not a number")
        return found

    def condition(self, node: ast.expr) -> Expr:
        if isinstance(node, ast.BoolOp):
            return self._join(node, [self.condition(operand) for operand in node.values])
        return rules.convert(self.value(node), BOOL)

    def anything(self, node: ast.expr) -> Any:
        """A value, a table, or an outer Python object such as a module or a function."""
        try:
            found = getattr(self, f"_read_{type(node).__name__.lower()}")(node)
            if isinstance(found, bool):
                return Const(BOOL, found)
            if isinstance(found, float | int):
                return float(found) if isinstance(found, float) else int(found)
            if isinstance(found, np.generic):
                return Const(rules.as_type(found.dtype), found.item())
            if isinstance(found, np.ndarray | tuple | list):
                return rules.table(ast.unparse(node).rpartition(".")[2], found)
        except (Refusal, ArithmeticError) as error:
            raise self.source.error(node.lineno, str(error)) from None
        return found

    def operate(self, op: ast.AST, *args: Value) -> Any:
        if type(op) not in _OPERATORS:
            raise Refusal(f"the operator {type(op).__name__} is not supported")
        name, fold = _OPERATORS[type(op)]
        numbers = [arg for arg in args if not isinstance(arg, Expr)]
        if len(numbers) < len(args):
            return rules.power(*args) if name == "**" else rules.operate(name, *args)
        if name in ("**", "<<") and abs(numbers[1]) > 1024:
            raise Refusal(f"the constant {numbers[0]} {name} {numbers[1]} is out of range")
        return _fold(fold, numbers)

    def _read_constant(self, node: ast.Constant) -> Any:
        return node.value

    def _read_tuple(self, node: ast.Tuple) -> Any:
        raise Refusal("a tuple is not supported here: use one value, or a table defined outside")

    def _read_name(self, node: ast.Name) -> Any:
        if node.id in self.source.locals:
            return self.read_local(node.id)
        return self.source.outer[node.id]

    def _read_attribute(self, node: ast.Attribute) -> Any:
        owner = self.anything(node.value)
        if not isinstance(owner, ModuleType) or not hasattr(owner, node.attr):
            raise Refusal(f"`{ast.unparse(node)}` is not a member of a module")
        return getattr(owner, node.attr)

    def _read_binop(self, node: ast.BinOp) -> Any:
        return self.operate(node.op, self.value(node.left), self.value(node.right))

    def _read_unaryop(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return rules.operate("~", self.condition(node.operand))
        operand = self.value(node.operand)
        return operand if isinstance(node.op, ast.UAdd) else self.operate(node.op, operand)

    def _read_boolop(self, node: ast.BoolOp) -> Expr:
        operands = [rules.typed(self.value(operand)) for operand in node.values]
        if any(operand.type != BOOL for operand in operands):
            raise Refusal("outside a condition, `and` and `or` need booleans: compare first")
        return self._join(node, operands)

    def _join(self, node: ast.BoolOp, operands: list[Expr]) -> Expr:
        name = "&" if isinstance(node.op, ast.And) else "|"
        return functools.reduce(functools.partial(rules.operate, name), operands)

    def _read_compare(self, node: ast.Compare) -> Expr:
        operands = [self.value(operand) for operand in (node.left, *node.comparators)]
        links = [
            rules.convert(self.operate(op, left, right), BOOL)
            for op, left, right in zip(node.ops, operands, operands[1:], strict=False)
        ]
        return functools.reduce(functools.partial(rules.operate, "&"), links)

    def _read_ifexp(self, node: ast.IfExp) -> Expr:
        condition = self.condition(node.test)
        return rules.select(condition, self.value(node.body), self.value(node.orelse))

    def _read_subscript(self, node: ast.Subscript) -> Expr:
        indices: list[ast.expr] = []
        base: ast.expr = node
        while isinstance(base, ast.Subscript):  # T[i][j] is T[i, j]
            indices[:0] = base.slice.elts if isinstance(base.slice, ast.Tuple) else [base.slice]
            base = base.value
        return rules.lookup(self._table(base), [self.value(index) for index in indices])

    def _table(self, node: ast.expr) -> Table:
        table = self.anything(node)
        if not isinstance(table, Table):
            raise Refusal(f"`{ast.unparse(node)}` is not a table")
        return table

    def _read_call(self, node: ast.Call) -> Any:
        if node.keywords:
            raise Refusal("keyword arguments are not supported: pass them by position")
        if isinstance(node.func, ast.Attribute) and node.func.attr == "view":
            self._check_arity(node, 1)
            target = rules.as_type(self.anything(node.args[0]))
            return rules.view(rules.typed(self.value(node.func.value)), target)
        callee = self.anything(node.func)
        if isinstance(callee, Callee):
            return callee._call([self._argument(arg) for arg in node.args])
        if callee is len:
            self._check_arity(node, 1)
            return len(self._table(node.args[0]).values)
        if isinstance(callee, type):
            target = rules.as_type(callee)
            self._check_arity(node, 1)
            return rules.convert(self.value(node.args[0]), target)
        name = next((name for known, name in _FUNCTIONS.items() if known is callee), None)
        if name is None:
            known = ", ".join(sorted(set(_FUNCTIONS.values())))
            raise Refusal(
                f"cannot call `{ast.unparse(node.func)}`: decorate it with @simt.function, "
                f"or use one of {known} (from NumPy, but for min, max and simt.fma)"
            )
        return self._builtin(node, callee, name)

    def _argument(self, node: ast.expr) -> Value | Table:
        found = self.anything(node)
        if not isinstance(found, Value | Table):
            raise Refusal(f"`{ast.unparse(node)}` is neither a number nor a table")
        return found

    def _builtin(self, node: ast.Call, callee: Callable[..., Any], name: str) -> Any:
        args = [self.value(arg) for arg in node.args]
        chained = name in ("min", "max")
        self._check_arity(node, max(2, len(args)) if chained else _ARITY.get(name, 1))
        if not any(isinstance(arg, Expr) for arg in args):
            return _fold(callee, args)
        if chained:
            return functools.reduce(functools.partial(rules.operate, name), rules.unify(args))
        return (library.call if name in library.MODULES else rules.operate)(name, *args)

    def _check_arity(self, node: ast.Call, count: int) -> None:
        if len(node.args) != count:
            name = ast.unparse(node.func)
            raise Refusal(f"`{name}` takes {count} argument(s) here, not {len(node.args)}")


def _fold(function: Callable[..., Any], numbers: Sequence[Any]) -> Any:
    """An operation on Python numbers alone is Python's own, and its result is weak again."""
    try:
        with np.errstate(all="raise"):
            result = function(*numbers)
    except (ArithmeticError, TypeError, ValueError) as error:
        raise Refusal(f"cannot evaluate this constant: {error}") from None
    return result.item() if isinstance(result, np.generic) else result
