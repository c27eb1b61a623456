"""A table's gradient: the sum for each run of one slot, written out or applied at once."""

import functools
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from longtail.backends.cpu import rows as gathering
from longtail.backends.cpu import update
from longtail.backends.cpu.grouping import (
    RUN_BOUNDS,
    BySlot,
    list_runs,
    runs_before,
    sort_by_slot,
)
from longtail.backends.cpu.joining import join
from longtail.backends.cpu.reduce import edge_ns, piece_tasks
from longtail.backends.cpu.rows import KEEP, MOST_REGISTERS, PIECE, Fold, Gather, rows_before
from longtail.backends.cpu.shape import first_row_and_stride, is_streamed, panel_start, split_row
from longtail.runtime import buffer_pool, host
from longtail.runtime.arrays import INT64, empty
from longtail.runtime.backend import BagGradients, Rates
from longtail.runtime.kernel import Body, helper, kernel_family
from longtail.runtime.memory import Pointer, keep_loop_rolled, stack_array
from longtail.runtime.streaming import end_streaming
from longtail.runtime.vector import full, load_row, store_row, stream

_LINES_AHEAD = 64


class _Terms(NamedTuple):
    """Each sorted id adds its label's row of `gradient`, times its factor."""

    ids: BySlot
    factors: Pointer
    gradient: Pointer
    stride: int
    pieces: Pointer  # [ids // PIECE, dim], as a Gather's
    ahead: int


class _SumConstants(NamedTuple):
    fold: Fold
    dim: int
    panel: int
    streams: bool = False  # Finished sums go past the cache.


@functools.cache
def _summing(constants: _SumConstants) -> tuple[Callable[..., None], Callable[..., None]]:
    """`sum_piece(terms, begin)` and `sum_run(terms, begin, end, out)`."""
    (fold, dim, panel, streams), (lanes, count) = constants, constants.fold.registers
    fold_edges, fetch = gathering.edge_folder(fold), gathering.panel_prefetcher(fold)

    @helper
    def gather(t: _Terms) -> Gather:
        s, x = t.ids, t.gradient
        return Gather(
            s.slots, s.labels, t.factors, x, x, None, t.pieces, 0, t.stride, panel, KEEP, t.ahead,
            s.size,
        )  # fmt: skip

    @helper
    def sum_piece(t: _Terms, begin: int) -> None:
        for nominal in range(0, dim, panel):
            keep_loop_rolled()
            at = panel_start(nominal, panel, dim)
            result = fold_edges(
                full(t.gradient, 0.0, lanes, count), gather(t), at, begin, begin + PIECE
            )
            store_row(t.pieces + (begin // PIECE * dim + at), panel, result)

    @helper
    def sum_run(t: _Terms, first: int, end: int, out: Pointer) -> None:
        for nominal in range(0, dim, panel):
            at, begin = panel_start(nominal, panel, dim), first
            result = full(t.gradient, 0.0, lanes, count)
            if end - begin == 1 and end + t.ahead <= t.ids.size:  # Most are.
                fetch(t.gradient + (t.ids.labels[begin + t.ahead] * t.stride + at), panel)
                row = load_row(
                    t.gradient + (t.ids.labels[begin] * t.stride + at), panel, lanes, count
                )
                result = _add(result, row, t.factors, begin)
            else:
                while end - begin >= PIECE:
                    keep_loop_rolled()
                    result += load_row(t.pieces + (begin // PIECE * dim + at), panel, lanes, count)
                    begin += PIECE
                result = fold_edges(result, gather(t), at, begin, end)
            if streams:
                stream(out + at, result)
            else:
                store_row(out + at, panel, result)
            if dim > panel:
                keep_loop_rolled()

    return sum_piece, sum_run


_add = gathering.combiner("sum")


@kernel_family
def _sum_pieces(constants: _SumConstants) -> Body:
    sum_piece = _summing(constants)[0]

    def body(start: int, stop: int, worker: int, t: _Terms) -> None:
        for piece in range(start, stop):
            last = (piece + 1) * PIECE - 1  # A piece that starts in this stretch covers its end.
            slot = t.ids.slots[last]
            begin = last - (last - rows_before(t.ids.slots, last, 0, slot)) % PIECE
            if begin + PIECE <= t.ids.size and t.ids.slots[begin + PIECE - 1] == slot:
                sum_piece(t, begin)

    return body


@kernel_family
def _sum_and_write(constants: _SumConstants) -> Body:
    sum_run, dim, streams = _summing(constants)[1], constants.dim, constants.streams

    def body(
        start: int, stop: int, worker: int, t: _Terms, firsts: Pointer, rows: Pointer, out: Pointer
    ) -> None:
        begins, first = stack_array(np.int64, RUN_BOUNDS), firsts[start // PIECE]
        for i in range(list_runs(t.ids, start, stop, begins)):
            rows[first + i] = t.ids.slots[begins[i]]
            sum_run(t, begins[i], begins[i + 1], out + (first + i) * dim)
        if streams:
            end_streaming()

    return body


@kernel_family
def _sum_and_update(constants: _SumConstants, step: update.Constants) -> Body:
    sum_run, (fetch, apply) = _summing(constants)[1], update.row_updater(step)
    real, dim = step.real, step.dim

    def body(start: int, stop: int, worker: int, t: _Terms, job: update.Job) -> None:
        begins, gradient = stack_array(np.int64, RUN_BOUNDS), stack_array(real, dim)
        slots, count = t.ids.slots, list_runs(t.ids, start, stop, begins)
        for i in range(min(job.ahead, count)):
            fetch(job, slots[begins[i]])
        for i in range(count):
            if i + job.ahead < count:
                fetch(job, slots[begins[i + job.ahead]])
            sum_run(t, begins[i], begins[i + 1], gradient)
            apply(job, slots[begins[i]], gradient)

    return body


def _terms(tables: Sequence[Sequence[BagGradients]]) -> tuple[_SumConstants, _Terms]:
    """Sorted, and with the whole pieces of long runs summed."""
    parts, origins = [part for table in tables for part in table], None
    bounds, slots, factors, gradient, num_rows = parts[0]
    first_row, stride = first_row_and_stride(gradient)
    if len(parts) > 1 or bounds is None:
        bounds, slots, factors, origins, num_rows = join(tables)
        stride = 1
    if factors is None:
        ids = sort_by_slot(slots, num_rows, bounds, origins)
    else:
        ids = sort_by_slot(slots, num_rows, None)
        origins = np.arange(len(gradient)) if origins is None else origins
        labels = origins.repeat(np.diff(bounds)).take(ids.labels)
        factors, ids = factors.take(ids.labels), ids._replace(labels=labels)
    dim, size = gradient.shape[1], gradient.itemsize
    registers, panel = split_row(dim, gradient.dtype, MOST_REGISTERS)
    # Always as if a row could reach into one more line, so that no address picks another kernel.
    constants = _SumConstants(Fold("sum", registers, size, False, False, is_near=True), dim, panel)
    ahead = max(4, min(32, _LINES_AHEAD * host.LINE_BYTES // (panel * size)))
    pieces = empty((ids.size // PIECE, dim), gradient.dtype)
    terms = _Terms(ids, factors, first_row, stride, pieces, ahead)
    _sum_pieces(constants).run(piece_tasks(len(pieces), edge_ns(dim * size)), terms)
    return constants, terms


def add_by_slot(
    tables: Sequence[Sequence[BagGradients]], dtype: np.dtype
) -> list[tuple[np.ndarray, np.ndarray]]:
    constants, terms = _terms(tables)
    count = int((firsts := runs_before(terms.ids))[-1])
    rows = buffer_pool.empty((count,), INT64)
    values = buffer_pool.empty((count, constants.dim), dtype)
    tasks = terms.ids.stretches(2 * edge_ns(constants.dim * dtype.itemsize))
    constants = constants._replace(streams=is_streamed(values, 0, constants.dim, constants.panel))
    _sum_and_write(constants).run(tasks, terms, firsts, rows, values)
    if len(tables) == 1:
        return [(rows, values)]
    first_rows = list(accumulate([table[0].num_rows for table in tables], initial=0))
    found = []
    for first, span in zip(
        first_rows, pairwise(rows.searchsorted(first_rows).tolist()), strict=False
    ):
        table_rows = rows[slice(*span)]
        table_rows -= first
        found.append((table_rows, values[slice(*span)]))
    return found


def update_by_slot(
    rule: str, rates: Rates, weight: np.ndarray, parts: Sequence[BagGradients],
    state: Sequence[np.ndarray],
) -> None:  # fmt: skip
    """A row's gradient is used as soon as it is summed, and never reaches memory."""
    if len(parts) == 1 and parts[0].bounds is None:
        update.update_rows(rule, rates, weight, parts[0].slots, parts[0].gradient, state)
    elif (dim := weight.shape[1]) > update.WIDEST_UNROLLED:
        update.update_rows(rule, rates, weight, *add_by_slot([parts], weight.dtype)[0], state)
    else:
        constants, terms = _terms([parts])
        code = _sum_and_update(constants, update.constants_of(rule, rates, weight, dim))
        tasks = terms.ids.stretches(3 * edge_ns(dim * weight.itemsize))
        code.run(tasks, terms, update.job_of(rates, weight, state))
