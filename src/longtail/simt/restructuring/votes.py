"""The warp test: a branch runs one arm if all the lanes want it, and is otherwise predicated.

A chain of `elif`s, or of early returns, counts as one branch with many arms, so that it needs one
predicated copy. The code therefore grows only with the depth at which branches nest.
"""

import dataclasses
from collections import deque
from collections.abc import Sequence

from longtail.simt import rewriting, tree, walks
from longtail.simt.restructuring.predication import Predicator
from longtail.simt.rewriting import both, branch, negated
from longtail.simt.tree import BOOL, TRUE, Assign, Block, Expr, If, Routine, Statement

_LONGEST_CHAIN = 16  # of early returns, since each arm nests the rest one level deeper


@rewriting.cached_on_routine
def voted(routine: Routine) -> Routine:
    if not rewriting.has_branches(routine):
        return routine
    predicator = Predicator(routine)
    return predicator.finish(_block(routine.body.statements, predicator))


def _block(statements: Sequence[Statement], predicator: Predicator) -> list[Statement]:
    code: list[Statement] = []
    pending = deque(statements)
    while pending:
        statement = pending.popleft()
        if isinstance(statement, If) and not _only_jumps(statement):
            code += _ballot(*_chain(statement, pending), predicator)
        elif isinstance(statement, tree.For | tree.While):
            [loop] = _with_voting_calls(dataclasses.replace(statement, body=Block()))
            tree.inner_blocks(loop)[0].statements += _block(statement.body.statements, predicator)
            code.append(loop)
        else:
            code += _with_voting_calls(statement)
    return code


def _with_voting_calls(statement: Statement) -> list[Statement]:
    return rewriting.copied([statement], rewriting.calling(voted))


def _only_jumps(statement: If) -> bool:
    arms = [*statement.then.statements, *statement.otherwise.statements]
    return all(isinstance(inner, tree.Jump) for inner in arms)


def _chain(first: If, pending: deque[Statement]) -> tuple[list[If], list[Statement]]:
    """The tests, each with its first arm, and the last arm. It may take from what follows."""
    tests = [first]
    while True:
        last = tests[-1].otherwise.statements
        all_leave = not any(walks.falls_through(test.then) for test in tests)
        if all_leave and pending and not last and len(tests) < _LONGEST_CHAIN:
            if isinstance(pending[0], If):
                last = [pending.popleft()]
            elif not any(isinstance(each, If) for each in walks.statements(Block(list(pending)))):
                last = [pending.popleft() for _ in range(len(pending))]
        if len(last) != 1 or not isinstance(last[0], If):
            return tests, last
        tests.append(last[0])


def _ballot(tests: list[If], last: list[Statement], predicator: Predicator) -> list[Statement]:
    names = predicator.names
    ways = [(test, names.variable("wants"), names.variable("passes")) for test in tests]
    whole = last
    for test, wants, _ in reversed(ways):
        whole = [branch(test.line, wants, test.then.statements, whole)]

    code = _predicated(whole[0], predicator)
    code = [_vote(tests[-1].line, ways[-1][2], _block(last, predicator), code)]
    reaching: list[Expr] = [TRUE, *(passes for _, _, passes in ways[:-1])]
    for (test, wants, passes), lanes in reversed(list(zip(ways, reaching, strict=True))):
        others = [Assign(test.line, passes, both(lanes, negated(wants))), *code]
        code = _with_voting_calls(Assign(test.line, wants, both(lanes, test.value)))
        code.append(_vote(test.line, wants, _block(test.then.statements, predicator), others))
    return code


def _vote(line: int, wish: Expr, agreed: list[Statement], otherwise: list[Statement]) -> If:
    return branch(line, tree.Op(BOOL, "all", (wish,)), agreed, otherwise)


def _predicated(statement: Statement, predicator: Predicator) -> list[Statement]:
    """Its lanes that return or jump do so at the end."""
    line, block = statement.line, Block([statement])
    exits: dict[str, Statement] = {
        kind: tree.Jump(line, kind) for kind in sorted(walks.jumps(block))
    }
    if any(isinstance(each, tree.Return) for each in walks.statements(block)):
        exits["return"] = tree.Return(line, predicator.result)
    remaining = [exits.popitem()[1]] if exits and not walks.falls_through(block) else []
    flags = {kind: predicator.names.variable(f"no_{kind}") for kind in exits}
    return [
        *(Assign(line, flag, TRUE) for flag in flags.values()),
        *predicator.code([statement], {kind: [flag] for kind, flag in flags.items()}),
        *(branch(line, negated(flags[kind]), [exit]) for kind, exit in exits.items()),
        *remaining,
    ]
