"""Control flow for a warp: every routine runs under a mask of the lanes that are still active."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from longtail.simt import tree, vectors
from longtail.simt.tree import BOOL, I32, Block, Expr, Routine, Statement
from longtail.simt.vectors import Builder, vector

# What a counting build adds up for each statement.
WARPS, LANES, DIVERGENT = range(3)

_NONE = vectors.constant(BOOL, False)
_WORD = ir.IntType(64)
_LONGEST_UNROLLED = 16


def define(module: Any, root: Routine, rows: Mapping[Statement, int] | None) -> Any:
    """Add `root` as a function of (mask, counts, arguments...), with all that it calls.

    With `rows`, the code adds to each statement's row of the int64 matrix `counts`.
    """
    functions: dict[Routine, Any] = {}
    for routine in tree.routines(root):
        types = [vector(BOOL), ir.PointerType(), *(vector(p.type) for p in routine.parameters)]
        signature = ir.FunctionType(vector(routine.type), types)
        function = functions[routine] = ir.Function(module, signature, f"routine{len(functions)}")
        function.linkage = "internal"
        function.attributes.add("alwaysinline")
        _Lowering(function, functions, rows).routine(routine)
    return functions[root]


@dataclass
class _Waiting:
    """A loop's idle lanes: those that rejoin after it, and those that rejoin for the next turn."""

    broke: Any
    continued: Any


class _Lowering:
    def __init__(
        self,
        function: Any,
        functions: Mapping[Routine, Any],
        rows: Mapping[Statement, int] | None,
    ) -> None:
        self.function, self.functions, self.rows = function, functions, rows
        self.builder = Builder(function.append_basic_block())
        self.counts = function.args[1]
        self.variables: dict[tree.Var, Any] = {}
        self.counters: dict[str, Any] = {}
        self.loops: list[_Waiting] = []
        self.has_result = False

    def routine(self, routine: Routine) -> None:
        b = self.builder
        mask, _, *arguments = self.function.args
        self.active = self._slot(vector(BOOL))
        self.result = self._slot(vector(routine.type))
        b.store(mask, self.active)
        for parameter, argument in zip(routine.parameters, arguments, strict=True):
            b.store(argument, self._variable(parameter))
        self._block(routine.body)
        b.ret(b.load(self.result))

    def _slot(self, type: Any) -> Any:
        b = self.builder
        here = b.block
        b.position_at_start(self.function.entry_basic_block)
        slot = b.alloca(type)
        b.store(type(None), slot)
        b.position_at_end(here)
        return slot

    def _variable(self, variable: tree.Var) -> Any:
        if variable not in self.variables:
            self.variables[variable] = self._slot(vector(variable.type))
        return self.variables[variable]

    def _block(self, block: Block, inherited: Sequence[tree.Var] = ()) -> None:
        """Entered with at least one lane active, and abandoned as soon as none is."""
        b = self.builder
        # No lane that is idle here will read these again, so writing them needs no mask.
        owned = [*inherited, *block.variables]
        end = self.function.append_basic_block()
        for statement in block.statements:
            self._statement(statement, owned)
            if tree.leaves(statement) and statement is not block.statements[-1]:
                rest = self.function.append_basic_block()
                b.cbranch(b.any(b.load(self.active)), rest, end)
                b.position_at_end(rest)
                self._keep_branch()
        b.branch(end)
        b.position_at_end(end)

    def _keep_branch(self) -> None:
        # Costs no instruction, but stops LLVM from turning the author's branch into a select.
        self.builder.intrinsic("llvm.sideeffect", ir.VoidType())

    def _statement(self, statement: Statement, owned: list[tree.Var]) -> None:
        b = self.builder
        active = b.load(self.active)
        if self.rows:
            self._count(statement, WARPS, _WORD(1))
            self._count(statement, LANES, b.population(active))
        match statement:
            case tree.Assign(target=target, value=value):
                blend = target not in owned
                self._write(self._variable(target), self._value(value), active if blend else None)
            case tree.Return(value=value):
                blend = self.has_result or bool(self.loops)
                self._write(self.result, self._value(value), active if blend else None)
                self.has_result = True
                b.store(_NONE, self.active)
            case tree.Jump(kind=kind):
                waiting = self.loops[-1].broke if kind == "break" else self.loops[-1].continued
                b.store(b.or_(b.load(waiting), active), waiting)
                b.store(_NONE, self.active)
            case tree.If():
                self._branch(statement, active)
            case tree.Loop() if statement.counter.values:
                self._loop(statement, active, owned)

    def _write(self, slot: Any, value: Any, mask: Any) -> None:
        b = self.builder
        b.store(value if mask is None else b.select(mask, value, b.load(slot)), slot)

    def _count(self, statement: Statement, column: int, amount: Any) -> None:
        assert self.rows is not None
        b = self.builder
        cell = b.gep(self.counts, [_WORD(3 * self.rows[statement] + column)], source_etype=_WORD)
        b.store(b.add(b.load(cell, typ=_WORD), amount), cell)

    def _branch(self, statement: tree.If, active: Any) -> None:
        b = self.builder
        condition = self._value(statement.value)
        masks = b.and_(active, condition), b.and_(active, b.not_(condition))
        if self.rows:
            self._count(statement, DIVERGENT, b.zext(b.and_(*map(b.any, masks)), _WORD))
        survivors = []
        for mask, arm in zip(masks, (statement.then, statement.otherwise), strict=True):
            b.store(mask, self.active)
            if arm.statements:
                with b.if_then(b.any(mask)):
                    self._keep_branch()
                    self._block(arm)
            survivors.append(b.load(self.active) if tree.falls_through(arm) else _NONE)
        b.store(b.or_(*survivors) if tree.leaves(statement) else active, self.active)

    def _loop(self, loop: tree.Loop, entered: Any, owned: list[tree.Var]) -> None:
        b, values = self.builder, loop.counter.values
        waiting = _Waiting(self._slot(vector(BOOL)), self._slot(vector(BOOL)))
        b.store(_NONE, waiting.broke)
        before = b.block
        turn, done = self.function.append_basic_block(), self.function.append_basic_block()
        b.branch(turn)
        b.position_at_end(turn)
        counter = b.phi(ir.IntType(32))
        counter.add_incoming(counter.type(values[0]), before)
        b.store(_NONE, waiting.continued)

        outer, self.counters = self.counters, {**self.counters, loop.counter.name: counter}
        self.loops.append(waiting)
        diverges = any(map(tree.leaves, loop.body.statements))
        self._block(loop.body, () if diverges else owned)
        self.loops.pop()
        self.counters = outer

        again = b.icmp_signed("!=", counter, counter.type(values[-1]))
        if diverges:
            b.store(b.or_(b.load(self.active), b.load(waiting.continued)), self.active)
            again = b.and_(again, b.any(b.load(self.active)))
        counter.add_incoming(b.add(counter, counter.type(values.step)), b.block)
        back = b.cbranch(again, turn, done)
        straight = not any(map(tree.inner_blocks, loop.body.statements))
        if straight and len(values) <= _LONGEST_UNROLLED:
            b.unroll(back)  # LLVM prices 32 lanes too high to do it unasked
        b.position_at_end(done)
        remaining = b.or_(b.load(self.active), b.load(waiting.broke))
        b.store(remaining if tree.leaves(loop) else entered, self.active)

    def _value(self, expr: Expr) -> Any:
        b = self.builder
        match expr:
            case tree.Const():
                return vectors.constant(expr.type, expr.value)
            case tree.Var():
                return b.load(self._variable(expr))
            case tree.Counter():
                return b.spread(self.counters[expr.name])
            case tree.Lookup():
                return b.lookup(expr.table.values, [self._index(arg) for arg in expr.args])
        args = [self._value(arg) for arg in expr.args]
        if isinstance(expr, tree.Call):
            return b.call(self.functions[expr.routine], [b.load(self.active), self.counts, *args])
        return b.operate(expr.name, expr.args[0].type, expr.type, args)

    def _index(self, expr: Expr) -> Any:
        if isinstance(expr, tree.Const):
            return ir.IntType(32)(expr.value)
        if isinstance(expr, tree.Counter):
            return self.counters[expr.name]
        return self.builder.operate("convert", expr.type, I32, [self._value(expr)])
