"""Hashing, gathering and pooling. A task hashes its bags' ids and pools them while in cache."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import int64, uint64

from longtail.backends.cpu import rows
from longtail.backends.cpu.hash_kernels import INTEGER_LANES
from longtail.backends.cpu.reduce import balance, edge_ns, prepare, reduce_segments
from longtail.backends.cpu.rows import PIECE, Fold, Gather, rows_before
from longtail.backends.cpu.shape import panel_start
from longtail.hashing.recipes import hashes_four_bytes
from longtail.hashing.reduction import reciprocal_for, slot_function
from longtail.runtime import host
from longtail.runtime.arrays import INT32, INT64, index_type
from longtail.runtime.backend import Aggregation, Hashing, Segments
from longtail.runtime.kernel import Body, helper, kernel_family
from longtail.runtime.memory import Pointer, stack_array, widen_loop
from longtail.runtime.tiling import MIN_WORKER_NS, plan
from longtail.runtime.vector import full, store_row

# Hashing runs over this many ids at a time, so that the loop is vector code for any field count.
KEY_RUN = 512
_STACK_SLOTS = 4096  # Room for these is on a kernel's stack.


class _Rule(NamedTuple):
    """How a kernel turns ids into slots."""

    keys: Pointer  # [KEY_RUN + num_fields]: the fields' keys, over and over
    num_fields: int
    num_slots: uint64
    reciprocal: uint64 | None
    is_padded: bool
    padding: int


@helper
def _ready(value: int, key: uint64, num_slots: uint64, reciprocal: uint64 | None) -> int64:
    return int64(value)


@functools.cache
def _slot_finder(recipe: str | None, four_bytes: bool) -> Callable[..., int]:
    """`find_slots(...)` gives the number of missing ids, and notes a ready slot that is no row."""
    slot_of = _ready if recipe is None else slot_function(recipe, four_bytes)

    @helper
    def find_slots(
        s: _Rule, all_ids: Pointer, begin: int, end: int, slots: Pointer, refused: Pointer
    ) -> int:
        missing = strays = 0
        while begin < end:
            ids, keys, found = all_ids + begin, s.keys + begin % s.num_fields, slots + begin
            for i in range(min(KEY_RUN, end - begin)):
                slot = slot_of(ids[i], keys[i], s.num_slots, s.reciprocal)
                is_row = uint64(slot) < s.num_slots
                is_present = is_row & ((ids[i] != s.padding) | (s.is_padded == 0))
                found[i] = slot if is_present else -1
                missing += not is_present
                strays += (not is_row) & (slot != -1)
                widen_loop(INTEGER_LANES)
            begin += KEY_RUN
        if refused is not None and strays:
            refused[0] = 1
        return missing

    return find_slots


@kernel_family
def _find_slots(recipe: str | None, four_bytes: bool) -> Body:
    find_slots = _slot_finder(recipe, four_bytes)

    def body(
        start: int, stop: int, worker: int,
        rule: _Rule, ids: Pointer, slots: Pointer, refused: Pointer,
    ) -> None:  # fmt: skip
        find_slots(rule, ids, start, stop, slots, refused)

    return body


@helper
def _next_missing(slots: Pointer, begin: int, end: int) -> int:
    while begin < end and slots[begin] >= 0:
        begin += 1
    return begin


@kernel_family
def _pool(recipe: str | None, four_bytes: bool, fold: Fold, on_stack: bool) -> Body:
    lanes, count = fold.registers
    find_slots, fetch = _slot_finder(recipe, four_bytes), rows.panel_prefetcher(fold)
    fold_edges, start_value = rows.edge_folder(fold), rows.identity(fold)

    def body(
        start: int, stop: int, worker: int,
        table: Pointer, ids: Pointer, out: Pointer, refused: Pointer, bounds: Pointer,
        num_bags: int, factors: Pointer, slots: Pointer, sizes: Pointer,
        planned: tuple[_Rule, Gather, int, int, bool],
    ) -> None:  # fmt: skip
        rule, like, bag_cost, burst, divides = planned
        columns = stack_array(int64, _STACK_SLOTS) if on_stack else slots
        g = Gather(
            bounds, columns, factors, table, table, None, like.pieces, num_bags, like.width,
            like.panel, like.finish, like.ahead, bounds[num_bags] * like.prefetch_end,
        )  # fmt: skip
        first = rows_before(g.indptr, g.num_rows, bag_cost, start)
        last = rows_before(g.indptr, g.num_rows, bag_cost, stop)
        fetched, final = g.indptr[first], g.indptr[last]
        has_gaps = find_slots(rule, ids, fetched, final, columns, refused) > 0
        for bag in range(first, last):
            nominal, end = 0, g.indptr[bag + 1]
            while nominal < g.width:
                at = panel_start(nominal, g.panel, g.width)
                result, size, begin = full(g.x, start_value, lanes, count), 0, g.indptr[bag]
                while begin < end:
                    limit = end
                    if burst:
                        limit = min(end, begin + burst)
                        if fetched < begin + burst:
                            for edge in range(fetched, min(begin + 2 * burst, final)):
                                fetch(g.x + g.columns[edge] * g.width, g.panel)
                            fetched = begin + 2 * burst
                    gap = _next_missing(g.columns, begin, limit) if has_gaps else limit
                    result = fold_edges(result, g, at, begin, gap)
                    size, begin = size + gap - begin, min(gap + 1, limit)
                if size == 0:
                    result = full(g.x, 0.0, lanes, count)
                elif divides:
                    result = result / size
                store_row(out + (bag * g.width + at), g.panel, result)
                if sizes is not None:
                    sizes[bag] = size
                nominal += g.panel

    return body


class Pool:
    """`backend.Pool`. It keeps no table: of this one it takes the shape, type and alignment."""

    def __init__(
        self, table: np.ndarray, hashing: Hashing | None, id_type: np.dtype, mode: str
    ) -> None:
        recipe, keys, num_rows, padding = hashing or (None, (0,), len(table), None)
        self._variant = recipe, recipe is not None and hashes_four_bytes(recipe, id_type)
        self._mode, self._slot_type = mode, index_type(num_rows)
        self._rule = _Rule(
            np.resize(np.array(keys, np.uint64), KEY_RUN + len(keys)), len(keys), uint64(num_rows),
            reciprocal_for(num_rows) if recipe else None, padding is not None, padding or 0,
        )  # fmt: skip
        one_id = Segments(np.arange(2, dtype=INT64), np.zeros(1, INT32), num_rows)
        fold, like = prepare(Aggregation(one_id, table, mode))
        like, burst = like._replace(x=None, roots=None), 0
        if host.PREFETCHES_DEEPLY and like.prefetch_end and like.panel == like.width:
            # Among hot ids few rows miss the cache. A loop that only prefetches gets more of those
            # misses under way at once than the core's prefetch beside each sum.
            burst, like = 2 * like.ahead, like._replace(prefetch_end=0)
        self._id_ns = edge_ns(like.width * table.itemsize)
        self._bag_cost = balance(one_id, self._id_ns, 5 + self._id_ns)[1]
        self._planned = self._rule, like, self._bag_cost, burst, mode == "mean"
        self._kernel = functools.partial(_pool, *self._variant, fold)

    def __call__(
        self, table: np.ndarray, ids: np.ndarray, bounds: np.ndarray, longest: int,
        factors: np.ndarray | None, out: np.ndarray, slots: np.ndarray | None,
        sizes: np.ndarray | None,
    ) -> bool:  # fmt: skip
        slots = np.empty(ids.size, self._slot_type) if slots is None else slots
        refused = None if self._variant[0] else np.zeros(1, np.uint8)
        num_bags = len(bounds) - 1
        work = balance(Segments(bounds, slots, 0), self._id_ns, 5 + self._id_ns)[0]
        if longest < PIECE or np.diff(bounds).max(initial=0) < PIECE:
            rest = bounds, num_bags, factors, slots, sizes, self._planned
            self._kernel(False).run(work, table, ids, out, refused, *rest)
            return refused is None or not refused[0]
        # The workers share a huge bag piece by piece, so all of its slots must be ready first.
        tiles = plan(ids.size, item_ns=0.5, item_bytes=4, align=KEY_RUN)
        _find_slots(*self._variant).run(tiles, self._rule, ids, slots, refused)
        gaps = np.flatnonzero(slots < 0)
        bounds, kept = bounds - np.searchsorted(gaps, bounds), slots >= 0 if gaps.size else ...
        if sizes is not None:
            sizes[:] = np.diff(bounds)
        factors = None if factors is None else factors[kept]
        a = Aggregation(Segments(bounds, slots[kept], 0), table, self._mode, factors)
        reduce_segments(a, out.reshape(num_bags, -1))
        return refused is None or not refused[0]


def plan_even_pool(
    pool: Any, table: np.ndarray, ids: np.ndarray, bounds: np.ndarray, shape: tuple[int, ...]
) -> Callable[[Any, Any], np.ndarray | None] | None:
    work = ids.size + (len(bounds) - 1) * pool._bag_cost
    dtype, is_hashed = table.dtype, pool._variant[0]
    if not 0 < ids.size <= _STACK_SLOTS or bounds[1] >= PIECE or work * pool._id_ns > MIN_WORKER_NS:
        return None
    examples = table, ids, table, None if is_hashed else np.zeros(1, np.uint8)
    fixed = bounds, len(bounds) - 1, None, None, None, pool._planned
    run = pool._kernel(True).bind(examples, *fixed)

    def pool_again(table: Any, ids: Any) -> np.ndarray | None:
        out, refused = np.empty(shape, dtype), None if is_hashed else np.zeros(1, np.uint8)
        try:
            run(work, (table, ids, out, refused))
        except BufferError:
            return None
        return out if refused is None or not refused[0] else None

    return pool_again
