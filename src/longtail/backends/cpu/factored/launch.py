"""Reducing factored segments: whether it pays, and how the panels are shared among workers."""

import functools
import itertools
import math
from typing import cast

import numpy as np

from longtail.backends.cpu.copies import CACHED_BYTES
from longtail.backends.cpu.factored.panels import STEP_COST, Job, Stage, panel_kernel, table_span
from longtail.backends.cpu.factored.schedule import Schedule, make_schedule
from longtail.backends.cpu.locality import is_scattered
from longtail.backends.cpu.rows import combine_of
from longtail.backends.cpu.shape import Registers, is_streamed, split_row
from longtail.runtime import host, profiling, recycling
from longtail.runtime.arrays import accumulator
from longtail.runtime.backend import Aggregation, Segments
from longtail.runtime.kernel import Kernel
from longtail.runtime.tiling import MIN_WORKER_NS, Plan, plan
from longtail.segments.factoring import Factors, factors_of, pattern_of

_READ_NS = 1.0  # Of one panel of a table's row.
# Each panel passes over all sources and rows, so the sums must save this many reads for each.
_LEAST_SAVED = 3.5
_LEAST_SAVED_IF_SLOW = 1.5  # The plain gather goes to memory, and the table is cached.
_LEAST_SAVED_IF_COSTLY = 16  # The passes go to memory, and the table is no quicker to read.


def shared_sums(segments: Segments) -> Schedule | None:
    """None if the segments are plain, or share too little for any call."""
    if (pattern := pattern_of(segments)) is None:
        return None
    if "schedule" not in pattern.derived:
        schedule = make_schedule(pattern)
        is_useful = _saves(pattern, schedule, _LEAST_SAVED_IF_SLOW)
        pattern.derived["schedule"] = schedule if is_useful else None
    return pattern.derived["schedule"]


def _saves(segments: Segments, schedule: Schedule, reads_each: float) -> bool:
    saved = segments.num_edges - int(schedule.indptr[-1])
    return saved > reads_each * (segments.num_sources + segments.num_rows)


def pays(a: Aggregation) -> bool:
    """The answer changes the result's bits, so it must not depend on the number of threads."""
    if pattern_of(a.segments) is None or factors_of(a.segments, a.weights) is None:
        return False
    if not a.x.size or (schedule := shared_sums(a.segments)) is None:
        return False
    return _saves(a.segments, schedule, _least_saved(a, schedule))


def _least_saved(a: Aggregation, schedule: Schedule) -> float:
    panel_bytes = 2 * host.LINE_BYTES
    if a.x.nbytes <= CACHED_BYTES or a.x.shape[1] * a.x.itemsize <= panel_bytes:
        return _LEAST_SAVED
    if schedule.levels[-1] * panel_bytes > CACHED_BYTES or not is_scattered(a.segments):
        return _LEAST_SAVED_IF_COSTLY
    return _LEAST_SAVED_IF_SLOW if a.x.nbytes > 2 * CACHED_BYTES else _LEAST_SAVED


def reduce(
    a: Aggregation, out: np.ndarray, bias: np.ndarray | None = None, relu: bool = False
) -> None:
    """For an aggregation that `pays`."""
    segments, width, dtype = a.segments, a.x.shape[1], accumulator(a.x.dtype)
    indptr, columns, rows, degrees, levels = cast(Schedule, shared_sums(segments))
    factors = cast(Factors, factors_of(segments, a.weights))
    (registers, panel), adds_root = _split_into_panels(width, dtype), a.reduce == "gcn"
    job = Job(
        indptr, columns, rows, degrees, segments.num_sources, levels[-1], len(indptr) - 1,
        a.x, factors.of_sources, factors.of_rows, divides=adds_root or a.reduce == "mean",
        adds_root=adds_root, roots=a.roots if adds_root and a.roots is not a.x else None,
        root_rows=segments.root_rows, bias=bias, floor=0.0 if relu else -math.inf, out=out,
        width=width, panel=panel, streams=is_streamed(out, 0, width, panel),
    )  # fmt: skip
    code = panel_kernel(combine_of(a.reduce), registers, dtype.itemsize)
    profiling.ran_in("factored")
    _launch(code, job, levels, table_span(registers), dtype)


def _split_into_panels(width: int, dtype: np.dtype) -> tuple[Registers, int]:
    """A panel is two cache lines of the table, or one where a short row would waste the other."""
    lines = -(-width * dtype.itemsize // host.LINE_BYTES)
    size = host.LINE_BYTES * (1 if lines % 2 and lines < 12 else 2)
    return split_row(min(width, size // dtype.itemsize), dtype, host.VECTOR_REGISTERS)


def _launch(code: Kernel, job: Job, levels: list[int], span: int, dtype: np.dtype) -> None:
    """With few workers each makes its own tables. Many make each panel's together, by levels."""
    costs = [int(job.indptr[step]) + step * STEP_COST for step in (0, *levels, job.num_steps)]
    panels, (table_cost, cost) = -(-job.width // job.panel), costs[-2:]
    workers = plan(panels * cost, item_ns=_READ_NS).workers
    if parts := _parts(table_cost, cost, len(levels), panels, workers):
        tasks = Plan(panels * parts, 1, min(workers, panels * parts), False)
        tables = recycling.scratch((tasks.workers, job.table_rows, span), dtype)
        code.run(tasks, job, Stage(tables, True, parts, table_cost, cost))
        return
    tables = recycling.scratch((panels, job.table_rows, span), dtype)
    for begin, end in itertools.pairwise(costs):
        parts = plan(panels * (end - begin), item_ns=_READ_NS).workers
        tasks = Plan(panels * parts, 1, parts, False)
        code.run(tasks, job, Stage(tables, False, parts, begin, end))


@functools.lru_cache(maxsize=256)
def _parts(table_cost: int, cost: int, levels: int, panels: int, workers: int) -> int:
    """Into how many parts to cut a panel's rows, if each makes its own table; 0 if none should."""

    def time(parts: int) -> float:
        return -(-panels * parts // workers) * (table_cost + (cost - table_cost) / parts)

    best = min(range(1, workers + 1), key=time)
    # A shared table needs a launch for each level, and its rows move between the cores' caches.
    shared = 1.5 * panels * cost / workers + levels * MIN_WORKER_NS / 4 / _READ_NS
    return best if time(best) <= shared else 0
