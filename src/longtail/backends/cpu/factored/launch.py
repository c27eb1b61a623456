"""Reducing factored segments: whether it pays, and how the panels are shared among workers."""

import functools
import itertools
import math
from typing import cast

import numpy as np

from longtail.backends.cpu.factored.panels import STEP_COST, Job, Stage, panel_kernel
from longtail.backends.cpu.factored.schedule import Schedule, make_schedule
from longtail.backends.cpu.shape import split_row
from longtail.runtime import host, spare
from longtail.runtime.arrays import accumulator
from longtail.runtime.backend import Aggregation, Segments
from longtail.runtime.tiling import MIN_WORKER_NS, Plan, plan
from longtail.segments.factoring import Factors, factors_of, memo_of

_PANEL_BYTES = 128
_READ_NS = 1.0  # Of one panel of a table's row.
_LEAST_SAVED = 1.5  # Reads for each source and each row, to pay for the passes over them.


def shared_sums(segments: Segments) -> Schedule | None:
    """None if the segments are plain, or share too little."""
    if (memo := memo_of(segments)) is None:
        return None
    if "schedule" not in memo:
        least, schedule = _LEAST_SAVED * (segments.num_sources + segments.num_rows), None
        if segments.num_edges > least:
            schedule = make_schedule(segments)
        is_shorter = schedule is not None and segments.num_edges - len(schedule.columns) >= least
        memo["schedule"] = schedule if is_shorter else None
    return memo["schedule"]


def pays(a: Aggregation) -> bool:
    """The answer changes the result's bits, so it must not depend on the number of threads."""
    if memo_of(a.segments) is None or factors_of(a.segments, a.weights) is None:
        return False
    return bool(a.x.size) and shared_sums(a.segments) is not None


@functools.lru_cache(maxsize=256)
def _parts(table_cost: int, cost: int, levels: int, panels: int, workers: int) -> int:
    """Into how many parts to cut a panel's rows, if each makes its own table; 0 if none should."""

    def time(parts: int) -> float:
        return -(-panels * parts // workers) * (table_cost + (cost - table_cost) / parts)

    best = min(range(1, workers + 1), key=time)
    # A shared table needs a launch for each level, and its rows move between the cores' caches.
    shared = 1.3 * panels * cost / workers + levels * MIN_WORKER_NS / 4 / _READ_NS
    return best if time(best) <= shared else 0


def reduce(
    a: Aggregation, out: np.ndarray, bias: np.ndarray | None = None, relu: bool = False
) -> None:
    """For an aggregation that `pays`."""
    segments, x, width, dtype = a.segments, a.x, a.x.shape[1], accumulator(a.x.dtype)
    indptr, columns, rows, levels = cast(Schedule, shared_sums(segments))
    registers, panel = split_row(width, x.dtype, _PANEL_BYTES // host.VECTOR_BYTES)
    combine = a.reduce if a.reduce in ("max", "min") else "sum"
    code = panel_kernel(combine, registers, host.LINE_BYTES // x.itemsize)
    job = Job(
        indptr, columns, rows, segments.num_sources, levels[-1], len(indptr) - 1, x,
        *cast(Factors, factors_of(segments, a.weights)), segments.indptr,
        a.reduce in ("mean", "gcn"), a.reduce == "gcn",
        a.roots if a.reduce == "gcn" and a.roots is not x else None, segments.root_rows,
        bias, 0.0 if relu else -math.inf, out, width, panel,
    )  # fmt: skip
    costs = [int(indptr[step]) + step * STEP_COST for step in (0, *levels, job.num_steps)]
    panels, table = -(-width // panel), (job.table_rows, registers.lanes * registers.count)

    def workers_for(cost: int) -> int:
        return plan(panels * cost, item_ns=_READ_NS).workers

    workers = workers_for(costs[-1])
    if parts := _parts(costs[-2], costs[-1], len(levels), panels, workers):
        tasks = Plan(panels * parts, 1, min(workers, panels * parts), False)
        tables = spare.empty((tasks.workers, *table), dtype)
        code.run(tasks, job, Stage(tables, True, parts, *costs[-2:]))
        return
    tables = spare.empty((panels, *table), dtype)
    for begin, end in itertools.pairwise(costs):
        parts = workers_for(end - begin)
        code.run(
            Plan(panels * parts, 1, parts, False), job, Stage(tables, False, parts, begin, end)
        )


def reduced(a: Aggregation) -> np.ndarray:
    """In the accumulator's type."""
    reduce(a, out := spare.empty((a.segments.num_rows, a.x.shape[1]), accumulator(a.x.dtype)))
    return out
