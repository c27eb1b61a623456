"""A routine, its callees and its tables in the form that `text` describes."""

import base64
from pathlib import PurePath
from typing import Any

import numpy as np

from longtail.simt import tree
from longtail.simt.tree import Block, Const, Expr, Op, Routine, Statement, Type, Var


class Writer:
    def __init__(self) -> None:
        self.tables: list[Any] = []
        self.routines: list[Any] = []
        self._places: dict[Any, int] = {}  # by a routine, or a table's key

    def place_of(self, routine: Routine) -> int:
        if routine not in self._places:
            source, body = routine.source, self._block(routine.body)  # This adds its callees.
            self._places[routine] = len(self.routines)
            self.routines.append({
                "name": routine.name, "function": source.name, "file": PurePath(source.file).name,
                "line": source.definition.lineno,
                "parameters": [[p.name, p.type.name] for p in routine.parameters],
                "type": routine.type.name, "body": body,
            })  # fmt: skip
        return self._places[routine]

    def _block(self, block: Block) -> list[Any]:
        return [*map(self._statement, block.statements)]

    def _statement(self, statement: Statement) -> list[Any]:
        line, blocks = statement.line, [*map(self._block, tree.inner_blocks(statement))]
        match statement:
            case tree.Assign(target=target, value=value):
                return ["assign", line, target.name, self._value(value)]
            case tree.If(value=value):
                return ["if", line, self._value(value), *blocks]
            case tree.While(value=value, cap=cap):
                return ["while", line, self._value(value), cap.iterations, *blocks]
            case tree.For(counter=tree.Counter(name=name, values=values)):
                return ["for", line, name, values.start, values.stop, values.step, *blocks]
            case tree.Jump(kind=kind):
                return [kind, line]
        assert isinstance(statement, tree.Return), "only a routine as written has a text"
        return ["return", line, self._value(statement.value)]

    def _value(self, expr: Expr) -> Any:
        match expr:
            case Var() | tree.Counter():
                return expr.name
            case Const():
                return ["number", expr.type.name, _encoded(expr.value, expr.type)]
            case tree.Lookup(table=table):
                indices = map(_unclamped, expr.args, table.values.shape)
                return ["lookup", self._table_place(table), *map(self._value, indices)]
        args = [*map(self._value, expr.args)]
        if isinstance(expr, Op):
            return [expr.name, *[expr.type.name] * (expr.name in ("convert", "view")), *args]
        if name := expr.routine.library_name:
            return ["builtin", name, *args]
        return ["call", self.place_of(expr.routine), *args]

    def _table_place(self, table: tree.Table) -> int:
        place, values = self._places.setdefault(table.key, len(self.tables)), table.values
        if place == len(self.tables):
            data = _encoded(values, values.dtype)
            self.tables.append([table.name, values.dtype.name, values.shape, data])
        return place


def _unclamped(index: Expr, size: int) -> Expr:
    """Without the clamp that `rules.lookup` will put back."""
    match index:
        case Op(name="min", args=(inner, Const(value=last))) if last == size - 1:
            match inner:
                case Op(name="max", args=(signed, Const(value=0))) if index.type.kind == "i":
                    return signed
            return inner
    return index


def _encoded(values: Any, type: Type) -> str:
    return base64.b64encode(np.asarray(values, type.newbyteorder("<")).tobytes()).decode()
