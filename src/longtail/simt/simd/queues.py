"""Grouping on the CPU: lanes wait in a queue for each stage, and run when they fill a warp.

The work goes in rounds. The root takes in new inputs, each stage in turn runs the whole warps in
its queue, and the results are written back by position. Once the inputs run out, part warps run
too. A round is long enough that a lane's values have reached the cache before they are read.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from longtail.runtime import host
from longtail.simt import tree, walks
from longtail.simt.simd.builder import BYTE, WORD
from longtail.simt.simd.lane_values import Context
from longtail.simt.simd.vectors import Builder
from longtail.simt.simd.warps import Warps, is_noted
from longtail.simt.tree import BOOL, I32, Routine

_ROUND = 512  # lanes, beside those that wait for a whole warp
_PLAIN_STORES = {"vectorize.width": 1, "unroll.count": 8}  # Scatter instructions are slower.
_CELL = ir.IntType(32)
_LANES = 16 if host.has("avx512f") else 8 if host.has("avx2") else 1  # packed at a time
# For each mask of 8 lanes, the lanes that are in it, then the others.
_ORDERS = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable").astype(np.uint8)


class _Queue:
    """A column of 32-bit cells for the lanes' positions, and one or two for each value."""

    def __init__(self, b: Builder, types: Sequence[Any], room: int) -> None:
        self.builder, self.types = b, [b.vector(I32), *types]
        # A push stores whole vectors. The odd line keeps columns out of each other's cache sets.
        column = ir.ArrayType(_CELL, room + b.width + host.LINE_BYTES // 4)
        self.columns = [[b.memory(column) for _ in range(1 + _is_long(t))] for t in self.types]
        self.length = b.slot(WORD)

    def push(self, mask: Any, values: Sequence[Any]) -> None:
        b = self.builder
        columns = [column for group in self.columns for column in group]
        cells = [part for value in values for part in _as_cells(b, value)]
        length = b.load(self.length)
        for first in range(0, b.width, _LANES):
            chosen = b.lanes(mask, mask, first, _LANES)
            for column, part in zip(columns, cells, strict=True):
                packed = _packed(b, b.lanes(part, part, first, _LANES), chosen)
                b.store(packed, b.gep(column, [length], source_etype=_CELL), align=4)
            length = b.add(length, b.population(chosen))
        b.store(length, self.length)

    def read(self, index: Any, mask: Any = None) -> list[Any]:
        """A warp's positions and values, zero outside the mask; or without a mask, one lane's."""
        b, values = self.builder, []
        cells = _CELL if mask is None else b.vector(I32)
        for type, group in zip(self.types, self.columns, strict=True):
            parts = [
                b.load(b.gep(c, [index], source_etype=_CELL), typ=cells, align=4) for c in group
            ]
            if mask is not None:  # A stale value could be outside the table that it indexes.
                parts = [b.select(mask, part, cells(None)) for part in parts]
            values.append(_from_cells(b, parts, type.element if mask is None else type))
        return values


def _is_long(type: Any) -> bool:
    return bool(type.element == WORD)


def _as_cells(b: Builder, value: Any) -> list[Any]:
    if _is_long(value.type):
        high = b.lshr(value, b.constant(tree.I64, 32))
        return [b.trunc(half, b.vector(I32)) for half in (value, high)]
    return [(b.bitcast if value.type == b.vector(tree.F32) else b.zext)(value, b.vector(I32))]


def _from_cells(b: Builder, parts: Sequence[Any], type: Any) -> Any:
    if len(parts) == 2:
        low, high = (b.zext(part, type) for part in parts)
        return b.or_(low, b.shl(high, type(32)))
    is_float = getattr(type, "element", type) == ir.FloatType()
    return (b.bitcast if is_float else b.trunc)(parts[0], type)


def _packed(b: Builder, cells: Any, mask: Any) -> Any:
    """The cells of the mask first. On Zen 4, compressing straight to memory is very slow."""
    if _LANES == 16:
        return b.intrinsic("llvm.x86.avx512.mask.compress.v16i32", cells.type, cells, cells, mask)
    if _LANES == 8:
        row = b.address(_ORDERS, [b.zext(b.bitcast(mask, ir.IntType(8)), _CELL)])
        order = b.zext(b.load(row, typ=ir.VectorType(BYTE, 8)), cells.type)
        return b.intrinsic("llvm.x86.avx2.permd", cells.type, cells, order)
    return cells  # The next store overwrites a lone cell that was not wanted.


class Rounds:
    """Writes the body of `Warps` for a routine with stages. `size` must be below 2**31."""

    def __init__(self, warps: Warps, functions: Mapping[Routine, Any]) -> None:
        self.warps, self.functions, self.builder = warps, functions, warps.builder
        self.root, *stages = walks.stages(warps.routine)
        # A lane is in one queue at a time, so none can hold more than this.
        b = self.builder
        self.room = room = _ROUND + b.width * len(stages)
        self.queues = {
            stage: _Queue(b, [b.vector(p.type) for p in stage.parameters], room) for stage in stages
        }
        stored = warps.as_stored(b.vector(self.root.type)(None)).type
        self.results = _Queue(b, [stored], room)

    def write(self) -> None:
        b, warps = self.builder, self.warps
        taken = b.slot(WORD)
        again, done = b.append_basic_block(), b.append_basic_block()
        b.branch(again)
        b.position_at_end(again)
        # No later input can have a lesser note.
        first = b.select(is_noted(b, warps.note()), warps.size, b.load(taken))
        free = b.and_(b.sub(WORD(self.room), self._waiting()), WORD(-b.width))
        stop = b.intrinsic("llvm.smin.i64", WORD, b.add(first, free), warps.size)
        b.store(stop, taken)
        with b.counting(stop, b.width, first) as item:
            self._take_in(item)
        is_last = b.icmp_signed("==", stop, warps.size)
        for stage in self.queues:
            self._serve(stage, is_last)
        self._write_results()
        b.cbranch(b.and_(is_last, b.icmp_signed("==", self._waiting(), WORD(0))), done, again)
        b.position_at_end(done)
        b.ret(warps.note())

    def _waiting(self) -> Any:
        b = self.builder
        return functools.reduce(b.add, [b.load(queue.length) for queue in self.queues.values()])

    def _take_in(self, item: Any) -> None:
        b, warps = self.builder, self.warps
        positions = b.add(b.spread(b.trunc(item, _CELL)), b.lane_numbers())
        result, _ = self._run(self.root, b.constant(BOOL, True), positions, warps.load(item))
        if _returns(self.root):  # The other lanes' results overwrite theirs later.
            b.store(result, warps.target(item), align=1)

    def _serve(self, stage: Routine, is_last: Any) -> None:
        """What is short of a warp stays in front. Lanes that come back land on those just read."""
        b, queue = self.builder, self.queues[stage]
        length = b.load(queue.length)
        staying = b.select(is_last, WORD(0), b.urem(length, WORD(b.width)))
        b.store(staying, queue.length)
        with b.counting(length, b.width, staying) as index:
            mask = b.leading(b.sub(length, index))
            positions, *values = queue.read(index, mask)
            result, ended = self._run(stage, mask, positions, values)
            if _returns(stage):
                self.results.push(ended, [positions, result])

    def _run(self, stage: Routine, mask: Any, positions: Any, values: list[Any]) -> tuple[Any, Any]:
        """Gives the result as it is stored, and the lanes that were not handed over."""
        b, warps = self.builder, self.warps
        context = Context(positions, warps.capped, warps.counts)
        if stage is not self.root and len(walks.caps(self.root)) > 1:
            # After one cap, a lane could run on to another.
            mask = b.and_(mask, context.lanes_before_note(b))
        result = b.call(self.functions[stage], [mask, *context, *values])
        if not (successors := walks.successors(stage)):
            return warps.as_stored(result), mask
        result, *parts = (b.extract_value(result, k) for k in range(len(result.type.elements)))
        for successor in successors:
            lanes, *arguments = (parts.pop(0) for _ in range(1 + len(successor.parameters)))
            mask = b.and_(mask, b.not_(lanes))
            self.queues[successor].push(lanes, [positions, *arguments])
        return warps.as_stored(result), mask

    def _write_results(self) -> None:
        b = self.builder
        with b.counting(b.load(self.results.length), 1, hints=_PLAIN_STORES) as index:
            position, value = self.results.read(index)
            b.store(value, self.warps.target(b.zext(position, WORD)), align=1)
        b.store(WORD(0), self.results.length)


def _returns(stage: Routine) -> bool:
    return any(isinstance(statement, tree.Return) for statement in walks.statements(stage.body))
