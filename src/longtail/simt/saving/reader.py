"""From the form that `text` describes back to a routine.

The tree is built by `rules`, as in `reading`. So whatever the text says, its types agree and
its indices stay in their tables.
"""

import base64
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from longtail.simt import library, rules, tree, walks
from longtail.simt.source import Source
from longtail.simt.tree import BOOL, I32, Block, Const, Expr, Routine, Statement, Type, Var

_TYPES = {type.name: type for type in tree.TYPES}
_ARITY = {
    **dict.fromkeys(("neg", "abs", "~", "sqrt", "floor", "ceil", "trunc", "rint"), 1),
    **dict.fromkeys(("isnan", "isinf", "isfinite"), 1),
    **dict.fromkeys(("+", "-", "*", "/", "//", "%", "<<", ">>", "&", "|", "^"), 2),
    **dict.fromkeys(("min", "max", "copysign", *tree.COMPARISONS), 2),
    "fma": 3,
}


def last_routine(tables: Any, routines: Any) -> Routine:
    held, found = [_table(*fields) for fields in tables], list[Routine]()
    for fields in routines:
        found.append(_Reader(fields, held, found).routine)
    return found[-1]


class _UnsavedSource(Source):
    """The source is not saved, but errors can still name the file and the line."""

    def __init__(self, name: str, file: str, line: int) -> None:
        self.name, self.file, self.docstring = name, file, None
        self.definition = cast(Any, SimpleNamespace(lineno=line))

    def text(self, line: int) -> str:
        return ""


class _Reader:
    """Of one routine. It takes no variable's bounds on trust, so it may clamp more indices."""

    def __init__(self, fields: Any, tables: list[tree.Table], callees: list[Routine]) -> None:
        self._tables, self._callees, self._type = tables, callees, _TYPES[fields["type"]]
        self._source = source = _UnsavedSource(
            _name(fields["function"]), fields["file"], fields["line"]
        )
        parameters = [Var(_TYPES[type], _name(name)) for name, type in fields["parameters"]]
        self._variables = {parameter.name: parameter for parameter in parameters}
        require(len(self._variables) == len(parameters), "two parameters have one name")
        require(isinstance(source.file, str), "its file has no name")
        self._loops: list[tree.Counter | None] = []  # those that are open; None for a `while`
        body = self._block(fields["body"])
        require(not walks.falls_through(body), "it can end without a result")
        walks.place_variables(body, parameters)
        self.routine = Routine(_name(fields["name"]), source, parameters, self._type, body)

    def _block(self, statements: Any) -> Block:
        return Block([*map(self._statement, statements)])

    def _body(self, counter: tree.Counter | None, statements: Any) -> Block:
        self._loops.append(counter)
        body = self._block(statements)
        self._loops.pop()
        return body

    def _counter(self, name: str) -> tree.Counter | None:
        return next((each for each in self._loops[::-1] if each and each.name == name), None)

    def _statement(self, fields: Any) -> Statement:
        match fields:
            case ["assign", int(line), name, saved] if not self._counter(name):
                value = self._value(saved)
                target = self._variables.setdefault(name, Var(value.type, _name(name)))
                return tree.Assign(line, target, rules.expect(value, target.type, name))
            case ["if", int(line), test, then, otherwise]:
                return tree.If(line, self._test(test), self._block(then), self._block(otherwise))
            case ["while", int(line), test, int(turns), body] if 0 < turns < 2**63:
                cap = tree.Cap(self._source.file, line, int(turns))
                return tree.While(line, self._test(test), self._body(None, body), cap)
            case ["for", int(line), name, *bounds, body] if max(map(abs, bounds)) < 2**30:
                counter = tree.Counter(I32, _name(name), range(*bounds))
                return tree.For(line, counter, self._body(counter, body))
            case [("break" | "continue") as kind, int(line)] if self._loops:
                return tree.Jump(line, kind)
            case ["return", int(line), saved]:
                return tree.Return(line, rules.expect(self._value(saved), self._type, "the result"))
        raise ValueError(f"it has the statement {fields!r:.40}")

    def _test(self, fields: Any) -> Expr:
        return rules.convert(self._value(fields), BOOL)

    def _value(self, fields: Any) -> Expr:
        match fields:
            case str(name):
                return self._counter(name) or self._variables[name]
            case ["number", type, data]:
                return Const(_TYPES[type], _decoded(data, _TYPES[type]).item())
            case ["convert", type, value]:
                return rules.convert(self._value(value), _TYPES[type])
            case ["view", type, value]:
                return rules.view(self._value(value), _TYPES[type])
            case ["select", test, then, otherwise]:
                return rules.select(self._test(test), self._value(then), self._value(otherwise))
            case ["lookup", place, *indices]:
                return rules.lookup(self._tables[place], [*map(self._value, indices)])
            case ["call", place, *args]:
                return self._call(self._callees[place], args)
            case ["builtin", name, *args]:
                return self._call(library.routine_of(name), args)
            case [str(name), *args] if _ARITY.get(name) == len(args):
                return rules.operate(name, *map(self._value, args))
        raise ValueError(f"it has the value {fields!r:.40}")

    def _call(self, callee: Routine, args: list[Any]) -> Expr:
        pairs = zip(map(self._value, args), callee.parameters, strict=True)
        return tree.Call(
            callee.type, callee, (*(rules.expect(a, p.type, p.name) for a, p in pairs),)
        )


def _table(name: Any, type: Any, shape: Any, data: Any) -> tree.Table:
    return rules.table(_name(name), _decoded(data, _TYPES[type]).reshape(shape))


def _decoded(data: str, type: Type) -> np.ndarray:
    return np.frombuffer(base64.b64decode(data, validate=True), type.newbyteorder("<"))


def _name(name: Any) -> str:
    """Emitted code may have it in a comment."""
    require(isinstance(name, str) and name.isprintable(), f"it has the name {name!r:.40}")
    return name


def require(holds: bool, problem: str) -> None:
    if not holds:
        raise ValueError(problem)
