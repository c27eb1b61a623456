"""Forward-mode differentiation, from a routine to a routine.

The routine is flattened, each assignment is joined by those of its `tangents`, with the chain
rule from `slopes`, and `simplify` then drops whatever the result does not need.
"""

import copy
import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

from longtail.simt import rewriting, rules, walks
from longtail.simt.differentiation import simplify, slopes
from longtail.simt.differentiation.tangents import (
    ALWAYS,
    NEVER,
    ONE,
    ZERO,
    Place,
    State,
    Tangent,
    TangentVariables,
)
from longtail.simt.tree import (
    BOOL,
    F32,
    U32,
    Assign,
    Block,
    Call,
    Const,
    Expr,
    For,
    If,
    Jump,
    Op,
    Return,
    Routine,
    Statement,
    Var,
    While,
)  # fmt: skip

# A routine returns one value, so a callee says "the result does not move" with this tangent.
_UNMOVED = Const(F32, -0.0)
_UNMOVED_BITS = 0x80000000


class _Activity(NamedTuple):
    """What is known, when compiling, of a callee's argument or result."""

    moves: Const | None  # None if that depends on the lane
    lost: Place | None


def _activity(*tangents: Tangent) -> _Activity:
    moves = next((m for m in (ALWAYS, NEVER) if all(t.moves == m for t in tangents)), None)
    return _Activity(moves, _lost(tangents))


def _lost(tangents: Iterable[Tangent]) -> Place | None:
    return next((tangent.lost for tangent in tangents if tangent.lost), None)


@rewriting.cached_on_routine
def derivative(routine: Routine, k: int) -> Routine:
    """The routine's partial derivative by parameter k, with the same parameters.

    It is float32 even for float16: a slope may overflow that where the gradient would not.
    """
    source, by = routine.source, routine.parameters[k]
    for what, type in (by.name, by.type), ("its result", routine.type):
        if type.kind != "f":
            message = f"{source.name} has no derivative by {by.name}: {what} is {type}, not a float"
            raise source.error(source.definition.lineno, message)
    walk = _Differentiator(routine, f"d{by.name}")
    result = walk.run({by: Tangent(ONE, ALWAYS)})
    if result.lost:
        raise result.lost[0].error(
            result.lost[1],
            f"{source.name} has no derivative by {by.name}: its result depends on the bits that "
            "`.view` takes here; compute it with arithmetic, or pass an argument that needs no "
            "gradient",
        )
    for statement, tangent in walk.returns.items():
        statement.value = tangent.value
    if result.moves == NEVER:
        walk.body = Block([Return(source.definition.lineno, ZERO)])
    summary = f"The derivative of {routine.name} by {by.name}."
    return walk.finish(f"{routine.name}_d{by.name}", summary, routine.parameters)


@rewriting.cached_on_routine
def _callee(routine: Routine, activities: tuple[_Activity, ...]) -> tuple[Routine, _Activity]:
    """The routine for the result's tangent. It also takes what `_passed` lists."""
    walk = _Differentiator(routine, "dot")
    seeds: State = {}
    for parameter, (moves, lost) in zip(routine.parameters, activities, strict=True):
        value, flag = walk.tangent_variables.of(parameter)
        seeds[parameter] = Tangent(ZERO if moves == NEVER else value, moves or flag, lost)
    result = walk.run(seeds)
    for statement, tangent in walk.returns.items():
        statement.value = tangent.value
        if result.moves is None:  # Adding 0 turns a tangent that happens to be -0 into +0.
            moving = rules.operate("+", tangent.value, 0.0)
            statement.value = slopes.choose(tangent.moves, moving, _UNMOVED)
    parameters = routine.parameters + [v for v in _passed(seeds.values()) if isinstance(v, Var)]
    summary = f"The derivative of {routine.name}, given those of its arguments."
    summary += " It is -0 where the result does not depend on them." * (result.moves is None)
    return walk.finish(f"{routine.name}_tangent", summary, parameters), result


def _passed(tangents: Iterable[Tangent]) -> list[Expr]:
    moving = [tangent for tangent in tangents if tangent.moves != NEVER]
    return [t.value for t in moving] + [t.moves for t in moving if t.moves != ALWAYS]


def _has_moved(returned: Expr) -> Expr:
    return rules.operate("!=", rules.view(returned, U32), _UNMOVED_BITS)


class _Differentiator:
    """Adds tangents to a routine's statements, tracking what is known of each on the way."""

    def __init__(self, routine: Routine, suffix: str) -> None:
        self.routine, self.body, self.line = routine, routine.body, routine.source.definition.lineno
        itself = Call(routine.type, routine, tuple(routine.parameters))
        if slopes.has_rule(itself):
            self.body = Block([Return(self.line, itself)])
        self.names = rewriting.Names(routine)
        self.tangent_variables = TangentVariables(suffix, self.names)
        self.returns: dict[Return, Tangent] = {}  # whose values the caller fills in
        self.jumped: dict[str, list[State]] = {}

    def run(self, seeds: State) -> _Activity:
        out: list[Statement] = []
        state: State = {}
        for parameter in self.routine.parameters:
            seed = seeds.get(parameter, Tangent())
            out += self.tangent_variables.assign(self.line, parameter, seed, state)
        body, _ = self._block(simplify.flattened(self.body), state)
        self.body = Block(out + body.statements)
        final = walks.statements(self.body)  # A loop is walked until what is known of it settles.
        self.returns = {s: self.returns[s] for s in final if isinstance(s, Return)}
        return _activity(*self.returns.values())

    def finish(self, name: str, summary: str, parameters: list[Var]) -> Routine:
        body = simplify.tidied(self.body, self.names)
        walks.place_variables(body, parameters)
        source = copy.copy(self.routine.source)
        source.docstring = summary
        return Routine(name, source, list(parameters), F32, body)

    def _block(self, block: Block, state: State) -> tuple[Block, list[State]]:
        """The new block, and the state at its end if a lane can get there."""
        out: list[Statement] = []
        ends = [state]
        for statement in block.statements:
            state, self.line = self.tangent_variables.join(ends), statement.line
            ends = []
            match statement:
                case Assign():
                    out += self._assign(statement, state)
                    ends = [state]
                case Return():
                    out.append(returned := dataclasses.replace(statement))
                    self.returns[returned] = self._tangent(statement.value, state)
                case Jump():
                    out.append(statement)
                    self.jumped[statement.kind].append(state)
                case If():
                    then, first = self._block(statement.then, state)
                    otherwise, second = self._block(statement.otherwise, state)
                    out.append(If(statement.line, statement.value, then, otherwise))
                    ends = first + second
                case For() | While():
                    ends = self._loop(statement, out, state)
        return Block(out), ends

    def _loop(self, loop: For | While, out: list[Statement], entry: State) -> list[State]:
        if isinstance(loop, For) and not loop.counter.values:
            return [entry]
        outer, head = self.jumped, entry
        while True:
            self.jumped = {"break": [], "continue": []}
            body, ends = self._block(loop.body, head)
            ends += self.jumped["continue"]
            joined = self.tangent_variables.join([head, *ends])
            if all(joined[variable] == head[variable] for variable in head):
                break
            head = {variable: joined[variable] for variable in head}
        out.append(dataclasses.replace(loop, body=body))
        if isinstance(loop, While):
            ends = [] if loop.value == ALWAYS else [head]
        broken, self.jumped = self.jumped["break"], outer
        return ends + broken

    def _assign(self, statement: Assign, state: State) -> list[Assign]:
        target, is_new = statement.target, statement.target not in state
        tangent = self._tangent(statement.value, state, target if is_new else None)
        if tangent.moves == _has_moved(tangent.value):  # Its call may read the old tangent.
            tangent = tangent._replace(moves=_has_moved(self.tangent_variables.of(target)[0]))
        updates = self.tangent_variables.assign(self.line, target, tangent, state)
        if is_new:
            return [statement, *updates]
        self.tangent_variables.forget({target}, state)
        return [*updates, statement]  # The slope may need the old value.

    def _tangent(self, expr: Expr, state: State, result: Var | None = None) -> Tangent:
        """`result` holds the expression's value, if given."""
        if isinstance(expr, Var):
            return state.get(expr, Tangent())
        if not isinstance(expr, Op | Call) or expr.type == BOOL:
            return Tangent()
        tangents = [self._tangent(arg, state) for arg in expr.args]
        if _activity(*tangents) == (NEVER, None):
            return Tangent()
        if isinstance(expr, Call) and not slopes.has_rule(expr):
            routine, (moves, lost) = _callee(expr.routine, tuple(map(_activity, tangents)))
            if moves == NEVER:
                return Tangent(lost=lost)
            call = Call(F32, routine, (*expr.args, *_passed(tangents)))
            return Tangent(call, moves or _has_moved(call), lost)
        name = expr.name if isinstance(expr, Op) else None
        lost = _lost(tangents[:1] if name == "copysign" else tangents)
        if name == "view" and tangents[0].moves != NEVER:
            return Tangent(lost=lost or (self.routine.source, self.line))
        if expr.type.kind != "f":
            return Tangent(lost=lost)
        try:
            return slopes.of(expr, result or expr, tangents)._replace(lost=lost)
        except rules.Refusal as refusal:
            raise self.routine.source.error(self.line, str(refusal)) from None
