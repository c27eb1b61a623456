"""The kernel that takes a schedule's steps for one panel of columns.

The rows that shared sums spare are the ones that a plain gather finds in the cache anyway, so on
whole rows they save little time. A panel's table is small enough for all of it to stay there.
Each lane adds in the schedule's order, so neither the panels nor the workers change a bit.
"""

from typing import NamedTuple

from longtail.backends.cpu.factored.schedule import TERMS_AHEAD
from longtail.backends.cpu.rows import PIECE, activator, combiner, root_row, rows_before, weighted
from longtail.backends.cpu.shape import Registers, panel_start
from longtail.runtime import host
from longtail.runtime.kernel import Body, helper, kernel_family
from longtail.runtime.memory import Pointer, keep_loop_rolled, prefetch_near, prefetch_values
from longtail.runtime.streaming import end_streaming
from longtail.runtime.vector import Vector, full, load, load_row, store, store_row, stream

STEP_COST = 6  # Of a step's start and its write, in reads.
_ROWS_AHEAD = 12


class Job(NamedTuple):
    indptr: Pointer  # These four are the schedule's.
    columns: Pointer
    rows: Pointer
    degrees: Pointer
    num_sources: int
    table_rows: int
    num_steps: int
    x: Pointer  # [sources, width]
    source_factors: Pointer  # [sources], or None
    row_factors: Pointer  # [rows], or None
    divides: bool  # By the number of rows that were added.
    adds_root: bool
    roots: Pointer  # [rows, width], or None if they are rows of `x`
    root_rows: Pointer
    bias: Pointer  # [width], or None
    floor: float  # 0 for relu, or else -inf.
    out: Pointer
    width: int
    panel: int
    streams: bool  # `out` is written past the caches.


class Stage(NamedTuple):
    """A launch. A task is one of a panel's `parts` of the steps from one cost to another."""

    tables: Pointer  # [workers or panels, table_rows, table_span]
    fills: bool  # Each task first makes a whole table, which is its worker's.
    parts: int
    begin: int
    end: int


def table_span(registers: Registers) -> int:
    """A row of the table is padded to a power of two, so that it straddles no cache line."""
    return 1 << (registers.lanes * registers.count - 1).bit_length()


@kernel_family
def panel_kernel(combine: str, registers: Registers, item_bytes: int) -> Body:
    """`item_bytes` is the accumulator's size."""
    (lanes, count), include, activate = registers, combiner(combine), activator(registers)
    span, per_line = table_span(registers), host.LINE_BYTES // item_bytes

    @helper
    def fetch_term(table: Pointer, row: int) -> None:
        for at in range(0, span, per_line):
            prefetch_near(table + (row * span + at))

    @helper
    def term(j: Job, table: Pointer, at: int) -> Vector:
        fetch_term(table, j.columns[at + TERMS_AHEAD])
        return load(table + j.columns[at] * span, lanes, count)

    @helper
    def fold_piece(j: Job, table: Pointer, at: int, end: int) -> Vector:
        result, at = term(j, table, at), at + 1
        while at + 4 <= end:
            keep_loop_rolled()
            first = include(term(j, table, at), term(j, table, at + 1), None, 0)
            second = include(term(j, table, at + 2), term(j, table, at + 3), None, 0)
            result, at = include(result, include(first, second, None, 0), None, 0), at + 4
        while at < end:
            keep_loop_rolled()
            result, at = include(result, term(j, table, at), None, 0), at + 1
        return result

    @helper
    def fold(j: Job, table: Pointer, step: int) -> Vector:
        at, end = j.indptr[step], j.indptr[step + 1]
        if at == end:
            return full(table, 0.0, lanes, count)
        result = fold_piece(j, table, at, min(at + PIECE, end))
        while at + PIECE < end:  # In pieces, or a hub's rounding errors would grow with its length.
            keep_loop_rolled()
            at += PIECE
            result = include(result, fold_piece(j, table, at, min(at + PIECE, end)), None, 0)
        return result

    @helper
    def root(j: Job, table: Pointer, roots: Pointer, row: int, at: int) -> Vector:
        row = root_row(j.root_rows, row)
        if roots is None:
            return load(table + row * span, lanes, count)
        return load_row(roots + (row * j.width + at), j.panel, lanes, count)

    @helper
    def take_steps(j: Job, table: Pointer, at: int, first: int, last: int) -> None:
        for step in range(first, min(last, j.num_sources)):
            keep_loop_rolled()
            prefetch_values(j.x + ((step + _ROWS_AHEAD) * j.width + at), span)
            values = load_row(j.x + (step * j.width + at), j.panel, lanes, count)
            store(table + step * span, weighted(values, j.source_factors, step))
        for step in range(max(first, j.num_sources), min(last, j.table_rows)):
            store(table + step * span, fold(j, table, step))
        for step in range(max(first, j.table_rows), last):
            row = j.rows[step - j.table_rows]
            coming = j.rows[min(step + _ROWS_AHEAD, last - 1) - j.table_rows]
            result = weighted(fold(j, table, step), j.row_factors, row)
            if j.adds_root:
                fetch_term(table, coming)
                result = result + root(j, table, j.roots, row, at)
            if j.divides:
                result = result / max(j.degrees[step - j.table_rows] + j.adds_root, 1)
            result = activate(result, j.bias, at, j.panel, j.floor)
            if j.streams:
                stream(j.out + (row * j.width + at), result)
            else:
                prefetch_values(j.out + (coming * j.width + at), span)
                store_row(j.out + (row * j.width + at), j.panel, result)

    def body(task: int, stop: int, worker: int, j: Job, s: Stage) -> None:
        panel, part, cost = task // s.parts, task % s.parts, s.end - s.begin
        table = s.tables + (worker if s.fills else panel) * j.table_rows * span
        begin, end = s.begin + cost * part // s.parts, s.begin + cost * (part + 1) // s.parts
        for turn in range(1 - s.fills, 2):  # A loop, so that the steps' code is there once.
            keep_loop_rolled()
            first = rows_before(j.indptr, j.num_steps, STEP_COST, begin) if turn else 0
            last = rows_before(j.indptr, j.num_steps, STEP_COST, end) if turn else j.table_rows
            take_steps(j, table, panel_start(panel * j.panel, j.panel, j.width), first, last)
        end_streaming()

    return body
