"""Work on a stream's chunks in parallel, keeping their order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

from longtail.runtime import get_num_threads

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MOST_WORKERS = 8  # Each holds a chunk, and memory must not grow with the machine.


def ordered_map(
    function: Callable[[_Item], _Result], items: Iterable[_Item], threads: int | None = None
) -> Iterator[_Result]:
    """Items are drawn on the calling thread, so Ctrl-C stops a read from an idle pipe."""
    workers = min(threads or get_num_threads(), _MOST_WORKERS)
    items = iter(items)
    first = deque(islice(items, 2))
    if workers == 1 or len(first) < 2:
        yield from map(function, chain(_drained(first), items))
        return
    pending: deque[Future[_Result]] = deque()
    with ThreadPoolExecutor(workers, "longtail-io") as pool:
        for item in chain(_drained(first), items):
            pending.append(pool.submit(function, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        for future in _drained(pending):
            yield future.result()


def _drained(queue: deque[_Item]) -> Iterator[_Item]:
    while queue:
        yield queue.popleft()
