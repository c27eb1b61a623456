"""Reading expressions: Python syntax in, typed tree out."""

import ast
import functools
import operator
import warnings
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from longtail.simt import rules
from longtail.simt.reading import functions
from longtail.simt.rules import Refusal, Value
from longtail.simt.source import Source
from longtail.simt.tree import BOOL, Expr, Table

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
_BY_FUNCTION = {"**": functions.power, "%": functions.remainder}
_NO_COMPLEX = "complex numbers are not supported: keep the two parts in two variables"
_NAME_IT = "give the value a plain name above the function"
_UNDERFLOW = 2.0**-150


class Callee:
    """Something that compiled code can call."""

    def _call(self, args: Sequence[Value | Table], /, **keywords: Value | Table) -> Expr:
        raise NotImplementedError


class ExpressionReader:
    """Types the expressions of one function. `read_local` resolves its own names."""

    def __init__(self, source: Source, read_local: Callable[[str], Expr | Table]) -> None:
        self.source, self.read_local = source, read_local

    def value(self, node: ast.expr) -> Value:
        found = self.anything(node)
        if isinstance(found, complex):
            raise self.source.error(node.lineno, _NO_COMPLEX)
        if not isinstance(found, Value):
            raise self.source.error(node.lineno, f"`{ast.unparse(node)}` is not a number")
        if isinstance(found, float) and 0 < abs(found) <= _UNDERFLOW:
            # Not refused, as release 1 compiled it.
            message = f"{found!r} is 0 in float32: for a tiny number, use 1e-37 or more"
            warnings.warn_explicit(message, RuntimeWarning, self.source.file, node.lineno)
        return found

    def condition(self, node: ast.expr) -> Expr:
        if isinstance(node, ast.BoolOp):
            return self._join(node, [self.condition(operand) for operand in node.values])
        return rules.convert(self.value(node), BOOL)

    def anything(self, node: ast.expr) -> Any:
        """A value, a table, or an outer Python object such as a module or a function."""
        try:
            found = rules.number(getattr(self, f"_read_{type(node).__name__.lower()}")(node))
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
            return _BY_FUNCTION.get(name, functools.partial(rules.operate, name))(*args)
        return _fold(fold, numbers)

    def _read_constant(self, node: ast.Constant) -> Any:
        return node.value

    def _read_tuple(self, node: ast.Tuple) -> Any:
        raise Refusal(
            "a tuple is not supported here: a function returns one value, and a table is "
            "defined outside it"
        )

    def _read_name(self, node: ast.Name) -> Any:
        if node.id in self.source.locals:
            return self.read_local(node.id)
        return self.source.outer[node.id]

    def _read_attribute(self, node: ast.Attribute) -> Any:
        owner = self.anything(node.value)
        if not isinstance(owner, ModuleType) or not hasattr(owner, node.attr):
            advice = "use len(...)" if isinstance(owner, Table) else _NAME_IT
            advice = (
                "docs/simt.md lists what a number can do" if isinstance(owner, Expr) else advice
            )
            raise Refusal(f"`{ast.unparse(node)}` is not a member of a module: {advice}")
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
        if any(type(op) not in _OPERATORS for op in node.ops):
            raise Refusal("`in` and `is` are not supported: compare with ==, and join with `or`")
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
        return rules.lookup(self.table(base), [self.value(index) for index in indices])

    def table(self, node: ast.expr) -> Table:
        table = self.anything(node)
        if not isinstance(table, Table):
            raise Refusal(f"`{ast.unparse(node)}` is not a table: {_NAME_IT}")
        return table

    def _read_call(self, node: ast.Call) -> Any:
        is_view = isinstance(node.func, ast.Attribute) and node.func.attr == "view"
        callee = None if is_view else self.anything(node.func)
        if isinstance(callee, Callee):
            keywords = {word.arg or "**": self._argument(word.value) for word in node.keywords}
            return callee._call([self._argument(arg) for arg in node.args], **keywords)
        if node.keywords:
            raise Refusal(f"`{ast.unparse(node.func)}` takes no keyword here: pass it by position")
        if isinstance(node.func, ast.Attribute) and is_view:
            self._check_arity(node, 1)
            target = rules.as_type(self.anything(node.args[0]))
            return rules.view(rules.typed(self.value(node.func.value)), target)
        if callee is len:
            self._check_arity(node, 1)
            return len(self.table(node.args[0]).values)
        if callee is float and len(node.args) == 1 and isinstance(node.args[0], ast.Constant):
            return _fold(float, [node.args[0].value])  # as in float("inf")
        if callee is complex:
            raise Refusal(_NO_COMPLEX)
        if builtin := functions.find(callee):
            return self._builtin(node, callee, builtin)
        if callee in (np.finfo, np.iinfo):
            raise Refusal(f"cannot call `{ast.unparse(node.func)}`: {_NAME_IT}")
        if isinstance(callee, type):
            target = rules.as_type(callee)
            self._check_arity(node, 1)
            return rules.convert(self.value(node.args[0]), target)
        raise Refusal(f"cannot call `{ast.unparse(node.func)}`: {functions.advice(callee)}")

    def _argument(self, node: ast.expr) -> Value | Table:
        found = self.anything(node)
        if not isinstance(found, Value | Table):
            raise Refusal(f"`{ast.unparse(node)}` is neither a number nor a table")
        return found

    def _builtin(self, node: ast.Call, callee: Any, builtin: functions.Builtin) -> Any:
        self._check_arity(node, *builtin.arity)
        args: list[Any] = [
            None if callee is np.clip and at and ast.unparse(arg) == "None" else self.value(arg)
            for at, arg in enumerate(node.args)
        ]
        if any(isinstance(arg, Expr) for arg in args):
            return builtin.build(*args)
        return _fold(callee, args)

    def _check_arity(self, node: ast.Call, least: int, most: int | None = None) -> None:
        if not least <= len(node.args) <= (most or least):
            name, count = ast.unparse(node.func), least if len(node.args) < least else most or least
            raise Refusal(f"`{name}` takes {count} argument(s) here, not {len(node.args)}")


def _fold(function: Callable[..., Any], numbers: Sequence[Any]) -> Any:
    """An operation on Python numbers alone is Python's own, and its result is weak again."""
    grows = function in (operator.pow, operator.lshift, pow) and isinstance(numbers[0], int)
    if grows and abs(numbers[1]) > 1024:
        raise Refusal(f"this constant is out of range, with {numbers[1]} for an exponent")
    try:
        with np.errstate(all="raise"):
            result = function(*numbers)
    except (ArithmeticError, TypeError, ValueError) as error:
        raise Refusal(f"cannot evaluate this constant: {error}") from None
    return result.item() if isinstance(result, np.generic | np.ndarray) else result
