"""Control flow for a warp: every routine runs under a mask of the lanes that are still active."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from longtail.simt import caps, liveness, tree, walks
from longtail.simt.costs import cost
from longtail.simt.simd.builder import WORD, Module
from longtail.simt.simd.lane_values import Frame, signature
from longtail.simt.tree import BOOL, Block, Routine, Statement

# What a counting build adds up for each statement; and for a loop, over its entries and turns.
COLUMNS = WARPS, LANES, DIVERGENT, ENTRIES, ENTERED, ITERATIONS, WORKING, WAITING = range(8)

_LONGEST_UNROLLED = 16
_RARELY = [1, 1000]


def define(
    module: Module, root: Routine, rows: Mapping[Statement, int] | None
) -> dict[Routine, Any]:
    """Add a function for `root` and for all that it leads to: see `signature`.

    With `rows`, the code adds to each statement's row of the int64 matrix `counts`.
    """
    functions: dict[Routine, Any] = {}
    numbers = caps.numbers(root)
    for routine in walks.routines(root):
        name = f"routine{len(functions)}"
        function = functions[routine] = ir.Function(module, signature(module, routine), name)
        function.linkage = "internal"
        function.attributes.add("alwaysinline")
        lowering = _Lowering(routine, functions, numbers, rows)
        lowering.block(routine.body)
        lowering.finish()
    return functions


@dataclass
class _Waiting:
    """A loop's idle lanes: those that rejoin after it, and those that rejoin for the next turn."""

    broke: Any
    continued: Any


class _Lowering(Frame):
    def __init__(
        self, routine: Routine, functions: Mapping[Routine, Any], numbers: Mapping[tree.Cap, int],
        rows: Mapping[Statement, int] | None,
    ) -> None:  # fmt: skip
        super().__init__(routine, functions)
        self.numbers, self.rows, self.masked = numbers, rows, liveness.masked(routine.body)
        self.nobody = self.builder.constant(BOOL, False)
        self.written: set[Any] = set()  # the slots of lanes that have ended
        # Lanes that have not ended may write those too, which saves working out a mask.
        self.writers: Any = None
        self.loops: list[_Waiting] = []

    def block(self, block: Block) -> None:
        """Abandoned as soon as no lane is active."""
        b = self.builder
        end = self.function.append_basic_block()
        for statement in block.statements:
            self._statement(statement)
            if walks.leaves(statement) and statement is not block.statements[-1]:
                rest = self.function.append_basic_block()
                b.cbranch(b.any(b.load(self.active)), rest, end)
                b.position_at_end(rest)
                b.keep_apart()
        b.branch(end)
        b.position_at_end(end)

    def _statement(self, statement: Statement) -> None:
        b = self.builder
        active = b.load(self.active)
        if not isinstance(statement, tree.If | tree.While):  # These count each test.
            self._count_run(statement)
        if self.rows and isinstance(statement, tree.For | tree.While):
            self._count(statement, ENTRIES, WORD(1))
            self._count(statement, ENTERED, b.population(active))
        match statement:
            case tree.Assign(target=target, value=value):
                mask = active if statement in self.masked else None
                self.write(self.variable(target), self.value(value), mask)
            case tree.Return():
                self._leave_behind(self.result, self.value(statement.value))
            case tree.Handover(value=call):
                lanes, *slots = self.handed[call.routine]
                for slot, argument in zip(slots, call.args, strict=True):
                    self._leave_behind(slot, self.value(argument))
                self._add(lanes, active)
            case tree.Fail():
                self.context.note(b, active, self.numbers[statement.cap])
            case tree.Jump(kind=kind):
                waiting = self.loops[-1]
                self._add(waiting.broke if kind == "break" else waiting.continued, active)
            case tree.If(value=tree.Op(name="all", args=[wish])):
                self._one_way(statement, b.not_(b.any(b.and_(active, b.not_(self.value(wish))))))
            case tree.If(value=tree.Op() as test) if _is_uniform(test) and not self.rows:
                self._one_way(statement, b.extract_element(self.value(test), WORD(0)))
            case tree.If():
                self._branch(statement, active)
            case tree.While():
                self._while(statement, active)
            case tree.For() if statement.counter.values:
                self._loop(statement, active)
        if isinstance(statement, tree.Ending | tree.Jump):
            b.store(self.nobody, self.active)

    def _leave_behind(self, slot: Any, value: Any) -> None:
        lanes = self.writers or self.builder.load(self.active)
        self.write(slot, value, lanes if slot in self.written or self.loops else None)
        self.written.add(slot)

    def _add(self, slot: Any, lanes: Any) -> None:
        self.builder.store(self.builder.or_(self.builder.load(slot), lanes), slot)

    def _count(self, statement: Statement, column: int, amount: Any) -> None:
        assert self.rows is not None
        b, index = self.builder, len(COLUMNS) * self.rows[statement] + column
        cell = b.gep(self.context.counts, [WORD(index)], source_etype=WORD)
        b.store(b.add(b.load(cell, typ=WORD), amount), cell)

    def _count_run(self, statement: Statement) -> None:
        if self.rows:
            self._count(statement, WARPS, WORD(1))
            self._count(statement, LANES, self.builder.population(self.builder.load(self.active)))

    def _test(self, statement: tree.If | tree.While) -> tuple[Any, Any]:
        """The active lanes for which the condition holds, and the others."""
        b = self.builder
        self._count_run(statement)
        active, condition = b.load(self.active), self.value(statement.value)
        masks = b.and_(active, condition), b.and_(active, b.not_(condition))
        if self.rows:
            self._count(statement, DIVERGENT, b.zext(b.and_(*map(b.any, masks)), WORD))
        return masks

    def _one_way(self, statement: tree.If, holds: Any) -> None:
        b, before = self.builder, self.written
        after = set(before)
        with b.if_else(holds) as sides:
            for side, arm in zip(sides, tree.inner_blocks(statement), strict=True):
                with side:
                    self.written = set(before)
                    b.keep_apart()
                    self.block(arm)
                    after |= self.written
        self.written = after

    def _branch(self, statement: tree.If, active: Any) -> None:
        b, masks, survivors = self.builder, self._test(statement), []
        for mask, arm in zip(masks, (statement.then, statement.otherwise), strict=True):
            b.store(mask, self.active)
            if (self.loops or self.handed) and not self.rows and _only_leaves(arm):
                # A test of when lanes leave would cost more than the arm, and be mispredicted.
                self.writers = active if arm is statement.then else None
                self.block(arm)
                self.writers = None
            elif arm.statements:
                with b.if_then(b.any(mask)):
                    b.keep_apart()
                    self.block(arm)
            survivors.append(b.load(self.active) if walks.falls_through(arm) else self.nobody)
        b.store(b.or_(*survivors) if walks.leaves(statement) else active, self.active)

    def _loop(self, loop: tree.For, entered: Any) -> None:
        b, values, waiting = self.builder, loop.counter.values, self._start_waiting()
        before = b.block
        turn, done = self.function.append_basic_block(), self.function.append_basic_block()
        b.branch(turn)
        b.position_at_end(turn)
        counter = b.phi(ir.IntType(32))
        counter.add_incoming(counter.type(values[0]), before)

        outer, self.counters = self.counters, {**self.counters, loop.counter.name: counter}
        self._iterate(loop, entered, waiting)
        self.counters = outer

        again = b.icmp_signed("!=", counter, counter.type(values[-1]))
        if any(map(walks.leaves, loop.body.statements)):
            again = b.and_(again, b.any(b.load(self.active)))
        counter.add_incoming(b.add(counter, counter.type(values.step)), b.block)
        back = b.cbranch(again, turn, done)
        straight = not any(map(tree.inner_blocks, loop.body.statements))
        if straight and len(values) <= _LONGEST_UNROLLED:
            b.hint(back, {"unroll.full": None})  # LLVM prices 32 lanes too high to do it unasked
        b.position_at_end(done)
        self._rejoin(loop, entered, waiting)

    def _while(self, loop: tree.While, entered: Any) -> None:
        b, waiting = self.builder, self._start_waiting()
        b.store(b.and_(entered, self.context.lanes_before_note(b)), self.active)
        before = b.block
        test, check, turn, failed, done = (self.function.append_basic_block() for _ in range(5))
        b.branch(test)

        b.position_at_end(test)
        left = b.phi(WORD)
        left.add_incoming(WORD(loop.cap.iterations), before)
        if walks.calls_can_reach_cap([loop]) or walks.can_reach_cap(loop.body):
            # A lane that has reached an inner cap must not go on to this loop's.
            b.store(b.and_(b.load(self.active), self.context.lanes_before_note(b)), self.active)
        staying, finished = self._test(loop)
        self._add(waiting.broke, finished)
        b.store(staying, self.active)
        b.cbranch(b.any(staying), check, done)
        b.position_at_end(check)
        b.cbranch(b.icmp_signed("==", left, WORD(0)), failed, turn).set_weights(_RARELY)

        b.position_at_end(turn)
        self._iterate(loop, entered, waiting)
        left.add_incoming(b.sub(left, WORD(1)), b.block)
        if any(map(walks.leaves, loop.body.statements)):
            b.cbranch(b.any(b.load(self.active)), test, done)
        else:
            b.branch(test)

        b.position_at_end(failed)
        self.context.note(b, staying, self.numbers[loop.cap])
        b.branch(done)
        b.position_at_end(done)
        self._rejoin(loop, entered, waiting)

    def _start_waiting(self) -> _Waiting:
        waiting = _Waiting(self.slot(BOOL), self.slot(BOOL))
        self.builder.store(self.nobody, waiting.broke)
        return waiting

    def _rejoin(self, loop: tree.For | tree.While, entered: Any, waiting: _Waiting) -> None:
        self._add(self.active, self.builder.load(waiting.broke))
        if not walks.leaves(loop):
            self.builder.store(entered, self.active)

    def _iterate(self, loop: tree.For | tree.While, entered: Any, waiting: _Waiting) -> None:
        """Run the body once. The lanes that continued are then active again."""
        b = self.builder
        if self.rows:
            working = b.population(b.load(self.active))
            self._count(loop, ITERATIONS, WORD(1))
            self._count(loop, WORKING, working)
            self._count(loop, WAITING, b.sub(b.population(entered), working))
        b.store(self.nobody, waiting.continued)
        self.loops.append(waiting)
        self.block(loop.body)
        self.loops.pop()
        self._add(self.active, b.load(waiting.continued))


def _only_leaves(arm: Block) -> bool:
    """Whether the arm ends in a jump, a return or a handover, and does next to nothing else."""
    plain = tree.Assign | tree.Jump | tree.Return | tree.Handover
    is_plain = all(isinstance(statement, plain) for statement in arm.statements)
    return is_plain and not walks.falls_through(arm) and cost(arm.statements) <= 2


def _is_uniform(condition: tree.Op) -> bool:
    return all(isinstance(arg, tree.Counter | tree.Const) for arg in condition.args)
