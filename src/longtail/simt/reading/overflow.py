"""Python's integers never wrap, so `x / factorial` must not see the int32 that did.

Where a signed integer becomes a float unasked, the arithmetic that made it is redone in float32.
A variable on the way gets a float twin, and so does a callee. Integer results do not change.
"""

import dataclasses
import functools
from collections.abc import Callable
from weakref import WeakKeyDictionary

from longtail.simt import library, liveness, rewriting, rules, tree, walks
from longtail.simt.rules import Promotion, Truncation, operate
from longtail.simt.tree import F32, Assign, Block, Call, Const, Expr, Op, Routine, Statement, Var

_STEP = 2**16  # Adding a smaller constant is counting, which is taken not to overflow.
_PASSING = ("neg", "abs", "min", "max", "select", "convert")
_CHECKED = {
    "+": "integer_sum",
    "-": "integer_sum",
    "//": "integer_quotient",
    "%": "integer_remainder",
}
# For each routine whose integer result may overflow, how to get the one that returns a float.
_TWINS: WeakKeyDictionary[Routine, Callable[[], Routine]] = WeakKeyDictionary()


def guarded(routine: Routine, safe: set[Var]) -> Routine:
    """The routine as read, with its promotions worked out and its variables placed."""
    guard = _Guard(routine, safe)
    result = guard.rewritten(routine.type)
    returns = (s for s in walks.statements(routine.body) if isinstance(s, tree.Return))
    if any(guard.may_overflow(statement.value) for statement in returns):
        _TWINS[result] = functools.cache(lambda: _Guard(routine, safe).rewritten(F32))
    return result


class _Guard:
    def __init__(self, routine: Routine, safe: set[Var]) -> None:
        self.routine, self.new_name = routine, functools.cache(rewriting.Names(routine).name)
        self.unsafe: set[Var] = set()
        self.twins: dict[Var, Var] = {}
        every = walks.statements(routine.body)
        assignments = [s for s in every if isinstance(s, Assign) and s.target not in safe]
        while found := {s.target for s in assignments if self.may_overflow(s.value)} - self.unsafe:
            self.unsafe |= found

    def may_overflow(self, expr: Expr) -> bool:
        if expr.type.kind != "i":
            return False
        if isinstance(expr, Call):
            return expr.routine in _TWINS
        if not isinstance(expr, Op):
            return isinstance(expr, Var) and expr in self.unsafe
        if isinstance(expr, Truncation) or expr.name in ("*", "<<"):
            return True
        if expr.name in ("+", "-") and not any(map(_is_step, expr.args)):
            return True
        last = expr.args[-1]
        if expr.name == "%" and isinstance(last, Const) and last.value.bit_count() == 1:
            return False  # Wrapping keeps the low bits.
        if expr.name == "convert" and last.type.itemsize > expr.type.itemsize:
            return False  # The author asked for the low bits.
        return expr.name in (*_PASSING, *_CHECKED) and any(map(self.may_overflow, expr.args))

    def rewritten(self, type: tree.Type) -> Routine:
        routine, known = self.routine, -1
        while known < len(self.twins):  # A twin's assignments may call for more twins.
            known, body = len(self.twins), self._block(routine.body, type)
        if self.twins:  # An integer may have no reader left.
            body = liveness.pruned(body, lambda s: getattr(s, "target", None) not in self.twins)
        line = body.statements[0].line
        changed = [parameter for parameter in routine.parameters if parameter in self.twins]
        body.statements[:0] = [Assign(line, self.twins[p], rules.convert(p, F32)) for p in changed]
        walks.place_variables(body, routine.parameters)
        name = routine.name if type == routine.type else f"{routine.name}_as_float"
        return dataclasses.replace(routine, name=name, type=type, body=body)

    def _block(self, block: Block, result: tree.Type) -> Block:
        new: list[Statement] = []
        for old in block.statements:
            parts = {
                k: self._block(v, result) for k, v in vars(old).items() if isinstance(v, Block)
            }
            statement = dataclasses.replace(old, **parts)  # type: ignore[arg-type]
            if isinstance(statement, tree.Return):
                statement.value = rules.promote(statement.value, result)
            if isinstance(statement, Assign | tree.If | tree.While | tree.Return):
                statement.value = self._plain(statement.value)
            if isinstance(old, Assign) and (twin := self.twins.get(old.target)):
                is_read = twin in walks.variables_of(statement)
                held = Var(F32, self.new_name(f"new_{twin.name}")) if is_read else twin
                new += [Assign(old.line, held, self._float(old.value)), statement]
                new += [Assign(old.line, twin, held)] * is_read
            else:
                new.append(statement)
        return Block(new)

    def _plain(self, expr: Expr) -> Expr:
        if isinstance(expr, Promotion) and self.may_overflow(whole := expr.args[0]):
            value = self._float(whole)
            is_sum = isinstance(whole, Op) and whole.name in ("+", "-")
            return value if is_sum else operate("+", value, 0)  # No integer is -0.
        if not isinstance(expr, Op | tree.Lookup | Call):
            return expr
        args = tuple(map(self._plain, expr.args))
        if isinstance(expr, Op):
            return Op(expr.type, expr.name, args)
        return dataclasses.replace(expr, args=args)

    def _float(self, expr: Expr) -> Expr:
        """What the integer would be if it had no limit, rounded."""
        if isinstance(expr, Const):
            return rules.constant(expr.value, F32)
        if not self.may_overflow(expr):
            return rules.convert(self._plain(expr), F32)
        if isinstance(expr, Var):
            return self.twins.setdefault(expr, Var(F32, self.new_name(f"{expr.name}_as_float")))
        if isinstance(expr, Call):
            return Call(F32, _TWINS[expr.routine](), tuple(map(self._plain, expr.args)))
        assert isinstance(expr, Op)
        name, first = expr.name, expr.args[0]
        if isinstance(expr, Truncation):
            return operate("trunc", self._plain(first))
        if name == "select":
            return rules.select(self._plain(first), *map(self._float, expr.args[1:]))
        values = [self._float(arg) for arg in expr.args]
        if name == "convert":
            return values[0]
        if name == "<<":
            return operate("*", values[0], library.call("exp2", values[1]))
        if name in _CHECKED and not _is_shifted(expr):  # These would magnify a rounding.
            checked = library.template_of(_CHECKED[name], module="integers")
            (a, b), (a_value, b_value) = map(self._plain, expr.args), values
            if name == "-":
                b, b_value = operate("neg", b), operate("neg", b_value)
            return checked._call([a, a_value, b, b_value])
        return operate(name, *values)


def _is_step(expr: Expr) -> bool:
    return isinstance(expr, Const) and abs(expr.value) < _STEP


def _is_shifted(op: Op) -> bool:
    """Whether it is like `2 * k + 1`, in which nothing can cancel a rounded operand."""
    has_product = any(isinstance(arg, Op) and arg.name == "*" for arg in op.args)
    return op.name in ("+", "-") and has_product and any(map(_is_step, op.args))
