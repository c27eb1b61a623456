"""Passes that keep a routine's results: one operation a statement, and back to tidy code.

They return new statements, whose variables are yet to be placed. A temporary's name starts
with `%` until `tidied` gives it a proper one.
"""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator

from longtail.simt import rules, tree, walks
from longtail.simt.tree import (
    BOOL,
    Assign,
    Block,
    Call,
    Const,
    Expr,
    If,
    Jump,
    Lookup,
    Loop,
    Op,
    Return,
    Statement,
    Var,
    While,
)  # fmt: skip

# For each value that is at hand: who holds it, and the variables whose change would end that.
_Known = dict[Hashable, tuple[Expr, set[Var]]]


def _parts(expr: Expr) -> Iterator[Expr]:
    return walks.expressions(Return(0, expr))


def _reads(expr: Expr) -> set[Var]:
    return {part for part in _parts(expr) if isinstance(part, Var)}


def _assigned(*statements: Statement) -> list[Var]:
    every = walks.statements(Block(list(statements)))
    return [statement.target for statement in every if isinstance(statement, Assign)]


def _is_temporary(expr: Expr) -> bool:
    return isinstance(expr, Var) and expr.name.startswith("%")


def can_stand_for(expr: Expr, variable: Var) -> bool:
    """Whether a copy is better read in the variable's place: the author's names are kept."""
    return isinstance(expr, Const | Var) and (_is_temporary(variable) or not _is_temporary(expr))


def _with_args(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    if not isinstance(expr, Op | Lookup | Call):
        return expr
    return dataclasses.replace(expr, args=tuple(map(change, expr.args)))


def _substitute(expr: Expr, change: Callable[[Var], Expr]) -> Expr:
    if isinstance(expr, Var):
        return change(expr)
    return _with_args(expr, lambda arg: _substitute(arg, change))


def _key(expr: Expr) -> Hashable:
    """Equal for equal values: the nodes themselves would confuse 0.0 with -0.0."""
    if isinstance(expr, Op | Lookup | Call):
        return dataclasses.replace(expr, args=()), *map(_key, expr.args)
    return (expr.type, repr(expr.value)) if isinstance(expr, Const) else expr


def _as_guarded_select(expr: Expr) -> tuple[Expr, ...] | None:
    """The condition and the arms, if an arm must not run in the lanes that do not need it."""
    if not isinstance(expr, Op) or expr.args[0].type != BOOL:
        return None
    first, *rest = expr.args
    true, false = Const(BOOL, True), Const(BOOL, False)
    arms = {"select": rest, "&": [*rest, false], "|": [true, *rest]}.get(expr.name, [])
    callees = [part.routine for arm in arms for part in _parts(arm) if isinstance(part, Call)]
    return (first, *arms) if walks.caps(*callees) else None


def flattened(body: Block) -> Block:
    """Give each float and boolean operation a statement, and compute none twice.

    Integer operations stay where they are: the form of a table's index is what keeps it in range
    in idle lanes too. So does a `while`'s condition.
    """
    return _Flattener(body).block(body, {})


class _Flattener:
    def __init__(self, body: Block) -> None:
        taken = {variable.name for variable in _assigned(*body.statements)}
        self.names = (name for n in itertools.count() if (name := f"%{n}") not in taken)

    def block(self, block: Block, known: _Known) -> Block:
        out: list[Statement] = []
        known = dict(known)
        for statement in block.statements:
            self._statement(statement, out, known)
        return Block(out)

    def _statement(self, statement: Statement, out: list[Statement], known: _Known) -> None:
        line = statement.line
        match statement:
            case Assign(target=target):
                value = self._operation(statement.value, line, out, known)
                if value != target:
                    _assign(Assign(line, target, value), out, known)
            case Return():
                out.append(Return(line, self._operand(statement.value, line, out, known)))
            case If():
                condition = self._operand(statement.value, line, out, known)
                arms = (self.block(arm, known) for arm in tree.inner_blocks(statement))
                out.append(If(line, condition, *arms))
                _forget(known, set(_assigned(statement)))
            case Loop() | While():
                _forget(known, set(_assigned(statement)))
                out.append(dataclasses.replace(statement, body=self.block(statement.body, known)))
            case Jump():
                out.append(Jump(line, statement.kind))

    def _operation(self, expr: Expr, line: int, out: list[Statement], known: _Known) -> Expr:
        if guarded := _as_guarded_select(expr):
            chosen = Var(expr.type, next(self.names))
            arms = (Block([Assign(line, chosen, arm)]) for arm in guarded[1:])
            self._statement(If(line, guarded[0], *arms), out, known)
            return chosen
        expr = _with_args(expr, lambda arg: self._operand(arg, line, out, known))
        return known.get(_key(expr), (expr,))[0]

    def _operand(self, expr: Expr, line: int, out: list[Statement], known: _Known) -> Expr:
        expr = self._operation(expr, line, out, known)
        if expr.type.kind in "iu" or not isinstance(expr, Op | Lookup | Call):
            return expr
        temporary = Var(expr.type, next(self.names))
        _assign(Assign(line, temporary, expr), out, known)
        return temporary


def _assign(statement: Assign, out: list[Statement], known: _Known) -> None:
    target, value = statement.target, statement.value
    out.append(statement)
    _forget(known, {target})
    if target.type.kind in "iu" or target in _reads(value):
        return
    if isinstance(value, Op | Lookup | Call):
        known[_key(value)] = target, {target, *_reads(value)}
    elif _is_temporary(target):
        known[target] = value, {target, *_reads(value)}


def _forget(known: _Known, changed: set[Var]) -> None:
    for key in [key for key, (_, needs) in known.items() if not needs.isdisjoint(changed)]:
        del known[key]


def _pruned(block: Block, live: set[Var], targets: dict[str, set[Var]]) -> tuple[Block, set[Var]]:
    """What the result needs of the block, and the variables that are read before being set.

    `live` are those read after the block, and `targets` has the same for each kind of jump.
    """
    kept: list[Statement] = []
    for statement in reversed(block.statements):
        match statement:
            case Assign() if statement.target in live:
                live = live - {statement.target} | _reads(statement.value)
            case Return():
                live = _reads(statement.value)
            case Jump():
                live = targets[statement.kind]
            case If(line=line, value=condition):
                then, first = _pruned(statement.then, live, targets)
                otherwise, second = _pruned(statement.otherwise, live, targets)
                if not then.statements:
                    condition, then, otherwise = rules.operate("~", condition), otherwise, then
                if not then.statements:
                    continue
                statement = If(line, condition, then, otherwise)
                live = first | second | _reads(condition)
            case Loop() | While() if walks.leaves(statement) or live & {*_assigned(statement)}:
                statement, live = _pruned_loop(statement, live)
            case _:
                continue
        kept.append(statement)
    return Block(kept[::-1]), live


def _pruned_loop(loop: Loop | While, after: set[Var]) -> tuple[Statement, set[Var]]:
    head = after | (_reads(loop.value) if isinstance(loop, While) else set())
    while True:
        body, live = _pruned(loop.body, head, {"break": after, "continue": head})
        if live <= head:
            return dataclasses.replace(loop, body=body), head
        head = head | live


def _inline(block: Block, single: set[Var]) -> None:
    """Put each of these temporaries in the one place that reads it, if nothing intervenes."""
    waiting: dict[Var, Assign] = {}

    def take(variable: Var) -> Expr:
        if variable not in waiting:
            return variable
        block.statements.remove(waiting[variable])
        return waiting.pop(variable).value

    for statement in list(block.statements):
        if isinstance(statement, Assign | If | Return):
            statement.value = _substitute(statement.value, take)
        for inner in tree.inner_blocks(statement):
            _inline(inner, single)
        changed = set(_assigned(statement))
        for stale in [v for v, its in waiting.items() if changed & _reads(its.value)]:
            del waiting[stale]
        if isinstance(statement, Assign) and statement.target in single:
            waiting[statement.target] = statement


def tidied(body: Block, fresh: Callable[[str], str]) -> Block:
    """Without dead or repeated work, and with a name only for what is used twice."""
    body = _pruned(flattened(body), set(), {})[0]
    every = list(walks.statements(body))
    mentions = Counter(
        variable for statement in every for variable in walks.variables_of(statement)
    )
    _inline(body, {v for v, count in mentions.items() if count == 2 and _is_temporary(v)})

    stems: dict[str, str] = {}
    names: dict[Var, Var] = {}
    for variable in filter(_is_temporary, dict.fromkeys(_assigned(*body.statements))):
        _, stem, suffix = re.split(r"(%\d+)", variable.name)
        name = stems.setdefault(stem, f"t{len(stems) + 1}") + suffix
        names[variable] = Var(variable.type, fresh(name))
    for statement in every:
        if isinstance(statement, Assign):
            statement.target = names.get(statement.target, statement.target)
        if isinstance(statement, Assign | If | While | Return):
            statement.value = _substitute(statement.value, lambda v: names.get(v, v))
    return body
