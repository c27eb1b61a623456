"""Sampling in plain Python: the specification that the kernels are held to, draw for draw."""

from collections.abc import Iterator
from itertools import accumulate

_WORD = 2**64


def _mix(h: int) -> int:
    for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        h = (h ^ h >> 33) * factor % _WORD
    return h ^ h >> 33


def _stream(key: int, *nodes: int) -> Iterator[int]:
    for node in nodes:
        key = _mix(key ^ node)
    while True:
        key = (key + 0x9E3779B97F4A7C15) % _WORD
        yield _mix(key)


def _below(stream: Iterator[int], bound: int) -> int:
    """Exactly uniform: the last, incomplete run of `bound` values is drawn again."""
    return next(word for word in stream if word < _WORD - _WORD % bound) % bound


def neighbors(row: list[int], node: int, fanout: int, replace: bool, key: int) -> list[int]:
    """A sample of `row`, the sources of the edges into `node`."""
    if not row or fanout == -1 or (len(row) <= fanout and not replace):
        return row
    stream = _stream(key, node)
    if replace:
        return [row[_below(stream, len(row))] for _ in range(fanout)]
    places: list[int] = []
    for last in range(len(row) - fanout, len(row)):  # Floyd's algorithm.
        place = _below(stream, last + 1)
        places.append(last if place in places else place)
    return [row[place] for place in places]


def relabel(destinations: list[int], rows: list[list[int]]) -> tuple[list[int], list[list[int]]]:
    """The block's sources, in order of first appearance, and its rows as places among them."""
    sources = list(dict.fromkeys(destinations + [node for row in rows for node in row]))
    return sources, [[sources.index(node) for node in row] for row in rows]


def is_negative(
    src: int, node: int, edges: set[tuple[int, int]], batch: set[tuple[int, int]], one_type: bool
) -> bool:
    """Between nodes of one type, an edge of the batch that the graph lacks counts both ways."""
    is_linked = (src, node) in edges or (src, node) in batch
    return not (is_linked or (one_type and (node == src or (node, src) in batch - edges)))


def negatives(src: int, dst: int, allowed: list[bool], count: int, key: int) -> list[int]:
    """Uniform draws among the destinations that are `allowed`."""
    stream, found = _stream(key, src, dst), list[int]()
    while len(found) < count:
        if allowed[node := _below(stream, len(allowed))]:
            found.append(node)
    return found


def stream_name(node: int, group: int) -> int:
    """Takes the place of `node` where it has a sample for each time (as 64 bits) or each seed."""
    return (node + group * 0x9E3779B97F4A7C15) % _WORD


def weighted_neighbors(
    row: list[int], weights: list[float], node: int, fanout: int, replace: bool, key: int
) -> list[int]:
    """Each draw is in proportion to the weights, without replacement to those that remain."""
    ranked = sorted((weight, place) for place, weight in enumerate(weights) if weight > 0)
    if not ranked or fanout == -1 or (len(ranked) <= fanout and not replace):
        return [row[place] for _, place in ranked]
    stream, sums, ranks = _stream(key, node), list(accumulate(w for w, _ in ranked)), list[int]()
    while len(ranks) < fanout:
        free = [rank for rank in range(len(ranked)) if replace or rank not in ranks]
        target = (next(stream) >> 11) * 2.0**-53 * sums[free[-1]]
        if (rank := sum(total <= target for total in sums[: free[-1]])) in free:
            ranks.append(rank)
    return [row[ranked[rank][1]] for rank in ranks]


def past(row: list[int], times: list[float], now: float, fanout: int, strategy: str) -> list[int]:
    """What a temporal sample is drawn from, by `neighbors`. Ties keep the row's order."""
    ranked = sorted((time, place) for place, time in enumerate(times) if time <= now)
    if strategy == "last" and fanout >= 0:
        ranked = ranked[max(len(ranked) - fanout, 0) :]
    return [row[place] for _, place in ranked]
