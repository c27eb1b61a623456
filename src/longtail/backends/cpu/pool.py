"""Hashing, gathering and pooling. A task hashes its bags' ids and pools them while in cache."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import int64

from longtail.backends.cpu import rows
from longtail.backends.cpu.aggregate import reduce_segments
from longtail.backends.cpu.reduce import edge_ns, prepare, tasks_for
from longtail.backends.cpu.rows import PIECE, Fold, Gather, rows_before
from longtail.backends.cpu.shape import is_streamed, panel_start
from longtail.backends.cpu.slots import (
    SlotRule,
    SlotVariant,
    find_all_slots,
    plan_slots,
    slot_finder,
)
from longtail.runtime import arguments, batch, host
from longtail.runtime.arrays import INT32, INT64, empty, index_type
from longtail.runtime.backend import Aggregation, Hashing, Pooling, Segments
from longtail.runtime.kernel import Body, helper, kernel_family
from longtail.runtime.memory import Pointer, stack_array
from longtail.runtime.streaming import end_streaming
from longtail.runtime.tiling import MIN_WORKER_NS, is_small, plan
from longtail.runtime.vector import Vector, full, store_row, stream

_STACK_SLOTS = 4096  # Room for these is on a kernel's stack.
_TASK_NS = 200_000


class TableReader(NamedTuple):
    """The helpers that read one kind of table."""

    filled: Callable[..., Vector]  # (gather, value): a panel of that value
    fetch: Callable[..., None]  # (gather, edge): prefetch its whole row
    fold_edges: Callable[..., Vector]  # As `rows.edge_folder` gives.
    identity: float


class _FloatTable(NamedTuple):
    """The compile-time constants of a table of floats."""

    fold: Fold

    def reader(self) -> TableReader:
        (lanes, count), fetch_panel = self.fold.registers, rows.panel_prefetcher(self.fold)

        @helper
        def filled(g: Gather, value: float) -> Vector:
            return full(g.x, value, lanes, count)

        @helper
        def fetch(g: Gather, edge: int) -> None:
            fetch_panel(g.x + g.columns[edge] * g.width, g.panel)

        return TableReader(filled, fetch, rows.edge_folder(self.fold), rows.identity(self.fold))


@helper
def _next_missing(slots: Pointer, begin: int, end: int) -> int:
    while begin < end and slots[begin] >= 0:
        begin += 1
    return begin


@kernel_family
def _pool(variant: SlotVariant, kind: Any, on_stack: bool, streams: bool) -> Body:
    find_slots, (filled, fetch, fold_edges, start_value) = slot_finder(variant), kind.reader()

    def body(
        start: int, stop: int, worker: int,
        table: Pointer, ids: Pointer, out: Pointer, out_of_range: Pointer, bounds: Pointer,
        num_bags: int, factors: Pointer, slots: Pointer, sizes: Pointer, column: int, stride: int,
        bag_cost: int, planned: tuple[SlotRule, Gather, int, bool],
    ) -> None:  # fmt: skip
        """The tiles count bags; or, with a `bag_cost`, work."""
        rule, template, burst, divides = planned
        columns = stack_array(int64, _STACK_SLOTS) if on_stack else slots
        g = Gather(
            bounds, columns, factors, table, table, None, template.pieces, num_bags, template.width,
            template.panel, template.finish, template.ahead,
            bounds[num_bags] * template.prefetch_end,
        )  # fmt: skip
        first = rows_before(g.indptr, g.num_rows, bag_cost, start) if bag_cost else start
        last = rows_before(g.indptr, g.num_rows, bag_cost, stop) if bag_cost else stop
        fetched, final = g.indptr[first], g.indptr[last]
        has_gaps = find_slots(rule, ids, fetched, final, columns, out_of_range) > 0
        for edge in range(fetched, min(fetched + g.ahead, final) if g.prefetch_end else 0):
            fetch(g, edge)
        for bag in range(first, last):
            nominal, end = 0, g.indptr[bag + 1]
            while nominal < g.width:
                at = panel_start(nominal, g.panel, g.width)
                result, size, begin = filled(g, start_value), 0, g.indptr[bag]
                while begin < end:
                    limit = end
                    if burst:
                        limit = min(end, begin + burst)
                        if fetched < begin + burst:
                            for edge in range(fetched, min(begin + 2 * burst, final)):
                                fetch(g, edge)
                            fetched = begin + 2 * burst
                    gap = _next_missing(g.columns, begin, limit) if has_gaps else limit
                    result = fold_edges(result, g, at, begin, gap)
                    size, begin = size + gap - begin, min(gap + 1, limit)
                if size == 0:
                    result = filled(g, 0.0)
                elif divides:
                    result = result / size
                if streams:
                    stream(out + (bag * stride + column + at), result)
                else:
                    store_row(out + (bag * stride + column + at), g.panel, result)
                if sizes is not None:
                    sizes[bag] = size
                nominal += g.panel
        if streams:
            end_streaming()

    return body


class Pool:
    """`backend.Pool`. It keeps no table: of this one it takes the shape, type and alignment."""

    def __init__(self, table: Any, hashing: Hashing | None, id_type: np.dtype, mode: str) -> None:
        self.variant, self._rule = plan_slots(hashing, id_type, len(table))
        self._mode, self.slot_type, self.dim = mode, index_type(len(table)), table.shape[1]
        kind, template, burst = self._plan_reader(table, mode)
        self.panel = template.panel
        self.id_ns = edge_ns(self.dim * table.dtype.itemsize)
        self.bag_cost = round(1 + 5 / self.id_ns)
        self.planned = self._rule, template, burst, mode == "mean"
        self.kernel = functools.partial(_pool, self.variant, kind)
        self._steps: dict[tuple[bytes, bool], tuple[bytes, bytes]] = {}

    def _plan_reader(self, table: Any, mode: str) -> tuple[Any, Gather, int]:
        """The kind of table, a Gather's numbers, and how many rows to prefetch in a burst."""
        one_id = Segments(np.arange(2, dtype=INT64), np.zeros(1, INT32), len(table))
        fold, template = prepare(Aggregation(one_id, table, mode))
        template, burst = template._replace(x=None, roots=None), 0
        if host.GATHERS_INTO_L1:
            fold = fold._replace(is_near=True)
            template = template._replace(ahead=template.ahead * 5 // 4)
        elif host.PREFETCHES_DEEPLY and template.prefetch_end and template.panel == template.width:
            # Among hot ids few rows miss the cache. A loop that only prefetches gets more of those
            # misses under way at once than the core's prefetch beside each sum.
            burst, template = 2 * template.ahead, template._replace(prefetch_end=0)
        return _FloatTable(fold), template, burst

    def __call__(
        self, table: np.ndarray, ids: np.ndarray, bounds: np.ndarray, longest: int,
        factors: np.ndarray | None, out: np.ndarray, slots: np.ndarray | None,
        sizes: np.ndarray | None,
    ) -> bool:  # fmt: skip
        slots = np.empty(ids.size, self.slot_type) if slots is None else slots
        out_of_range = np.zeros(1, np.uint8) if self.variant.may_be_out_of_range else None
        num_bags = len(bounds) - 1
        if self.has_huge_bag(bounds, longest):
            find_all_slots(self.variant, self._rule, ids, slots, out_of_range)
            self._pool_in_pieces(table, bounds, factors, out.reshape(num_bags, -1), slots, sizes)
        else:
            work = tasks_for(ids.size + num_bags * self.bag_cost, self.id_ns, 5 + self.id_ns)
            rest = bounds, num_bags, factors, slots, sizes, 0, self.dim, self.bag_cost
            self.kernel(False, False).run(work, table, ids, out, out_of_range, *rest, self.planned)
        return out_of_range is None or not out_of_range[0]

    def has_huge_bag(self, bounds: np.ndarray, longest: int) -> bool:
        """The workers share such a bag."""
        return longest >= PIECE and np.diff(bounds).max(initial=0) >= PIECE

    def _pool_in_pieces(
        self, table: np.ndarray, bounds: np.ndarray, factors: np.ndarray | None, out: np.ndarray,
        slots: np.ndarray, sizes: np.ndarray | None,
    ) -> None:  # fmt: skip
        gaps = np.flatnonzero(slots < 0)
        bounds, kept = bounds - np.searchsorted(gaps, bounds), slots >= 0 if gaps.size else ...
        if sizes is not None:
            sizes[:] = np.diff(bounds)
        factors = None if factors is None else factors[kept]
        segments = Segments(bounds, slots[kept], 0)
        reduce_segments(Aggregation(segments, table, self._mode, factors), out)

    def step(self, streams: bool, *values: Any) -> bytes:
        """For `batch.run_steps`: the kernel on its arguments up to `stride`."""
        kinds, words = arguments.pack(values)
        if (around := self._steps.get((kinds, streams))) is None:
            code = self.kernel(False, streams)
            around = self._steps[kinds, streams] = code.as_step(values, 0, self.planned)
        return around[0] + words + around[1]


def pool_columns(columns: Sequence[Pooling], num_bags: int) -> bool:
    steps, held, ns, out_of_range = [], [], 0.0, np.zeros(1, np.uint8)
    for pool, table, ids, bounds, longest, factors, out, column, slots, sizes in columns:
        assert isinstance(pool, Pool)
        if pool.has_huge_bag(bounds, longest):
            alone = empty((num_bags, pool.dim), out.dtype)
            out_of_range |= not pool(table, ids, bounds, longest, factors, alone, slots, sizes)
            out[:, column : column + pool.dim] = alone
            continue
        if slots is None:
            held.append(slots := np.empty(ids.size, pool.slot_type))
        arrays = table, ids, out, out_of_range if pool.variant.may_be_out_of_range else None, bounds
        streams = is_streamed(out, column, pool.dim, pool.panel)
        rest = num_bags, factors, slots, sizes, column, out.shape[1]
        steps.append(pool.step(streams, *arrays, *rest))
        ns += (ids.size + num_bags * pool.bag_cost) * pool.id_ns
    if is_small(ns):
        batch.run_steps(num_bags, steps)
    else:
        bags = max(1, min(int(_TASK_NS * num_bags / ns), num_bags // 8))
        batch.run_steps(plan(num_bags, item_ns=ns / num_bags, align=bags, queued=True), steps)
    return not out_of_range[0]


def plan_fixed_bags(
    pool: Any, table: np.ndarray, ids: np.ndarray, bounds: np.ndarray, shape: tuple[int, ...],
    dtype: np.dtype,
) -> Callable[[Any, Any], np.ndarray | None] | None:  # fmt: skip
    num_bags, is_hashed = len(bounds) - 1, not pool.variant.may_be_out_of_range
    work = (ids.size + num_bags * pool.bag_cost) * pool.id_ns
    if not 0 < ids.size <= _STACK_SLOTS or bounds[1] >= PIECE or work > MIN_WORKER_NS:
        return None
    examples = table, ids, np.empty(0, dtype), None if is_hashed else np.zeros(1, np.uint8)
    fixed = bounds, num_bags, None, None, None, 0, pool.dim, 0, pool.planned
    run = pool.kernel(True, False).bind(examples, *fixed)

    def pool_again(table: Any, ids: Any) -> np.ndarray | None:
        out, out_of_range = np.empty(shape, dtype), None if is_hashed else np.zeros(1, np.uint8)
        try:
            run(num_bags, (table, ids, out, out_of_range))
        except BufferError:
            return None
        return out if out_of_range is None or not out_of_range[0] else None

    return pool_again
