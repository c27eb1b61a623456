"""What the passes that restructure a routine share: new names, copies, costs."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from longtail.simt import rules, tree, walks
from longtail.simt.restructuring import liveness
from longtail.simt.tree import BOOL, Block, Const, Expr, Op, Routine, Statement, Type, Var

TRUE, FALSE = Const(BOOL, True), Const(BOOL, False)
_SLOW = {"/": 4, "sqrt": 4, "//": 4, "%": 4}  # in additions, roughly
_USUAL_ITERATIONS = 16
_Fact = TypeVar("_Fact")


def remembered(compute: Callable[[Routine], _Fact]) -> Callable[[Routine], _Fact]:
    """Keeps each result on its routine: a weak dictionary could not hold the routine itself."""

    @functools.wraps(compute)
    def look_up(routine: Routine) -> _Fact:
        known, key = vars(routine), f"_{compute.__name__}"
        return known[key] if key in known else known.setdefault(key, compute(routine))

    return look_up


class Names:
    """Makes variables whose names a routine does not use."""

    def __init__(self, routine: Routine) -> None:
        self._taken = set(names_in(routine))
        self.made: set[Var] = set()

    def name(self, wanted: str) -> str:
        numbered = (f"{wanted}_{number}" for number in itertools.count(2))
        name = next(n for n in itertools.chain([wanted], numbered) if n not in self._taken)
        self._taken.add(name)
        return name

    def variable(self, wanted: str, type: Type = BOOL, largest: int | None = None) -> Var:
        self.made.add(variable := Var(type, self.name(wanted), largest))
        return variable


def names_in(routine: Routine) -> list[str]:
    found = [parameter.name for parameter in routine.parameters]
    for statement in walks.statements(routine.body):
        found += [variable.name for variable in walks.variables_of(statement)]
        found += [statement.counter.name] if isinstance(statement, tree.Loop) else []
    return list(dict.fromkeys(found))


def both(first: Expr, second: Expr) -> Expr:
    """`second` is guarded by `first`, which matters if it can reach a cap."""
    if TRUE in (first, second):
        return second if first == TRUE else first
    return Op(BOOL, "&", (first, second))


def negated(condition: Expr) -> Expr:
    if isinstance(condition, Const):
        return Const(BOOL, not condition.value)
    return Op(BOOL, "~", (condition,))


def branch(
    line: int, condition: Expr, then: Iterable[Statement], otherwise: Iterable[Statement] = ()
) -> tree.If:
    return tree.If(line, condition, Block(list(then)), Block(list(otherwise)))


def substituted(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """With `change` applied to every node, from the leaves up."""
    if isinstance(expr, Op | tree.Lookup | tree.Call):
        expr = dataclasses.replace(expr, args=tuple(substituted(arg, change) for arg in expr.args))
    return change(expr)


def copied(
    statements: Iterable[Statement], change: Callable[[Expr], Expr] = lambda expr: expr
) -> list[Statement]:
    """New statements in new blocks. `change` also sees targets and counters."""

    def part(value: Any) -> Any:
        if isinstance(value, Block):
            return Block(copied(value.statements, change))
        return substituted(value, change) if isinstance(value, Expr) else value

    return [type(s)(**{name: part(value) for name, value in vars(s).items()}) for s in statements]


def emptied(statement: Statement) -> Statement:
    """A copy whose inner blocks are new and empty."""
    blocks: Any = {k: Block() for k, part in vars(statement).items() if isinstance(part, Block)}
    return dataclasses.replace(statement, **blocks)


def calling(restructure: Callable[[Routine], Routine]) -> Callable[[Expr], Expr]:
    """The change that makes calls go to restructured routines."""

    def change(expr: Expr) -> Expr:
        if isinstance(expr, tree.Call):
            return dataclasses.replace(expr, routine=restructure(expr.routine))
        return expr

    return change


def rebuilt(routine: Routine, statements: Sequence[Statement], **changes: Any) -> Routine:
    """A variable that a select or a handover may pass on before it has a value starts at zero."""
    new = dataclasses.replace(routine, body=Block(copied(statements)), **changes)
    unset = [v for v in liveness.inputs(statements) if v not in new.parameters]
    line = statements[0].line
    new.body.statements[:0] = [tree.Assign(line, v, rules.convert(0, v.type)) for v in unset]
    walks.place_variables(new.body, new.parameters)
    return new


def callees(statement: Statement) -> list[Routine]:
    return [expr.routine for expr in walks.expressions(statement) if isinstance(expr, tree.Call)]


@remembered
def has_branches(routine: Routine) -> bool:
    """Whether it or a callee has an `if`, leaving out the built-in functions."""
    return not routine.library_name and any(
        isinstance(statement, tree.If) or any(map(has_branches, callees(statement)))
        for statement in walks.statements(routine.body)
    )


def cost(statements: Iterable[Statement], arms: Callable[[list[int]], int] = sum) -> int:
    """Roughly the operations of a warp that takes every branch, up to its handovers."""
    total = 0
    for statement in statements:
        inner = arms(
            [cost(block.statements, arms) for block in tree.inner_blocks(statement)] or [0]
        )
        if isinstance(statement, tree.Loop):
            inner *= len(statement.counter.values)
        own = sum(
            _SLOW.get(expr.name, 1) if isinstance(expr, Op) else isinstance(expr, tree.Lookup)
            for expr in walks.expressions(statement)
        )
        if not isinstance(statement, tree.Handover):
            own += sum(map(_cost_of, callees(statement)))
        is_while = isinstance(statement, tree.While)
        total += _USUAL_ITERATIONS * (own + inner + 1) if is_while else own + inner
    return total


@remembered
def _cost_of(routine: Routine) -> int:
    """A built-in function branches only for rare inputs."""
    return cost(routine.body.statements, min if routine.library_name else sum)


def as_choice(op: Op) -> tuple[Expr, ...]:
    """The condition and the two arms of an operator that guards its later operands."""
    if op.type == BOOL and op.name in ("&", "|"):
        first, second = op.args
        return (first, second, FALSE) if op.name == "&" else (first, TRUE, second)
    return op.args if op.name == "select" else ()


def with_counter(body: Sequence[Statement], counter: tree.Counter, index: Var) -> list[Statement]:
    """With a variable for a loop's counter, but in an inner loop that has the same one, `_`."""
    code: list[Statement] = []
    for statement in body:
        if isinstance(statement, tree.Loop) and statement.counter.name == counter.name:
            code.append(statement)
            continue
        bare = emptied(statement)
        [new] = copied([bare], lambda expr: index if expr == counter else expr)
        for old, inner in zip(tree.inner_blocks(statement), tree.inner_blocks(new), strict=True):
            inner.statements = with_counter(old.statements, counter, index)
        code.append(new)
    return code
