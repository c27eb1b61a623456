"""A function's variables while it is read: their types, and which have a value."""

from dataclasses import dataclass, field

from longtail.simt import rewriting, rules, tree, walks
from longtail.simt.rules import Refusal, Value
from longtail.simt.source import Source
from longtail.simt.tree import Expr, Table, Type, Var


@dataclass
class Hindsight:
    """What later lines showed about earlier ones, in previous readings of the function."""

    types: dict[str, list[Type]] = field(default_factory=dict)  # those tried; the last holds
    read_after_loop: set[str] = field(default_factory=set)


class ReadAgain(Exception):
    """The hindsight has grown, so the function must be read again from its first line."""


class Scope:
    def __init__(self, source: Source, hindsight: Hindsight) -> None:
        self.source, self.hindsight = source, hindsight
        self.variables: dict[str, Var] = {}
        self.fixed: dict[str, tree.Counter | Table] = {}  # names that cannot be assigned
        self.assigned: set[str] = set()  # on every path to here
        self.loop_variables: set[str] = set()
        self._flexible: set[str] = set()  # Nothing that the author wrote settles their type.
        self._stay_whole: set[str] = set()  # They feed an integer `%`, which a rounding ruins.
        self._taken = {*source.locals, *source.outer}

    def read(self, name: str) -> Expr | Table:
        if name in self.fixed:
            return self.fixed[name]
        if name in self.assigned:
            return self.variables[name]
        if name not in self.loop_variables:
            raise Refusal(f"{name} may have no value here: assign it on every path before")
        if name not in self.hindsight.read_after_loop:
            self.hindsight.read_after_loop.add(name)
            raise ReadAgain
        raise Refusal(
            f"{name} may have no value here, as its loop may not run: put `{name} = 0` before it"
        )

    def check_assignable(self, name: str) -> None:
        if isinstance(self.fixed.get(name), Table):
            raise Refusal(f"{name} is a table, and cannot be assigned")

    def assign(self, line: int, name: str, value: Value, *, counts: bool = False) -> tree.Assign:
        """`counts` is for the variable of a loop over a range."""
        self.check_assignable(name)
        if name not in self.variables:
            tried = self.hindsight.types.get(name)
            first = rules.expect(value, tried[-1], name) if tried else rules.typed(value)
            bound = tree.largest(first) if self.source.locals[name] == 1 else None
            self.variables[name] = Var(first.type, name, bound)
            if counts or not isinstance(value, Expr):
                self._flexible.add(name)
        target = self.variables[name]
        if not rules.holds(target.type, value):
            self._reconsider(target, rules.typed(value).type)
        if counts and target.type.kind == "f":
            raise Refusal(
                f"{name} is {target.type} elsewhere: give this loop's variable a new name"
            )
        self.assigned.add(name)
        statement = tree.Assign(line, target, rules.expect(value, target.type, name))
        for op in walks.expressions(statement):
            if isinstance(op, tree.Op) and op.name == "%":
                operands = walks.variables_of(tree.Return(line, op))
                self._stay_whole.update(variable.name for variable in operands)
        return statement

    def _reconsider(self, variable: Var, new_type: Type) -> None:
        """After `total = 0`, a later `total += x` decides the type."""
        name, type = variable.name, variable.type
        would_round = new_type.kind == "f" and name in self._stay_whole
        if name in self._flexible and not would_round:
            tried = self.hindsight.types.setdefault(name, [type])
            if new_type not in tried:
                tried.append(new_type)
                raise ReadAgain
        if new_type.kind == "f" and type.kind in "iu":
            raise Refusal(
                f"{name} is {type}, but this value is {new_type}: give the float a new name, make "
                f"{name} a float from the start, or keep it whole with // or int(...)"
            )

    def hidden_name(self, wanted: str) -> str:
        return rewriting.fresh(wanted, self._taken)

    def hold(self, line: int, wanted: str, value: Expr) -> tree.Assign:
        """Put a value in a new variable, which the author's code cannot name."""
        return tree.Assign(line, Var(value.type, self.hidden_name(wanted)), value)
