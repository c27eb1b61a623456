"""Reading loops. A range with run-time bounds becomes a `while`."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from longtail.simt import rules, tree, walks
from longtail.simt.reading.expressions import ExpressionReader
from longtail.simt.reading.scope import Scope
from longtail.simt.rules import Refusal, Value, operate, select
from longtail.simt.source import names_in
from longtail.simt.tree import (
    FALSE,
    I32,
    I64,
    TRUE,
    U64,
    Assign,
    Block,
    Const,
    Expr,
    Statement,
    Table,
)

_LARGEST_CONSTANT_BOUND = 2**30  # so that a counter can step past its end


@dataclass
class _Exits:
    """The names that have a value at each way out of a loop's body."""

    no_break: tree.Var | None  # if the loop has an `else`
    breaks: list[set[str]] = field(default_factory=list)
    continues: list[set[str]] = field(default_factory=list)


class LoopReader:
    def __init__(
        self, scope: Scope, expressions: ExpressionReader,
        read_block: Callable[[Sequence[ast.stmt]], Block], max_iterations: int,
    ) -> None:  # fmt: skip
        self.scope, self.expressions, self.read_block = scope, expressions, read_block
        self.max_iterations = max_iterations
        self.open: list[_Exits] = []
        self.positions: set[tree.Var] = set()  # in run-time ranges; they never wrap

    def jump(self, node: ast.Break | ast.Continue) -> list[Statement]:
        exits, jump = self.open[-1], tree.Jump(node.lineno, ast.unparse(node))
        (exits.breaks if jump.kind == "break" else exits.continues).append(set(self.scope.assigned))
        if jump.kind == "break" and exits.no_break:
            return [Assign(node.lineno, exits.no_break, FALSE), jump]
        return [jump]

    def loop(self, node: ast.For | ast.While) -> list[Statement]:
        scope = self.scope
        flag = scope.hold(node.lineno, "no_break", TRUE) if node.orelse else None
        before, fixed = set(scope.assigned), scope.fixed
        exits = _Exits(flag.target if flag else None)
        statements, loop = self._while(node) if isinstance(node, ast.While) else self._for(node)
        self.open.append(exits)
        loop.body.statements += self.read_block(node.body).statements
        self.open.pop()
        scope.fixed = fixed

        # The ways to end without a `break`.
        if isinstance(loop, tree.For) and loop.counter.values:
            ends = exits.continues + [scope.assigned] * walks.falls_through(loop.body)
        else:
            ends = [] if isinstance(loop, tree.While) and loop.value == TRUE else [before]
        scope.assigned = set.intersection(*ends) if ends else before
        statements.append(loop)
        if flag:
            if not walks.falls_through(Block([loop])):
                raise scope.source.error(node.orelse[0].lineno, "no lane can reach this line")
            otherwise = self.read_block(node.orelse)
            ends = [scope.assigned] * (bool(ends) and walks.falls_through(otherwise))
            if exits.breaks:
                statements[-1:] = flag, loop, tree.If(node.lineno, flag.target, otherwise, Block())
            else:
                statements += otherwise.statements
        scope.assigned = set.intersection(*(ends + exits.breaks or [before]))
        return statements

    def _capped(self, line: int, condition: Expr, body: list[Statement]) -> tree.While:
        cap = tree.Cap(self.scope.source.file, line, self.max_iterations)
        return tree.While(line, condition, Block(body), cap)

    # Each of these gives the statements before a loop, and the loop with the start of its body.

    def _while(self, node: ast.While) -> tuple[list[Statement], tree.For | tree.While]:
        return [], self._capped(node.lineno, self.expressions.condition(node.test), [])

    def _for(self, node: ast.For) -> tuple[list[Statement], tree.For | tree.While]:
        if not isinstance(node.target, ast.Name):
            raise Refusal("a loop takes one variable: loop over range(...), and index tables")
        read, over, name = self.expressions, node.iter, node.target.id
        self.scope.check_assignable(name)
        self.scope.loop_variables.add(name)
        if not isinstance(over, ast.Call) and isinstance(table := read.anything(over), Table):
            if table.values.ndim != 1:
                raise Refusal(
                    f"{table.name} has two dimensions: loop over range(...), and index it"
                )
            index = tree.Counter(I32, self._hidden(name, "index"), range(len(table.values)))
            item = self.scope.assign(node.lineno, name, rules.lookup(table, [index]))
            return [], tree.For(node.lineno, index, Block([item]))
        if not isinstance(over, ast.Call) or read.anything(over.func) is not range or over.keywords:
            raise Refusal("a loop must run over range(...), or over a table")
        bounds = [read.value(arg) for arg in over.args]
        if not 1 <= len(bounds) <= 3 or any(map(rules.is_float, bounds)):
            raise Refusal("range takes one to three integers: convert a float with int(...)")
        start, stop, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        if step == 0:
            raise Refusal("the step of a range must not be 0")
        small = [b for b in bounds if isinstance(b, int) and abs(b) < _LARGEST_CONSTANT_BOUND]
        if len(small) == len(bounds):
            return [], self._constant_range(node, name, range(*small))
        return self._run_time_range(node, name, start, stop, step)

    def _hidden(self, name: str, role: str) -> str:
        return self.scope.hidden_name(f"{name.strip('_') or 'i'}_{role}")

    def _is_read(self, name: str) -> bool:
        source = self.scope.source
        updates = (node for node in ast.walk(source.definition) if isinstance(node, ast.AugAssign))
        return name in names_in(source.body, ast.Load) + names_in(updates, ast.Store)

    def _constant_range(self, node: ast.For, name: str, values: range) -> tree.For:
        """The variable is the loop's own counter, which is the same in every lane, if it can be."""
        scope = self.scope
        changes = name in names_in(node.body, ast.Store)
        outlives = name in scope.assigned or name in scope.hindsight.read_after_loop
        is_copied = (changes or outlives) and self._is_read(name)
        counter_name = self._hidden(name, "counter") if is_copied or changes else name
        counter = tree.Counter(I32, counter_name, values)
        body = Block([scope.assign(node.lineno, name, counter, counts=True)] if is_copied else [])
        if not changes:
            scope.fixed = {**scope.fixed, name: counter}
        return tree.For(node.lineno, counter, body)

    def _run_time_range(
        self, node: ast.For, name: str, start: Value, stop: Value, step: Value
    ) -> tuple[list[Statement], tree.While]:
        scope, line, type = self.scope, node.lineno, _range_type(start, stop, step)
        setup: list[Statement] = []
        changing = {name, *names_in(node.body, ast.Store)}

        def once(role: str, value: Value) -> Expr:
            bound = rules.convert(value, type)
            is_steady = isinstance(bound, tree.Var) and bound.name not in changing
            if is_steady or isinstance(bound, Const | tree.Counter):
                return bound
            setup.append(held := Assign(line, tree.Var(type, self._hidden(name, role)), bound))
            return held.target

        upcoming = tree.Var(type, self._hidden(name, "next"))
        self.positions.add(upcoming)
        setup.append(Assign(line, upcoming, rules.convert(start, type)))
        stop = once("stop", stop)
        if isinstance(step, int):
            condition, after = _advance(upcoming, stop, abs(step), rises=step > 0)
        else:  # A step of 0 never ends, so the cap reports it.
            step = once("step", step)
            rising = _advance(upcoming, stop, step, rises=True)
            falling = _advance(upcoming, stop, operate("neg", step), rises=False)
            rises, stalls = operate(">", step, 0), operate("==", step, 0)
            condition = select(rises, rising[0], operate("|", stalls, falling[0]))
            after = select(rises, rising[1], falling[1])
        # Advancing before the author's lines keeps `continue` right.
        body: list[Statement] = [Assign(line, upcoming, after)]
        if self._is_read(name):
            body.insert(0, scope.assign(line, name, upcoming, counts=True))
        return setup, self._capped(line, condition, body)


def _range_type(start: Value, stop: Value, step: Value) -> tree.Type:
    """Signed if it can be, as Python's `k - 1` never wraps."""
    size = abs(step) if isinstance(step, int) else step
    for type in (I32, I64, U64):
        if all(rules.holds(type, bound) for bound in (start, stop, size)):
            return type
    raise Refusal("no integer type holds all of this range's bounds: convert with np.int64(...)")


def _advance(value: Expr, stop: Expr, size: Value, *, rises: bool) -> tuple[Expr, Expr]:
    """Whether a range has not ended, and its next value: `stop` after the last, lest it wrap."""
    inside = operate("<" if rises else ">", value, stop)
    moved = operate("+" if rises else "-", value, size)
    if size == 1:
        return inside, moved
    unsigned = np.dtype(f"u{value.type.itemsize}")
    distance = operate("-", stop, value) if rises else operate("-", value, stop)
    has_room = operate(">", rules.convert(distance, unsigned), rules.convert(size, unsigned))
    return inside, select(has_room, moved, stop)
