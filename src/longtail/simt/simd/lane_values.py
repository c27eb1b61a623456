"""A routine's state in a warp, as LLVM IR: its variables, its active lanes, its expressions."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from longtail.simt import caps, tree, walks
from longtail.simt.simd.builder import POINTER, WORD, Module
from longtail.simt.simd.vectors import Builder
from longtail.simt.tree import BOOL, I32, Expr, Routine


class Context(NamedTuple):
    """What every routine takes between its mask and its arguments."""

    positions: Any  # of the lanes' inputs
    capped: Any  # points to the least note so far, or `caps.NONE`
    counts: Any  # for a counting build

    def lanes_before_note(self, b: Builder) -> Any:
        """The lanes before the noted one. The rest can matter no more, and may hold nonsense."""
        position = b.trunc(b.lshr(b.load(self.capped, typ=WORD), WORD(caps.BITS)), ir.IntType(32))
        return b.icmp_unsigned("<", self.positions, b.spread(position))

    def note(self, b: Builder, lanes: Any, number: int) -> None:
        lanes = b.and_(lanes, self.lanes_before_note(b))
        with b.if_then(b.any(lanes)):
            positions = b.select(lanes, self.positions, b.constant(I32, -1))
            least = b.intrinsic(f"llvm.vector.reduce.umin.v{b.width}i32", ir.IntType(32), positions)
            b.store(b.or_(b.shl(b.zext(least, WORD), WORD(caps.BITS)), WORD(number)), self.capped)


def signature(module: Module, routine: Routine) -> Any:
    """It takes a mask, a `Context` and its arguments.

    One that hands lanes over returns a structure: its result, then for each successor a mask and
    the arguments.
    """
    result = module.vector(routine.type)
    if handed := [type for stage in walks.successors(routine) for type in _handed(stage)]:
        result = ir.LiteralStructType([result, *map(module.vector, handed)])
    context = module.vector(I32), POINTER, POINTER
    arguments = [module.vector(parameter.type) for parameter in routine.parameters]
    return ir.FunctionType(result, [module.vector(BOOL), *context, *arguments])


def _handed(stage: Routine) -> list[tree.Type]:
    return [BOOL, *(parameter.type for parameter in stage.parameters)]


class Frame:
    """The function for one routine, as it is written. `functions` are those of its callees."""

    def __init__(self, routine: Routine, functions: Mapping[Routine, Any]) -> None:
        self.function, self.functions = functions[routine], functions
        self.builder = b = Builder(self.function)
        entered, *rest = self.function.args
        self.context = Context(*rest[: len(Context._fields)])
        self.counters: dict[str, Any] = {}
        self._variables: dict[tree.Var, Any] = {}
        self.active, self.result = self.slot(BOOL), self.slot(routine.type)
        self.handed = {to: [*map(self.slot, _handed(to))] for to in walks.successors(routine)}
        b.store(entered, self.active)
        for parameter, argument in zip(
            routine.parameters, rest[len(Context._fields) :], strict=True
        ):
            b.store(argument, self.variable(parameter))

    def finish(self) -> None:
        b = self.builder
        result = b.load(self.result)
        if self.handed:
            slots = [self.result, *(slot for slots in self.handed.values() for slot in slots)]
            result = self.function.ftype.return_type(ir.Undefined)
            for index, slot in enumerate(slots):
                result = b.insert_value(result, b.load(slot), index)
        b.ret(result)

    def slot(self, type: tree.Type) -> Any:
        return self.builder.slot(self.builder.vector(type))

    def variable(self, variable: tree.Var) -> Any:
        if variable not in self._variables:
            self._variables[variable] = self.slot(variable.type)
        return self._variables[variable]

    def write(self, slot: Any, value: Any, mask: Any) -> None:
        b = self.builder
        b.store(value if mask is None else b.select(mask, value, b.load(slot)), slot)

    def value(self, expr: Expr, guards: Sequence[Any] = ()) -> Any:
        """Only the active lanes that are in all of `guards` will use it."""
        b = self.builder
        match expr:
            case tree.Const():
                return b.constant(expr.type, expr.value)
            case tree.Var():
                return b.load(self.variable(expr))
            case tree.Counter():
                return b.spread(self.counters[expr.name])
            case tree.Lookup():
                return b.lookup(expr.table.values, [self._index(arg, guards) for arg in expr.args])
            case tree.Call():
                args, mask = [self.value(arg, guards) for arg in expr.args], b.load(self.active)
                if walks.has_uneven_loop(expr.routine):
                    mask = functools.reduce(b.and_, guards, mask)
                return b.call(self.functions[expr.routine], [mask, *self.context, *args])
        args = [first := self.value(expr.args[0], guards)]
        for arg, when in itertools.zip_longest(expr.args[1:], tree.needed_when(expr)):
            guard = [] if when is None else [first if when else b.not_(first)]
            args.append(self.value(arg, [*guards, *guard]))
        return b.operate(expr.name, expr.args[0].type, expr.type, args)

    def _index(self, expr: Expr, guards: Sequence[Any]) -> Any:
        if isinstance(expr, tree.Const):
            return ir.IntType(32)(expr.value)
        if isinstance(expr, tree.Counter):
            return self.counters[expr.name]
        return self.builder.operate("convert", expr.type, I32, [self.value(expr, guards)])
