"""Tangents, and the variables that hold them.

A tangent is a value's derivative by the chosen parameter, always in float32. Beside it goes
whether the value *moves*: whether the lane computed it from the parameter at all. The tangent of
a value that does not move is 0 and stays 0, whatever slope it meets. One that moves and happens
to be 0 follows IEEE arithmetic, so that a singularity shows as NaN.
"""

from collections.abc import Sequence
from typing import NamedTuple

from longtail.simt.differentiation import simplify
from longtail.simt.rewriting import Names
from longtail.simt.source import Source
from longtail.simt.tree import BOOL, F32, FALSE, TRUE, Assign, Const, Expr, Var

ZERO, ONE = Const(F32, 0.0), Const(F32, 1.0)
NEVER, ALWAYS = FALSE, TRUE

Place = tuple[Source, int]


class Tangent(NamedTuple):
    value: Expr = ZERO
    moves: Expr = NEVER
    # Where the parameter's bits were taken, if the value comes from them and so has no tangent.
    lost: Place | None = None


# How to read each variable's tangent at one point of a routine.
State = dict[Var, Tangent]


class TangentVariables:
    """Each float variable has two: its tangent and whether it moves.

    Both are set whenever it is. But while one is a constant or a copy, a state says to read that
    in its place, which leaves most of those assignments dead.
    """

    def __init__(self, suffix: str, names: Names) -> None:
        self._suffix, self._names = suffix, names
        self._pairs: dict[Var, tuple[Var, Var]] = {}

    def of(self, variable: Var) -> tuple[Var, Var]:
        if variable not in self._pairs:
            value = self._names.variable(f"{variable.name}_{self._suffix}", F32)
            self._pairs[variable] = value, self._names.variable(f"{variable.name}_moves", BOOL)
        return self._pairs[variable]

    def assign(self, line: int, target: Var, tangent: Tangent, state: State) -> list[Assign]:
        if target.type.kind != "f":
            state[target] = tangent
            return []
        pairs = list(zip(self.of(target), (tangent.value, tangent.moves), strict=True))
        value, moves = (
            new if simplify.can_stand_for(new, target) else holder for holder, new in pairs
        )
        if target in state:
            self.forget(set(self.of(target)), state)
        state[target] = Tangent(value, moves, tangent.lost)
        return [Assign(line, holder, new) for holder, new in pairs]

    def forget(self, changed: set[Var], state: State) -> None:
        """Stop reading these variables in place of the tangent variables that copied them."""
        for variable, (value, moves, lost) in state.items():
            if value in changed or moves in changed:
                pairs = zip(self.of(variable), (value, moves), strict=True)
                value, moves = (holder if read in changed else read for holder, read in pairs)
                state[variable] = Tangent(value, moves, lost)

    def join(self, states: Sequence[State]) -> State:
        """What holds on all of these paths, as a new state."""
        joined: State = {}
        for state in states:
            for variable, tangent in state.items():
                first = joined.setdefault(variable, tangent)
                if first is not tangent:
                    triples = zip(self.of(variable), first[:2], tangent[:2], strict=True)
                    value, moves = (a if a == b else holder for holder, a, b in triples)
                    joined[variable] = Tangent(value, moves, first.lost or tangent.lost)
        return joined
