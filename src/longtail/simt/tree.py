"""The typed program: what `reading` builds, and every pass and target reads.

Expressions have no effects and are defined for every input, so a back end may compute them in idle
lanes. The exception is a call that can reach an uneven loop, and so perhaps a cap: in an arm of a
select, or to the right of a boolean `&` or `|`, it runs only in the lanes that need it.

The operator "all" is a vote: whether its operand holds in every active lane of the warp. It is
only ever an `if`'s whole condition, and chooses between two ways to the same results.

float16 is only moved, converted and selected here: `reading` has already turned its
arithmetic into float32 operations, each rounded back.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from longtail.simt.source import Source

WARP = 32

Type = np.dtype[Any]
BOOL, F16, F32 = np.dtype(np.bool_), np.dtype(np.float16), np.dtype(np.float32)
I32, U32, I64, U64 = (np.dtype(t) for t in (np.int32, np.uint32, np.int64, np.uint64))
U16 = np.dtype(np.uint16)  # only to hold a float16's bits
TYPES = (BOOL, F16, F32, U16, I32, U32, I64, U64)
SMALLEST_NORMAL = 2.0**-126  # of float32

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    values: np.ndarray

    @property
    def key(self) -> tuple[Any, ...]:
        return self.name, self.values.dtype.str, self.values.shape, self.values.tobytes()


@dataclass(frozen=True)
class Const:
    type: Type
    value: Any


@dataclass(frozen=True)
class Var:
    type: Type
    name: str
    largest: int | None = None  # see `largest`


@dataclass(frozen=True)
class Counter:
    """A loop's variable, which is the same in every lane."""

    type: Type
    name: str
    values: range


@dataclass(frozen=True)
class Op:
    type: Type
    name: str
    args: tuple[Expr, ...]


@dataclass(frozen=True)
class Lookup:
    """A table read. `rules.lookup` has put every index in range."""

    type: Type
    table: Table
    args: tuple[Expr, ...]


@dataclass(frozen=True)
class Call:
    type: Type
    routine: Routine
    args: tuple[Expr, ...]


Expr = Const | Var | Counter | Op | Lookup | Call
TRUE, FALSE = Const(BOOL, True), Const(BOOL, False)


@dataclass(eq=False)
class Assign:
    line: int
    target: Var
    value: Expr


@dataclass(eq=False)
class If:
    line: int
    value: Expr
    then: Block
    otherwise: Block


@dataclass(eq=False)
class For:
    """A loop over a constant range. Every other loop is a `While`."""

    line: int
    counter: Counter
    body: Block


@dataclass(frozen=True, order=True)
class Cap:
    """How often a lane may run the body of the loop on that line, each time that it enters."""

    file: str
    line: int
    iterations: int


@dataclass(eq=False)
class While:
    """A lane that would exceed the cap is noted, and its result then means nothing."""

    line: int
    value: Expr
    body: Block
    cap: Cap


@dataclass(eq=False)
class Return:
    line: int
    value: Expr


@dataclass(eq=False)
class Jump:
    line: int
    kind: str  # "break" or "continue"


@dataclass(eq=False)
class Handover:
    """Return the value of a call to a stage, which the lane may first wait for: see `stages`."""

    line: int
    value: Call


@dataclass(eq=False)
class Fail:
    """The lane has reached the cap of a loop that became a stage. It is noted, and ends."""

    line: int
    cap: Cap


Statement = Assign | If | For | While | Return | Jump | Handover | Fail
Ending = Return | Handover | Fail


@dataclass(eq=False)
class Block:
    statements: list[Statement] = field(default_factory=list)
    # The variables for which this is the innermost block that holds every use.
    variables: list[Var] = field(default_factory=list)


@dataclass(eq=False)
class Routine:
    """A function, typed for one combination of argument types and tables."""

    name: str
    source: Source
    parameters: list[Var]
    type: Type
    body: Block
    library_name: str | None = None  # such as "exp", if it is that built-in function


def largest(expr: Expr) -> int | None:
    """A bound on an integer that is plainly never negative, even in an idle lane."""
    if expr.type.kind not in "iu":
        return None
    if isinstance(expr, Var):
        return expr.largest
    if isinstance(expr, Const):
        return expr.value if expr.value >= 0 else None
    if isinstance(expr, Counter):
        ends = [*expr.values[:1], *expr.values[-1:], 0]
        return max(ends) if min(ends) == 0 else None
    if not isinstance(expr, Op) or expr.name not in ("&", "+"):
        return None
    bounds = [bound for bound in map(largest, expr.args) if bound is not None]
    if expr.name == "&":
        return min(bounds, default=None)
    return sum(bounds) if len(bounds) == 2 and sum(bounds) < 2**31 else None


def is_below(expr: Expr, limit: int) -> bool:
    bound = largest(expr)
    return bound is not None and bound < limit


def in_memory(type: Type, stored: Type | None) -> Type:
    """`stored` is a 16-bit type in which float32 arguments and results lie, if any."""
    return stored if stored is not None and type == F32 else type


def types_in_memory(routine: Routine, stored: Type | None) -> list[Type]:
    """The result's, then the arguments'."""
    types = [routine.type, *(parameter.type for parameter in routine.parameters)]
    return [in_memory(type, stored) for type in types]


def needed_when(expr: Expr) -> tuple[bool, ...]:
    """For each later operand of a choice, the value of the first with which a lane needs it.

    The choices are a select, and a boolean `&` or `|`. For anything else it is empty.
    """
    if not isinstance(expr, Op) or expr.args[0].type != BOOL:
        return ()
    return {"select": (True, False), "&": (True,), "|": (False,)}.get(expr.name, ())


def is_vote(expr: Expr) -> bool:
    return isinstance(expr, Op) and expr.name == "all"


def inner_blocks(statement: Statement) -> tuple[Block, ...]:
    if isinstance(statement, If):
        return statement.then, statement.otherwise
    return (statement.body,) if isinstance(statement, For | While) else ()
