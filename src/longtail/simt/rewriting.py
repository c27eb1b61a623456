"""What the passes from a routine to a routine share: new names, new nodes and copies."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

from longtail.simt import liveness, rules, tree, walks
from longtail.simt.tree import (
    BOOL,
    FALSE,
    TRUE,
    Block,
    Const,
    Expr,
    Op,
    Routine,
    Statement,
    Type,
    Var,
)

_Fact = TypeVar("_Fact")
_More = ParamSpec("_More")


def cached_on_routine(
    compute: Callable[Concatenate[Routine, _More], _Fact],
) -> Callable[Concatenate[Routine, _More], _Fact]:
    """Keeps each result on its routine: a weak dictionary could not hold the routine itself."""

    @functools.wraps(compute)
    def look_up(routine: Routine, /, *args: _More.args, **keywords: _More.kwargs) -> _Fact:
        known = vars(routine).setdefault("_cached", {})
        if (key := (look_up, *args, *keywords.items())) not in known:
            known.setdefault(key, compute(routine, *args, **keywords))
        return known[key]

    return look_up


def fresh(wanted: str, taken: set[str]) -> str:
    """A name that was not among those taken, and now is."""
    names = itertools.chain([wanted], (f"{wanted}_{number}" for number in itertools.count(2)))
    taken.add(name := next(name for name in names if name not in taken))
    return name


class Names:
    """Makes variables whose names a routine does not use."""

    def __init__(self, routine: Routine) -> None:
        self._taken = set(names_in(routine))
        self.made: set[Var] = set()

    def name(self, wanted: str) -> str:
        return fresh(wanted, self._taken)

    def variable(self, wanted: str, type: Type = BOOL, largest: int | None = None) -> Var:
        self.made.add(variable := Var(type, self.name(wanted), largest))
        return variable


def names_in(routine: Routine) -> list[str]:
    found = [parameter.name for parameter in routine.parameters]
    for statement in walks.statements(routine.body):
        found += [variable.name for variable in walks.variables_of(statement)]
        found += [statement.counter.name] if isinstance(statement, tree.For) else []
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


def with_args(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    if not isinstance(expr, Op | tree.Lookup | tree.Call):
        return expr
    return dataclasses.replace(expr, args=tuple(map(change, expr.args)))


def substituted(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """With `change` applied to every node, from the leaves up."""
    return change(with_args(expr, functools.partial(substituted, change=change)))


def copied(
    statements: Iterable[Statement], change: Callable[[Expr], Expr] = lambda expr: expr
) -> list[Statement]:
    """New statements in new blocks. `change` also sees targets and counters."""

    def part(value: Any) -> Any:
        if isinstance(value, Block):
            return Block(copied(value.statements, change))
        return substituted(value, change) if isinstance(value, Expr) else value

    return [type(s)(**{name: part(value) for name, value in vars(s).items()}) for s in statements]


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


@cached_on_routine
def has_branches(routine: Routine) -> bool:
    """Whether it or a callee has an `if`, leaving out the built-in functions."""
    return not routine.library_name and any(
        isinstance(statement, tree.If) or any(map(has_branches, walks.callees(statement)))
        for statement in walks.statements(routine.body)
    )


def as_choice(expr: Expr) -> tuple[Expr, ...]:
    """The condition and the two arms of an operator that guards its later operands, or nothing."""
    if not isinstance(expr, Op) or not (cases := tree.needed_when(expr)):
        return ()
    arms = dict(zip(cases, expr.args[1:], strict=True))
    return expr.args[0], arms.get(True, TRUE), arms.get(False, FALSE)
