"""What was expected before measuring, and how a measurement decides it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

CONFIRMED, REFUTED, WITHIN_NOISE = "confirmed", "refuted", "within noise"

# A claim bounds the second case's time as a multiple of the first's.
_RELATIONS = {
    "ahead of": (1.0, math.inf),
    "slightly ahead of": (1.0, 1.25),
    "close to": (0.8, 1.25),
}
# Where code and data happen to lie moves a whole run by this much, which its rounds cannot show.
_NOISE_BETWEEN_RUNS = 1.05

_EXPECTATIONS = {
    ("log10", "normal"): ("1 slightly ahead of 0", [(1, "slightly ahead of", 0)]),
    ("log10", "special"): ("0 ahead", [(0, "ahead of", 1)]),
    ("log10", "mixed"): ("close", [(0, "close to", 1)]),
    ("j0", "low"): ("4, then 2, then 3", [(4, "ahead of", 2), (2, "ahead of", 3)]),
    ("j0", "high"): (
        "2 and 4 close, both ahead of 3",
        [(2, "close to", 4), (2, "ahead of", 3), (4, "ahead of", 3)],
    ),
    ("j0", "special"): ("2, then 3, then 4", [(2, "ahead of", 3), (3, "ahead of", 4)]),
    ("j0", "mixed"): ("4 best", [(4, "ahead of", 2), (4, "ahead of", 3)]),
}


@dataclass(frozen=True)
class Claim:
    """`ratio` is the second case's time over the first's, and `low` to `high` its noise."""

    first: int
    relation: str
    second: int
    ratio: float
    low: float
    high: float
    verdict: str


@dataclass(frozen=True)
class Finding:
    function: str
    batch: str
    measured: str  # the cases from the fastest: "<" before a slower one, "~" within noise
    expected: str | None
    verdict: str | None
    claims: tuple[Claim, ...]


def judge(first: int, relation: str, second: int, times: Mapping[int, np.ndarray]) -> Claim:
    """Compare round by round, so that a slow spell of the machine touches both sides."""
    lower, ratio, upper = np.percentile(times[second] / times[first], [25, 50, 75]).tolist()
    low, high = lower / _NOISE_BETWEEN_RUNS, upper * _NOISE_BETWEEN_RUNS
    least, most = _RELATIONS[relation]
    verdict = REFUTED if high < least or low > most else WITHIN_NOISE
    if least <= low and high <= most:
        verdict = CONFIRMED
    return Claim(first, relation, second, ratio, low, high, verdict)


def conclude(function: str, batch: str, times: Mapping[int, np.ndarray]) -> Finding:
    """`times` holds each case's time in each round."""
    order = sorted(times, key=lambda case: np.median(times[case]))
    measured = str(order[0])
    for before, case in pairwise(order):
        is_slower = judge(before, "ahead of", case, times).verdict == CONFIRMED
        measured += f" {'<' if is_slower else '~'} {case}"
    expected, wanted = _EXPECTATIONS.get((function, batch), (None, []))
    claims = tuple(judge(*claim, times) for claim in wanted)
    verdicts = {claim.verdict for claim in claims}
    verdict = next((each for each in (REFUTED, WITHIN_NOISE, CONFIRMED) if each in verdicts), None)
    return Finding(function, batch, measured, expected, verdict, claims)
