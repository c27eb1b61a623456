"""Which variables are live: those whose present value some lane may still read."""

from collections.abc import Mapping, Sequence

from longtail.simt import tree, walks
from longtail.simt.tree import BOOL, Assign, Block, Statement, Var

Live = frozenset[Var]
_NOTHING: Live = frozenset()


def inputs(statements: Sequence[Statement]) -> list[Var]:
    """The variables that a routine with this body could read before it assigns them."""
    live = _before(statements, _NOTHING, {})
    every = walks.statements(Block(list(statements)))
    return list(dict.fromkeys(v for each in every for v in walks.variables_of(each) if v in live))


def masked(body: Block) -> set[Assign]:
    """The assignments that must spare idle lanes, if the first arm of an `if` runs first."""
    found: set[Assign] = set()

    def visit(block: Block, after: Live, jumps: Mapping[str, Live], idle: Live) -> None:
        for statement in reversed(block.statements):
            before = _before([statement], after, jumps)
            if isinstance(statement, Assign) and statement.target in idle:
                found.add(statement)
            elif isinstance(statement, tree.If):
                then, otherwise = statement.then, statement.otherwise
                waiting = _before(otherwise.statements, after, jumps)
                joined = after if walks.falls_through(then) else _NOTHING
                if tree.is_vote(statement.value):
                    waiting = joined = _NOTHING
                visit(then, after, jumps, idle | waiting)
                visit(otherwise, after, jumps, idle | joined)
            elif isinstance(statement, tree.Loop | tree.While):
                ends = {"break": after, "continue": before | after}
                kinds = walks.jumps(statement.body)
                if isinstance(statement, tree.While):
                    kinds.add("break")
                waiting = idle.union(*(ends[kind] for kind in kinds))
                visit(statement.body, before | after, ends, waiting)
            after = before

    visit(body, _NOTHING, {}, _NOTHING)
    return found


def _before(statements: Sequence[Statement], live: Live, jumps: Mapping[str, Live]) -> Live:
    """`live` holds after the statements, and `jumps` where a `break` or a `continue` leads."""
    for statement in reversed(statements):
        match statement:
            case Assign():
                live -= {statement.target}
            case tree.Jump():
                live = jumps[statement.kind]
            case tree.If(then=then, otherwise=otherwise):
                first, second = (_before(arm.statements, live, jumps) for arm in (then, otherwise))
                live = first | second
            case tree.Loop(counter=counter, body=body):
                if counter.values:  # A second turn can read only what the first one could.
                    live = _before(body.statements, live, {"break": live, "continue": live})
            case tree.While(value=condition, body=body):
                ended = _NOTHING if condition == tree.Const(BOOL, True) else live | _read(statement)
                live = ended | _before(body.statements, ended, {"break": live, "continue": ended})
            case _:
                live = _NOTHING
        live |= _read(statement)
    return live


def _read(statement: Statement) -> Live:
    return frozenset(expr for expr in walks.expressions(statement) if isinstance(expr, Var))
