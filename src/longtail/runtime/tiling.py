"""How a range of work is cut into tiles and shared among workers."""

from typing import NamedTuple

from longtail.runtime import host
from longtail.runtime.threads import get_num_threads

# Waking a worker takes tens of microseconds, so each must have at least this much to do.
MIN_WORKER_NS = 40_000
_UNINTERRUPTED_NS = 5_000_000


class Plan(NamedTuple):
    """`size` items in tiles of `tile`. A kernel is called once for each tile.

    Its tiles do not depend on the number of workers, so a result built per tile is repeatable.
    """

    size: int
    tile: int
    workers: int
    queued: bool  # One shared queue of tiles, for uneven work; else an equal block for each worker.

    @property
    def tiles(self) -> int:
        return -(-self.size // self.tile)


def plan(
    size: int, *, item_ns: float, item_bytes: int = 0, queued: bool = False, align: int = 1,
    buffer_bytes: int = host.L2_BYTES // 8, cores: int | None = None,
) -> Plan:  # fmt: skip
    """Plan `size` items that take roughly `item_ns` each on one core.

    A tile is a multiple of `align` items, and as many as fit `buffer_bytes` at `item_bytes` each.
    Without `item_bytes` it is `align` items: each item is then a ready-made task.
    """
    tile = align * max(1, buffer_bytes // (item_bytes * align)) if item_bytes else align
    useful = min(int(size * item_ns) // MIN_WORKER_NS, -(-size // tile))
    workers = 1 if useful < 2 else min(useful, cores or get_num_threads())
    return Plan(size, tile, workers, queued)


def is_small(ns: float) -> bool:
    """Whether work needs no plan: a second thread would not pay, and Ctrl-C can wait for it."""
    return ns <= MIN_WORKER_NS or (ns <= _UNINTERRUPTED_NS and get_num_threads() == 1)


def workers_of(work: Plan | int) -> int:
    return 1 if isinstance(work, int) else work.workers


def plan_rows(matrix_bytes: int, rows: int, byte_ns: float) -> Plan | int:
    """The work of going once through a matrix, row by row."""
    if is_small(matrix_bytes * byte_ns):
        return rows
    return plan(rows, item_ns=byte_ns * matrix_bytes / rows, item_bytes=2 * matrix_bytes // rows)
