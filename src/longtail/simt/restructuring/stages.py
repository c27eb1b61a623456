"""Grouping: a routine cut into stages, so that lanes can be regrouped between them.

Where lanes part and much work lies ahead, that work becomes a stage: a routine whose parameters are
the live variables. A loop becomes a stage that takes a few turns, and hands the lanes that have not
finished back to itself. A callee that has stages of its own is written out in its caller.
"""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from longtail.simt import liveness, rewriting, rules, tree, walks
from longtail.simt.costs import cost
from longtail.simt.rewriting import branch, negated
from longtail.simt.tree import I32, TRUE, Assign, Block, Call, Expr, Routine, Statement, Var

# In operations. A lane's way through a queue costs about as much as the first.
_COSTLY = 16
_COSTLY_IN_A_LOOP = 3
_BETWEEN_HANDOVERS = 192
_MOST_TURNS = 32
# What the queues have room for, in a core's stack or a block's shared memory.
_MOST_STAGES, _MOST_VARIABLES = 16, 96
_MOST_BRANCHES = 64  # Each can nest the rest of the routine one level deeper.


@rewriting.cached_on_routine
def grouped(routine: Routine) -> Routine:
    """The routine itself if it has nothing to cut at, or too much."""
    authored = (called for called in walks.routines(routine) if not called.library_name)
    branches = sum(_branches(called.body) for called in authored)
    if routine.library_name or branches > _MOST_BRANCHES:
        return routine
    for costly in (_COSTLY, 4 * _COSTLY, 16 * _COSTLY):
        code = _Cutter(routine, costly).code(_Place(routine.body.statements, None, None))
        root = rewriting.rebuilt(routine, code)
        queued = walks.stages(root)[1:]
        variables = sum(len(stage.parameters) for stage in queued)
        if len(queued) <= _MOST_STAGES and variables <= _MOST_VARIABLES:
            return root if queued else routine
    return routine


@dataclass(eq=False)
class _Place:
    """A point in the program, given by all that is still to run."""

    statements: Sequence[Statement]
    after: _Place | None  # where a lane goes from their end
    caller: tuple[Var, _Place] | None  # in a callee: where its result goes, and then the lane

    def before(self, statements: Sequence[Statement]) -> _Place:
        return _Place(statements, self, self.caller)


class _Cutter:
    def __init__(self, root: Routine, costly: int) -> None:
        self.root, self.costly, self.names = root, costly, rewriting.Names(root)
        self.arrivals: dict[_Place, list[Statement]] = {}

    def code(self, place: _Place) -> list[Statement]:
        """What runs from there until every lane has returned or been handed over."""
        code: list[Statement] = []
        pending = deque(place.statements)
        while pending:
            statement = pending.popleft()
            rest = dataclasses.replace(place, statements=list(pending))
            match statement:
                case Assign(value=Call() as call) if _is_cut(call.routine) and not _any_cut(
                    call.args
                ):
                    return code + self._inline(statement, call, rest)
                case Assign() | tree.Return() | tree.If() if _any_cut([statement.value]):
                    first: list[Statement] = []
                    value = self._lift(statement.value, statement.line, first)
                    pending.extendleft([dataclasses.replace(statement, value=value), *first[::-1]])
                case tree.If() if walks.leaves(statement) or cost([statement]) >= self.costly:
                    return [*code, self._fork(statement, rest)]
                case tree.For() | tree.While() if self._is_uneven(statement):
                    return code + self._loop(statement, rest)
                case _:
                    code += self._returning([statement], place)
        if place.after and walks.falls_through(Block(code)):
            code += self._arrive(place.after, self.costly)
        return code

    def _arrive(self, place: _Place, costly: int) -> list[Statement]:
        """For lanes that come without the rest of their warp: cheap code, or else a handover."""
        if place not in self.arrivals:
            self.arrivals[place] = self.code(place)
        code = self.arrivals[place]
        # Cheap code is copied for each way in, so branches on flags, which are free, count too.
        if max(cost(code), _branches(Block(code))) >= costly:
            self.arrivals[place] = [_handover(code[0].line, self._stage(code))]
        return self.arrivals[place]

    def _stage(self, code: Sequence[Statement]) -> Routine:
        name = self.names.name(f"{self.root.name}_line_{code[0].line}")
        return rewriting.rebuilt(self.root, code, name=name, parameters=liveness.inputs(code))

    def _fork(self, statement: tree.If, rest: _Place) -> Statement:
        arms = tree.inner_blocks(statement)
        places = [rest.before(arm.statements) for arm in arms]
        for index, arm in enumerate(arms):
            if walks.falls_through(arm) and not walks.falls_through(arms[1 - index]):
                joined = [*arm.statements, *rest.statements]  # No other lanes come that way.
                places[index] = dataclasses.replace(rest, statements=joined)
        sides = [self._arrive(place, self.costly) for place in places]
        return branch(statement.line, statement.value, *sides)

    def _returning(self, statements: Sequence[Statement], place: _Place) -> list[Statement]:
        """With each `return` of a callee leading on into its caller."""
        if place.caller is None:
            return list(statements)
        result, then = place.caller
        code: list[Statement] = []
        for statement in rewriting.copied(statements):
            if isinstance(statement, tree.Return):
                code.append(Assign(statement.line, result, statement.value))
                code += self._arrive(then, self.costly)
                continue
            for inner in tree.inner_blocks(statement):
                inner.statements = self._returning(inner.statements, place)
            code.append(statement)
        return code

    def _lift(self, expr: Expr, line: int, code: list[Statement]) -> Expr:
        """Move the calls that are to be cut into assignments of their own, added to `code`."""
        if not _any_cut([expr]):
            return expr
        if _any_cut((choice := rewriting.as_choice(expr))[1:]):
            chosen = self.names.variable("chosen", expr.type)
            code.append(branch(line, choice[0], *([Assign(line, chosen, a)] for a in choice[1:])))
            return chosen
        expr = rewriting.with_args(expr, lambda arg: self._lift(arg, line, code))
        if not isinstance(expr, Call) or not _is_cut(expr.routine):
            return expr
        code.append(Assign(line, value := self.names.variable(expr.routine.name, expr.type), expr))
        return value

    def _inline(self, statement: Assign, call: Call, rest: _Place) -> list[Statement]:
        names = {name: self.names.name(name) for name in rewriting.names_in(call.routine)}

        def rename(expr: Expr) -> Expr:
            if isinstance(expr, Var | tree.Counter):
                return dataclasses.replace(expr, name=names[expr.name])
            return expr

        pairs = zip(call.routine.parameters, call.args, strict=True)
        code: list[Statement] = [
            Assign(statement.line, dataclasses.replace(p, name=names[p.name]), arg)
            for p, arg in pairs
        ]
        body = rewriting.copied(call.routine.body.statements, rename)
        return code + self.code(_Place(body, None, (statement.target, rest)))

    def _is_uneven(self, loop: tree.For | tree.While) -> bool:
        if isinstance(loop, tree.While):
            return True
        return walks.ends_early(loop) and cost([loop]) >= max(self.costly, _BETWEEN_HANDOVERS)

    def _loop(self, loop: tree.For | tree.While, rest: _Place) -> list[Statement]:
        """Each lane counts its own turns, since those of one warp have taken different numbers."""
        line, body = loop.line, loop.body.statements
        most = loop.cap.iterations if isinstance(loop, tree.While) else len(loop.counter.values)
        leave: list[Statement] = [tree.Jump(line, "break")]
        test: list[Statement] = []
        if isinstance(loop, tree.While) and loop.value != TRUE:
            test.append(branch(line, negated(loop.value), leave))
        count = min(max(_BETWEEN_HANDOVERS // (cost([*test, *body]) + 1), 1), _MOST_TURNS)
        turn = tree.Counter(I32, self.names.name("turn"), range(count))
        taken = self.names.variable("turns", I32 if most < 2**30 else tree.I64)
        # `taken` is a multiple of `count`, so only one of the stage's turns can be one too many.
        end = [tree.Fail(line, loop.cap)] if isinstance(loop, tree.While) else leave
        is_spent = branch(line, rules.operate("==", taken, most - most % count), end)
        test.append(branch(line, rules.operate("==", turn, most % count), [is_spent]))
        if isinstance(loop, tree.For):
            counter, values = loop.counter, loop.counter.values
            index = self.names.variable(counter.name, I32, tree.largest(counter))
            # Clamped even in idle lanes, since it may index a table.
            steps = rules.convert(
                rules.operate("min", rules.operate("+", taken, turn), most - 1), I32
            )
            value = rules.operate("+", rules.operate("*", steps, values.step), values.start)
            body = rewriting.copied(body, lambda expr: index if expr == counter else expr)
            body.insert(0, Assign(line, index, value))
        turns = tree.For(line, turn, Block(self._leaving([*test, *body], rest)))
        stage = self._stage([turns, Assign(line, taken, rules.operate("+", taken, count))])
        stage.body.statements.append(again := _handover(line, stage))
        return [Assign(line, taken, rules.constant(0, taken.type)), again]

    def _leaving(self, statements: Sequence[Statement], rest: _Place) -> list[Statement]:
        """A loop's body, in which the ways out lead on to the rest of the program."""
        code: list[Statement] = []
        for statement in statements:
            if isinstance(statement, tree.If):
                arms = [self._arm(arm, rest) for arm in tree.inner_blocks(statement)]
                code.append(branch(statement.line, statement.value, *arms))
            elif isinstance(statement, tree.Jump) and statement.kind == "break":
                code += self._arrive(rest, _COSTLY_IN_A_LOOP)
            else:
                code += self._returning([statement], rest)
        return code

    def _arm(self, arm: Block, rest: _Place) -> list[Statement]:
        """One that ends the loop is run after it, and not on every turn for a lane or two."""
        if not arm.statements:
            return []
        *first, last = arm.statements
        breaks = isinstance(last, tree.Jump) and last.kind == "break"
        if (breaks or isinstance(last, tree.Return)) and not walks.jumps(Block(first)):
            place = rest.before(first if breaks else arm.statements)
            return self._arrive(place if place.statements else rest, _COSTLY_IN_A_LOOP)
        return self._leaving(arm.statements, rest)


def _handover(line: int, stage: Routine) -> tree.Handover:
    return tree.Handover(line, Call(stage.type, stage, tuple(stage.parameters)))


def _is_cut(callee: Routine) -> bool:
    return grouped(callee) is not callee


def _any_cut(exprs: Sequence[Expr]) -> bool:
    return any(_is_cut(callee) for expr in exprs for callee in walks.callees(expr))


def _branches(block: Block) -> int:
    return sum(isinstance(statement, tree.If) for statement in walks.statements(block))
