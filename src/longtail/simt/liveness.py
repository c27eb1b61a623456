"""Which variables are live: those whose present value some lane may still read."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from longtail.simt import tree, walks
from longtail.simt.tree import BOOL, Assign, Block, Statement, Var

_Live = frozenset[Var]
_NOTHING: _Live = frozenset()


def inputs(statements: Sequence[Statement]) -> list[Var]:
    """The variables that a routine with this body could read before it assigns them."""
    live = _before(statements, _NOTHING, {})
    every = walks.statements(Block(list(statements)))
    return list(dict.fromkeys(v for each in every for v in walks.variables_of(each) if v in live))


def masked(body: Block) -> set[Assign]:
    """The assignments that must spare idle lanes, if the first arm of an `if` runs first."""
    found: set[Assign] = set()

    def visit(block: Block, after: _Live, jumps: Mapping[str, _Live], idle: _Live) -> None:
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
            elif isinstance(statement, tree.For | tree.While):
                ends = {"break": after, "continue": before | after}
                kinds = walks.jumps(statement.body)
                if isinstance(statement, tree.While):
                    kinds.add("break")
                waiting = idle.union(*(ends[kind] for kind in kinds))
                visit(statement.body, before | after, ends, waiting)
            after = before

    visit(body, _NOTHING, {}, _NOTHING)
    return found


def _before(statements: Sequence[Statement], live: _Live, jumps: Mapping[str, _Live]) -> _Live:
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
            case tree.For(counter=counter, body=body):
                if counter.values:  # A second turn can read only what the first one could.
                    live = _before(body.statements, live, {"break": live, "continue": live})
            case tree.While(value=condition, body=body):
                is_endless = condition == tree.TRUE
                ended = _NOTHING if is_endless else live | walks.reads(statement)
                live = ended | _before(body.statements, ended, {"break": live, "continue": ended})
            case _:
                live = _NOTHING
        live |= walks.reads(statement)
    return live


def pruned(body: Block, is_kept: Callable[[Statement], bool] = lambda _: False) -> Block:
    """Without what the result does not need, unless `is_kept`. A loop takes its cap with it."""

    def prune(block: Block, live: _Live, jumps: Mapping[str, _Live]) -> tuple[Block, _Live]:
        kept: list[Statement] = []
        for statement in reversed(block.statements):
            match statement:
                case Assign(target=target):
                    if target not in live and not is_kept(statement):
                        continue
                    live -= {target}
                case tree.If(line=line, value=condition):
                    then, first = prune(statement.then, live, jumps)
                    otherwise, second = prune(statement.otherwise, live, jumps)
                    if not then.statements and not is_kept(statement):
                        if not otherwise.statements:
                            continue
                        condition = tree.Op(BOOL, "~", (condition,))
                        then, otherwise = otherwise, then
                    statement, live = tree.If(line, condition, then, otherwise), first | second
                case tree.For() | tree.While():
                    ends = walks.falls_through(Block([statement])) and not walks.leaves(statement)
                    if (
                        ends
                        and live.isdisjoint(walks.assigned(statement))
                        and not is_kept(statement)
                    ):
                        continue
                    statement, live = prune_loop(statement, live)
                case _:
                    live = _before([statement], live, jumps)
            live |= walks.reads(statement)
            kept.append(statement)
        return Block(kept[::-1]), live

    def prune_loop(loop: tree.For | tree.While, after: _Live) -> tuple[Statement, _Live]:
        head = after | walks.reads(loop)
        while True:
            body, live = prune(loop.body, head, {"break": after, "continue": head})
            if live <= head:
                return dataclasses.replace(loop, body=body), head
            head |= live

    return prune(body, _NOTHING, {})[0]
