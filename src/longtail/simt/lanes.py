"""Control flow for a warp: every routine runs under a mask of the lanes that are still active."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from longtail.simt import caps, tree, vectors
from longtail.simt.tree import BOOL, I32, Block, Expr, Routine, Statement
from longtail.simt.vectors import Builder, vector

# What a counting build adds up for each statement; and for a loop, over the runs of its body.
COLUMNS = WARPS, LANES, DIVERGENT, ITERATIONS, WORKING, WAITING = range(6)

_NONE = vectors.constant(BOOL, False)
_WORD = ir.IntType(64)
_LONGEST_UNROLLED = 16
# For each later operand, the value of the first with which a lane needs it.
_NEEDS = {"select": (True, False), "&": (True,), "|": (False,)}


def define(module: Any, root: Routine, rows: Mapping[Statement, int] | None) -> Any:
    """Add `root` as a function of (mask, counts, capped, arguments...), with all that it calls.

    `capped` points to `caps.NONE`. The first lane to reach a loop's cap leaves its note there.
    With `rows`, the code adds to each statement's row of the int64 matrix `counts`.
    """
    functions: dict[Routine, Any] = {}
    numbers = caps.numbers(root)
    for routine in tree.routines(root):
        types = [
            vector(BOOL),
            *[ir.PointerType()] * 2,
            *(vector(p.type) for p in routine.parameters),
        ]
        signature = ir.FunctionType(vector(routine.type), types)
        function = functions[routine] = ir.Function(module, signature, f"routine{len(functions)}")
        function.linkage = "internal"
        function.attributes.add("alwaysinline")
        _Lowering(function, functions, numbers, rows).routine(routine)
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
        numbers: Mapping[tree.Cap, int],
        rows: Mapping[Statement, int] | None,
    ) -> None:
        self.function, self.functions, self.rows = function, functions, rows
        self.builder = Builder(function.append_basic_block())
        self.numbers, (self.counts, self.capped) = numbers, function.args[1:3]
        self.variables: dict[tree.Var, Any] = {}
        self.counters: dict[str, Any] = {}
        self.loops: list[_Waiting] = []
        self.has_result = False

    def routine(self, routine: Routine) -> None:
        b = self.builder
        mask, _, _, *arguments = self.function.args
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
        for position, statement in enumerate(block.statements):
            self._statement(statement, owned, _last_used(block, position))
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

    def _statement(
        self, statement: Statement, owned: list[tree.Var], spent: list[tree.Var]
    ) -> None:
        b = self.builder
        active = b.load(self.active)
        if not isinstance(statement, tree.If | tree.While):  # These count each test.
            self._count_run(statement)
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
            case tree.While():
                self._while(statement, active, spent)
            case tree.Loop() if statement.counter.values:
                self._loop(statement, active, owned, spent)

    def _write(self, slot: Any, value: Any, mask: Any) -> None:
        b = self.builder
        b.store(value if mask is None else b.select(mask, value, b.load(slot)), slot)

    def _count(self, statement: Statement, column: int, amount: Any) -> None:
        assert self.rows is not None
        b = self.builder
        cell = b.gep(
            self.counts, [_WORD(len(COLUMNS) * self.rows[statement] + column)], source_etype=_WORD
        )
        b.store(b.add(b.load(cell, typ=_WORD), amount), cell)

    def _count_run(self, statement: Statement) -> None:
        if self.rows:
            self._count(statement, WARPS, _WORD(1))
            self._count(statement, LANES, self.builder.population(self.builder.load(self.active)))

    def _test(self, statement: tree.If | tree.While) -> tuple[Any, Any]:
        """The active lanes for which the condition holds, and the others."""
        b = self.builder
        self._count_run(statement)
        active, condition = b.load(self.active), self._value(statement.value)
        masks = b.and_(active, condition), b.and_(active, b.not_(condition))
        if self.rows:
            self._count(statement, DIVERGENT, b.zext(b.and_(*map(b.any, masks)), _WORD))
        return masks

    def _branch(self, statement: tree.If, active: Any) -> None:
        b, masks, survivors = self.builder, self._test(statement), []
        for mask, arm in zip(masks, (statement.then, statement.otherwise), strict=True):
            b.store(mask, self.active)
            if arm.statements:
                with b.if_then(b.any(mask)):
                    self._keep_branch()
                    self._block(arm)
            survivors.append(b.load(self.active) if tree.falls_through(arm) else _NONE)
        b.store(b.or_(*survivors) if tree.leaves(statement) else active, self.active)

    def _loop(
        self, loop: tree.Loop, entered: Any, owned: list[tree.Var], spent: list[tree.Var]
    ) -> None:
        b, values = self.builder, loop.counter.values
        waiting = _Waiting(self._slot(vector(BOOL)), self._slot(vector(BOOL)))
        b.store(_NONE, waiting.broke)
        before = b.block
        turn, done = self.function.append_basic_block(), self.function.append_basic_block()
        b.branch(turn)
        b.position_at_end(turn)
        counter = b.phi(ir.IntType(32))
        counter.add_incoming(counter.type(values[0]), before)

        outer, self.counters = self.counters, {**self.counters, loop.counter.name: counter}
        diverges = any(map(tree.leaves, loop.body.statements))
        self._iterate(loop, entered, waiting, spent if diverges else owned)
        self.counters = outer

        again = b.icmp_signed("!=", counter, counter.type(values[-1]))
        if diverges:
            again = b.and_(again, b.any(b.load(self.active)))
        counter.add_incoming(b.add(counter, counter.type(values.step)), b.block)
        back = b.cbranch(again, turn, done)
        straight = not any(map(tree.inner_blocks, loop.body.statements))
        if straight and len(values) <= _LONGEST_UNROLLED:
            b.unroll(back)  # LLVM prices 32 lanes too high to do it unasked
        b.position_at_end(done)
        remaining = b.or_(b.load(self.active), b.load(waiting.broke))
        b.store(remaining if tree.leaves(loop) else entered, self.active)

    def _while(self, loop: tree.While, entered: Any, spent: list[tree.Var]) -> None:
        b = self.builder
        waiting = _Waiting(self._slot(vector(BOOL)), self._slot(vector(BOOL)))
        b.store(_NONE, waiting.broke)
        # Once a lane has failed the values mean nothing, and no later loop is worth running.
        noted = b.load(self.capped, typ=_WORD)
        is_sound = b.icmp_signed("==", noted, _WORD(caps.NONE))
        allowed, before = b.select(is_sound, _WORD(loop.cap.iterations), _WORD(0)), b.block
        test, check, turn, failed, done = (self.function.append_basic_block() for _ in range(5))
        b.branch(test)

        b.position_at_end(test)
        left = b.phi(_WORD)
        left.add_incoming(allowed, before)
        staying, finished = self._test(loop)
        b.store(b.or_(b.load(waiting.broke), finished), waiting.broke)
        b.store(staying, self.active)
        b.cbranch(b.any(staying), check, done)
        b.position_at_end(check)
        b.cbranch(b.icmp_signed("==", left, _WORD(0)), failed, turn).set_weights([1, 1000])

        b.position_at_end(turn)
        self._iterate(loop, entered, waiting, spent)
        left.add_incoming(b.sub(left, _WORD(1)), b.block)
        if any(map(tree.leaves, loop.body.statements)):
            b.cbranch(b.any(b.load(self.active)), test, done)
        else:
            b.branch(test)

        b.position_at_end(failed)
        note = b.or_(b.shl(b.first(staying), _WORD(caps.BITS)), _WORD(self.numbers[loop.cap]))
        noted = b.load(self.capped, typ=_WORD)
        b.store(b.select(b.icmp_signed("==", noted, _WORD(caps.NONE)), note, noted), self.capped)
        b.branch(done)
        b.position_at_end(done)
        remaining = b.or_(b.load(self.active), b.load(waiting.broke))
        b.store(remaining if tree.leaves(loop) else entered, self.active)

    def _iterate(
        self, loop: tree.Loop | tree.While, entered: Any, waiting: _Waiting,
        unmasked: Sequence[tree.Var],
    ) -> None:  # fmt: skip
        """Run the body once. The lanes that continued are then active again."""
        b = self.builder
        if self.rows:
            working = b.population(b.load(self.active))
            self._count(loop, ITERATIONS, _WORD(1))
            self._count(loop, WORKING, working)
            self._count(loop, WAITING, b.sub(b.population(entered), working))
        b.store(_NONE, waiting.continued)
        self.loops.append(waiting)
        self._block(loop.body, unmasked)
        self.loops.pop()
        b.store(b.or_(b.load(self.active), b.load(waiting.continued)), self.active)

    def _value(self, expr: Expr, guards: Sequence[Any] = ()) -> Any:
        """Only the active lanes that are in all of `guards` will use it."""
        b = self.builder
        match expr:
            case tree.Const():
                return vectors.constant(expr.type, expr.value)
            case tree.Var():
                return b.load(self._variable(expr))
            case tree.Counter():
                return b.spread(self.counters[expr.name])
            case tree.Lookup():
                return b.lookup(expr.table.values, [self._index(arg, guards) for arg in expr.args])
            case tree.Call():
                args, mask = [self._value(arg, guards) for arg in expr.args], b.load(self.active)
                if tree.caps(expr.routine):
                    mask = functools.reduce(b.and_, guards, mask)
                return b.call(self.functions[expr.routine], [mask, self.counts, self.capped, *args])
        args = [first := self._value(expr.args[0], guards)]
        needs = _NEEDS.get(expr.name, ()) if expr.args[0].type == BOOL else ()
        for arg, when in itertools.zip_longest(expr.args[1:], needs):
            guard = [] if when is None else [first if when else b.not_(first)]
            args.append(self._value(arg, [*guards, *guard]))
        return b.operate(expr.name, expr.args[0].type, expr.type, args)

    def _index(self, expr: Expr, guards: Sequence[Any]) -> Any:
        if isinstance(expr, tree.Const):
            return ir.IntType(32)(expr.value)
        if isinstance(expr, tree.Counter):
            return self.counters[expr.name]
        return self.builder.operate("convert", expr.type, I32, [self._value(expr, guards)])


def _last_used(block: Block, position: int) -> list[tree.Var]:
    """For a loop, the variables that no lane reads after leaving it, and which need no mask."""
    loop, *rest = block.statements[position:]
    if not isinstance(loop, tree.Loop | tree.While) or "continue" in tree.jumps(loop.body):
        return []
    later = {v for statement in tree.statements(Block(rest)) for v in tree.variables_of(statement)}
    return [variable for variable in block.variables if variable not in later]
