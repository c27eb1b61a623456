"""How ids share slots: measured, and as theory expects of a random hash."""

import math
from dataclasses import dataclass

import numpy as np

from longtail.hashing.distinct import distinct

_MOST_BARS = 64
_SPARSE_LOAD = 0.1


@dataclass(frozen=True)
class Collisions:
    """What one slot count does to one set of ids. An id collides if it shares its slot."""

    num_slots: int
    load: float  # Distinct ids for each slot.
    used_slots: int
    expected_used_slots: float
    fullest_slot: int  # The most distinct ids in one slot.
    id_share: float  # Of the distinct ids, those that collide.
    traffic_share: float  # Of the rows with an id, those whose id collides.
    expected_share: float  # Theory gives the same for both.
    chi_square: float  # Of distinct ids over slots; it is near num_slots - 1 for a good hash.
    p_value: float  # The chance that a random hash is at least this uneven.
    occupancy: tuple[tuple[int, int, float], ...]  # (ids in a slot, such slots, expected)


def measure(slots: np.ndarray, counts: np.ndarray, num_slots: int) -> Collisions:
    """From each distinct id's slot and rows. Memory does not grow with `num_slots`."""
    ids = slots.size
    _, inverse, sizes = distinct(slots, num_slots=num_slots)
    collides = sizes[inverse] > 1
    pairs = int((sizes * (sizes - 1) // 2).sum())
    chi_square = num_slots * (2 * pairs + ids) / ids - ids if ids else 0.0
    return Collisions(
        num_slots=num_slots, load=ids / num_slots, used_slots=sizes.size,
        expected_used_slots=num_slots * _chance_taken(ids, num_slots),
        fullest_slot=int(sizes.max(initial=0)), id_share=int(collides.sum()) / max(ids, 1),
        traffic_share=int(counts[collides].sum()) / max(int(counts.sum()), 1),
        expected_share=_chance_taken(ids - 1, num_slots), chi_square=chi_square,
        p_value=_p_value(chi_square, pairs, ids, num_slots),
        occupancy=_occupancy(sizes, ids, num_slots),
    )  # fmt: skip


def slots_for(ids: int, budget: float) -> int:
    """The fewest slots in which at most the share `budget` of the ids is expected to collide."""
    if ids < 2:
        return 1
    chance = -math.expm1(math.log1p(-budget) / (ids - 1))
    return math.ceil(1 / max(chance, 2.0**-63))


def _chance_taken(ids: int, num_slots: int) -> float:
    """1 - (1 - 1/M)^N, without losing its digits when M is large."""
    if ids <= 0:
        return 0.0
    return -math.expm1(ids * math.log1p(-1 / num_slots)) if num_slots > 1 else 1.0


def _p_value(chi_square: float, pairs: int, ids: int, num_slots: int) -> float:
    from scipy import special  # Slow to load, and only this report needs it.

    if num_slots == 1 or pairs == 0:
        return 1.0
    if ids < _SPARSE_LOAD * num_slots:
        # The statistic then only counts rare colliding pairs, which follow Poisson's law.
        return float(special.pdtrc(pairs - 1, ids * (ids - 1) / 2 / num_slots))
    return float(special.chdtrc(num_slots - 1, max(chi_square, 0.0)))


def _occupancy(sizes: np.ndarray, ids: int, num_slots: int) -> tuple[tuple[int, int, float], ...]:
    """A histogram of slots by their ids. Where that has too many bars, the tallest."""
    measured = {int(k): int(n) for k, n in zip(*np.unique(sizes, return_counts=True), strict=True)}
    if sizes.size < num_slots:
        measured[0] = num_slots - sizes.size
    tallest = sorted(sorted(measured, key=measured.__getitem__, reverse=True)[:_MOST_BARS])
    return tuple((k, measured[k], num_slots * _binomial(k, ids, num_slots)) for k in tallest)


def _binomial(k: int, ids: int, num_slots: int) -> float:
    if num_slots == 1:
        return float(k == ids)
    ways = math.lgamma(ids + 1) - math.lgamma(k + 1) - math.lgamma(ids - k + 1)
    return math.exp(ways - k * math.log(num_slots) + (ids - k) * math.log1p(-1 / num_slots))
