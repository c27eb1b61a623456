"""Branches as selects: every lane computes every arm, and keeps what is its own."""

import dataclasses
from collections.abc import Mapping, Sequence

from longtail.simt import liveness, rewriting, tree, walks
from longtail.simt.rewriting import both, branch, negated
from longtail.simt.tree import FALSE, TRUE, Assign, Block, Expr, Op, Routine, Statement, Var

# For "return", "break" and "continue", the flags that a lane loses by it.
_Flags = Mapping[str, Sequence[Var]]

_LONGEST_UNGUARDED = 16  # turns of a `for`, which every lane may as well take


@rewriting.cached_on_routine
def predicated(routine: Routine) -> Routine:
    if not rewriting.has_branches(routine):
        return routine
    predicator = Predicator(routine)
    code = predicator.code(routine.body.statements, {})
    return predicator.finish([*code, tree.Return(code[-1].line, predicator.result)])


class Predicator:
    """Rewrites statements of one routine. A `return` becomes an assignment to `result`."""

    def __init__(self, routine: Routine) -> None:
        self.routine, self.names = routine, rewriting.Names(routine)
        self.result = self.names.variable("result", routine.type)
        self._masked = liveness.masked(routine.body)
        self._has_result = False

    def code(self, statements: Sequence[Statement], flags: _Flags) -> list[Statement]:
        code: list[Statement] = []
        self._has_result = False
        self._block(statements, TRUE, flags, code)
        return rewriting.copied(code, rewriting.calling(predicated))

    def finish(self, code: Sequence[Statement]) -> Routine:
        """The new routine, less the masks that nothing reads."""

        def is_kept(each: Statement) -> bool:
            return (
                not isinstance(each, Assign) or each.target not in self.names.made or _loops(each)
            )

        body = liveness.pruned(Block(list(code)), is_kept)
        return rewriting.rebuilt(self.routine, body.statements)

    def _block(
        self, statements: Sequence[Statement], mask: Expr, flags: _Flags, code: list[Statement]
    ) -> Expr:
        """Add to `code` the statements for the lanes of `mask`. Gives those that reach the end."""
        for statement in statements:
            line = statement.line
            match statement:
                case Assign(target=target):
                    code.append(_write(statement, target, mask, statement in self._masked))
                case tree.If():
                    mask = self._branch(statement, mask, flags, code)
                case tree.For() | tree.While():
                    mask = self._loop(statement, mask, flags, code)
                case tree.Return() | tree.Jump():
                    if isinstance(statement, tree.Return):
                        code.append(_write(statement, self.result, mask, self._has_result))
                        self._has_result = True
                    lost = flags.get(getattr(statement, "kind", "return"), ())
                    code += [Assign(line, flag, both(flag, negated(mask))) for flag in lost]
                    mask = FALSE
        return mask

    def _mask(self, name: str, line: int, value: Expr, code: list[Statement]) -> Var:
        code.append(Assign(line, mask := self.names.variable(name), value))
        return mask

    def _branch(self, statement: tree.If, mask: Expr, flags: _Flags, code: list[Statement]) -> Expr:
        line = statement.line
        taken = self._mask("taken", line, both(mask, statement.value), code)
        skipped = self._mask("skipped", line, both(mask, negated(taken)), code)
        arms = (statement.then, taken), (statement.otherwise, skipped)
        ends = [self._block(arm.statements, lanes, flags, code) for arm, lanes in arms]
        if not walks.leaves(statement):
            return mask
        if FALSE in ends:
            return ends[ends[0] == FALSE]
        return self._mask("joined", line, Op(tree.BOOL, "|", tuple(ends)), code)

    def _loop(
        self, loop: tree.For | tree.While, mask: Expr, flags: _Flags, code: list[Statement]
    ) -> Expr:
        line = loop.line
        body: list[Statement] = []
        self._has_result |= walks.leaves(loop)
        is_short = isinstance(loop, tree.For) and len(loop.counter.values) <= _LONGEST_UNGUARDED
        if not walks.ends_early(loop) and (is_short or mask == TRUE):
            self._block(loop.body.statements, mask, {}, body)
            code.append(dataclasses.replace(loop, body=Block(body)))
            return mask
        looping = self._mask("looping", line, mask, code)
        returning = [*flags.get("return", ()), looping]
        if walks.leaves(loop):
            returning.append(mask := self._mask("staying", line, mask, code))
        self._block(loop.body.statements, TRUE, {"break": [looping], "return": returning}, body)
        if isinstance(loop, tree.While):
            code.append(tree.While(line, both(looping, loop.value), Block(body), loop.cap))
        else:  # This test is the loop's own, as a `while` has one.
            test = branch(line, negated(looping), [tree.Jump(line, "break")])
            code.append(tree.For(line, loop.counter, Block([test, *body])))
        return mask


def _write(statement: Assign | tree.Return, target: Var, mask: Expr, spares: bool) -> Assign:
    value = statement.value
    if mask != TRUE and (spares or _loops(statement)):
        value = Op(target.type, "select", (mask, value, target))
    return Assign(statement.line, target, value)


def _loops(statement: Statement) -> bool:
    return walks.has_uneven_loop(*walks.callees(statement))
