"""Walks over a `tree`: what it holds, what it calls, and where its lanes can go."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from longtail.simt.tree import (
    TRUE,
    Assign,
    Block,
    Call,
    Cap,
    Ending,
    Expr,
    Fail,
    For,
    Handover,
    If,
    Jump,
    Lookup,
    Op,
    Routine,
    Statement,
    Var,
    While,
    inner_blocks,
)


def statements(block: Block) -> Iterator[Statement]:
    """Every statement in a block, at any depth, in source order."""
    for statement in block.statements:
        yield statement
        for inner in inner_blocks(statement):
            yield from statements(inner)


def _subexpressions(expr: Expr) -> Iterator[Expr]:
    """The expression and all that it holds, from the left."""
    pending = [expr]
    while pending:
        yield (expr := pending.pop())
        if isinstance(expr, Op | Lookup | Call):
            pending.extend(reversed(expr.args))


def expressions(statement: Statement) -> Iterator[Expr]:
    """Every expression of the statement itself, not of its inner blocks."""
    return (
        iter(()) if isinstance(statement, For | Jump | Fail) else _subexpressions(statement.value)
    )


def reads(where: Statement | Expr) -> set[Var]:
    every = _subexpressions(where) if isinstance(where, Expr) else expressions(where)
    return {expr for expr in every if isinstance(expr, Var)}


def callees(where: Statement | Expr) -> list[Routine]:
    every = _subexpressions(where) if isinstance(where, Expr) else expressions(where)
    return [expr.routine for expr in every if isinstance(expr, Call)]


def assigned(*outer: Statement) -> list[Var]:
    """What these statements assign, at any depth."""
    return [each.target for each in statements(Block(list(outer))) if isinstance(each, Assign)]


def operations(statement: Statement) -> int:
    """A statement's weight: its operators, conversions and table reads, and at least one."""
    return max(1, sum(isinstance(expr, Op | Lookup) for expr in expressions(statement)))


def routines(*roots: Routine) -> list[Routine]:
    """The roots and all that they call, each after its callees."""
    found: dict[Routine, None] = {}

    def visit(routine: Routine) -> None:
        if routine in found:
            return
        for statement in statements(routine.body):
            for callee in callees(statement):
                if callee is not routine:
                    visit(callee)
        found[routine] = None

    for root in roots:
        visit(root)
    return list(found)


def successors(stage: Routine) -> list[Routine]:
    """The stages to which this one hands lanes over. It may be among them."""
    handovers = (each for each in statements(stage.body) if isinstance(each, Handover))
    return list(dict.fromkeys(handover.value.routine for handover in handovers))


def stages(root: Routine) -> list[Routine]:
    """The root and the stages that it leads to, each before its other successors."""
    every = routines(root)
    handed = {stage for routine in every for stage in successors(routine)}
    return [routine for routine in reversed(every) if routine is root or routine in handed]


def caps(*roots: Routine) -> list[Cap]:
    """Those of all the loops that the roots can reach. Kernels number them from 1.

    They are sorted, so that every structure of a routine numbers them alike.
    """
    every = (statement for routine in routines(*roots) for statement in statements(routine.body))
    return sorted({loop.cap for loop in every if isinstance(loop, While | Fail)})


def calls_can_reach_cap(callers: Iterable[Statement]) -> bool:
    """A handover's call of its stage, which comes first, does not count."""
    return any(caps(*callees(each)[isinstance(each, Handover) :]) for each in callers)


def can_reach_cap(block: Block) -> bool:
    """Whether it can itself, and not only in a stage that it hands over to."""
    every = list(statements(block))
    return calls_can_reach_cap(every) or any(isinstance(each, While | Fail) for each in every)


def jumps(body: Block) -> set[str]:
    """The kinds of jump that belong to the loop with this body."""
    kinds = {statement.kind for statement in body.statements if isinstance(statement, Jump)}
    branches = (statement for statement in body.statements if isinstance(statement, If))
    return kinds.union(*(jumps(arm) for branch in branches for arm in inner_blocks(branch)))


def ends_early(loop: For | While) -> bool:
    """Whether a lane might break out of the loop, or return from it."""
    return leaves(loop) or "break" in jumps(loop.body)


def has_uneven_loop(*roots: Routine) -> bool:
    """Whether they can reach a loop of which lanes may take different numbers of turns."""
    every = (statement for routine in routines(*roots) for statement in statements(routine.body))
    return any(isinstance(s, While) or (isinstance(s, For) and ends_early(s)) for s in every)


def variables_of(statement: Statement) -> list[Var]:
    """Those that the statement itself reads or assigns."""
    targets = [statement.target] if isinstance(statement, Assign) else []
    return [expr for expr in (*expressions(statement), *targets) if isinstance(expr, Var)]


def place_variables(body: Block, parameters: list[Var]) -> None:
    """Give each variable to the innermost of these new blocks that holds all of its uses."""
    paths: dict[Var, list[tuple[Block, ...]]] = defaultdict(list)

    def visit(path: tuple[Block, ...]) -> None:
        for statement in path[-1].statements:
            for variable in variables_of(statement):
                paths[variable].append(path)
            for inner in inner_blocks(statement):
                visit((*path, inner))

    visit((body,))
    body.variables.extend(parameters)
    for variable, uses in paths.items():
        if variable not in parameters:
            shared = [level[0] for level in zip(*uses, strict=False) if len(set(level)) == 1]
            shared[-1].variables.append(variable)


def leaves(statement: Statement) -> bool:
    """Whether a lane that enters the statement might not reach the next one."""
    if isinstance(statement, For | While):
        return any(isinstance(inner, Ending) for inner in statements(statement.body))
    return isinstance(statement, Ending | Jump) or any(
        leaves(inner) for block in inner_blocks(statement) for inner in block.statements
    )


def falls_through(block: Block) -> bool:
    """Whether a lane might reach the end of the block."""
    last = block.statements[-1] if block.statements else None
    if isinstance(last, If):
        return falls_through(last.then) or falls_through(last.otherwise)
    if isinstance(last, While):
        return last.value != TRUE or "break" in jumps(last.body)
    return not isinstance(last, Ending | Jump)
