"""Passes that keep a routine's results: one operation a statement, and back to tidy code.

They return new statements, whose variables are yet to be placed. A temporary's name starts
with `%` until `tidied` gives it a proper one.
"""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Hashable

from longtail.simt import liveness, rewriting, tree, walks
from longtail.simt.tree import (
    Assign,
    Block,
    Call,
    Const,
    Expr,
    For,
    If,
    Jump,
    Lookup,
    Op,
    Return,
    Statement,
    Var,
    While,
)  # fmt: skip

# For each value that is at hand: who holds it, and the variables whose change would end that.
_Known = dict[Hashable, tuple[Expr, set[Var]]]


def _is_temporary(expr: Expr) -> bool:
    return isinstance(expr, Var) and expr.name.startswith("%")


def can_stand_for(expr: Expr, variable: Var) -> bool:
    """Whether a copy is better read in the variable's place: the author's names are kept."""
    return isinstance(expr, Const | Var) and (_is_temporary(variable) or not _is_temporary(expr))


def _key(expr: Expr) -> Hashable:
    """Equal for equal values: the nodes themselves would confuse 0.0 with -0.0."""
    if isinstance(expr, Op | Lookup | Call):
        return dataclasses.replace(expr, args=()), *map(_key, expr.args)
    return (expr.type, repr(expr.value)) if isinstance(expr, Const) else expr


def flattened(body: Block) -> Block:
    """Give each float and boolean operation a statement, and compute none twice.

    Integer operations stay where they are: the form of a table's index is what keeps it in range
    in idle lanes too. So does a `while`'s condition.
    """
    return _Flattener(body).block(body, {})


class _Flattener:
    def __init__(self, body: Block) -> None:
        taken = {variable.name for variable in walks.assigned(*body.statements)}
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
                _forget(known, set(walks.assigned(statement)))
            case For() | While():
                _forget(known, set(walks.assigned(statement)))
                out.append(dataclasses.replace(statement, body=self.block(statement.body, known)))
            case Jump():
                out.append(Jump(line, statement.kind))

    def _operation(self, expr: Expr, line: int, out: list[Statement], known: _Known) -> Expr:
        choice = rewriting.as_choice(expr)
        if walks.caps(*(callee for arm in choice[1:] for callee in walks.callees(arm))):
            # An arm that can reach a cap must run only in the lanes that need it.
            chosen = Var(expr.type, next(self.names))
            arms = (Block([Assign(line, chosen, arm)]) for arm in choice[1:])
            self._statement(If(line, choice[0], *arms), out, known)
            return chosen
        expr = rewriting.with_args(expr, lambda arg: self._operand(arg, line, out, known))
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
    if target.type.kind in "iu" or target in walks.reads(value):
        return
    if isinstance(value, Op | Lookup | Call):
        known[_key(value)] = target, {target, *walks.reads(value)}
    elif _is_temporary(target):
        known[target] = value, {target, *walks.reads(value)}


def _forget(known: _Known, changed: set[Var]) -> None:
    for key in [key for key, (_, needs) in known.items() if not needs.isdisjoint(changed)]:
        del known[key]


def _inline(block: Block, single: set[Var]) -> None:
    """Put each of these temporaries in the one place that reads it, if nothing intervenes."""
    waiting: dict[Var, Assign] = {}

    def take(expr: Expr) -> Expr:
        if not isinstance(expr, Var) or expr not in waiting:
            return expr
        block.statements.remove(waiting[expr])
        return waiting.pop(expr).value

    for statement in list(block.statements):
        if isinstance(statement, Assign | If | Return):
            statement.value = rewriting.substituted(statement.value, take)
        for inner in tree.inner_blocks(statement):
            _inline(inner, single)
        changed = set(walks.assigned(statement))
        for stale in [v for v, assignment in waiting.items() if changed & walks.reads(assignment)]:
            del waiting[stale]
        if isinstance(statement, Assign) and statement.target in single:
            waiting[statement.target] = statement


def tidied(body: Block, names: rewriting.Names) -> Block:
    """Without dead or repeated work, and with a name only for what is used twice."""
    body = liveness.pruned(flattened(body))
    mentions = Counter(v for each in walks.statements(body) for v in walks.variables_of(each))
    _inline(body, {v for v, count in mentions.items() if count == 2 and _is_temporary(v)})

    stems: dict[str, str] = {}
    named: dict[Var, Var] = {}
    for variable in filter(_is_temporary, dict.fromkeys(walks.assigned(*body.statements))):
        _, stem, suffix = re.split(r"(%\d+)", variable.name)
        name = stems.setdefault(stem, f"t{len(stems) + 1}") + suffix
        named[variable] = names.variable(name, variable.type)

    def rename(expr: Expr) -> Expr:
        return named.get(expr, expr) if isinstance(expr, Var) else expr

    return Block(rewriting.copied(body.statements, rename))
