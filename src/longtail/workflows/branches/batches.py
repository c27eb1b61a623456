"""The inputs of the study: the standard batches, or a user's values."""

import logging
from typing import NamedTuple

import numpy as np

from longtail.special.bessel import LOW_LIMIT, MIDDLE_LIMIT
from longtail.workflows.branches.cases import CORRECTED

logger = logging.getLogger(__name__)

BLOCKS, THREADS = 8, 1024
_SIZE = BLOCKS * THREADS
_MOSTLY = 0.99


class Batch(NamedTuple):
    function: str
    name: str
    values: np.ndarray


def standard_batches() -> list[Batch]:
    rng = np.random.default_rng(0)

    def mix(*parts: tuple[np.ndarray, float]) -> np.ndarray:
        """Each part's share of its values, shuffled together."""
        ends = np.rint(np.cumsum([0, *(share for _, share in parts)]) * _SIZE).astype(int)
        cuts = zip(parts, np.diff(ends), strict=True)
        return rng.permutation(np.concatenate([values[:count] for (values, _), count in cuts]))

    def signed(values: np.ndarray) -> np.ndarray:
        return (values * rng.choice([-1, 1], _SIZE)).astype(np.float32)

    positive = np.arange(1, 0x7C00, dtype=np.uint16).view(np.float16)
    normal = rng.choice(np.setdiff1d(positive, np.array(CORRECTED, np.float16)), _SIZE)
    corrected = np.resize(np.array(CORRECTED, np.float16), _SIZE)

    low = signed(rng.uniform(0, LOW_LIMIT, _SIZE))
    middle = signed(np.exp(rng.uniform(np.log(LOW_LIMIT), np.log(MIDDLE_LIMIT), _SIZE)))
    huge = signed(np.exp(rng.uniform(np.log(MIDDLE_LIMIT), np.log(3e38), _SIZE)))
    special = np.resize(np.array([np.nan, np.inf, -np.inf], np.float32), _SIZE)
    mixed = mix((low, 0.25), (middle, 0.25), (huge, 0.25), (special, 0.25))
    return [
        Batch("log10", "normal", normal),
        Batch("log10", "special", mix((corrected, 1))),
        Batch("log10", "mixed", mix((normal, 0.5), (corrected, 0.5))),
        Batch("j0", "low", mix((low, _MOSTLY), (middle, 1 - _MOSTLY))),
        Batch("j0", "high", mix((middle, _MOSTLY / 2), (huge, _MOSTLY / 2), (low, 1 - _MOSTLY))),
        Batch("j0", "special", mix((special, 1))),
        Batch("j0", "mixed", mixed),
        Batch("j0", "sorted", _by_size(mixed)),
    ]


def batches_of(values: np.ndarray) -> list[Batch]:
    """The values as given, and sorted to show what grouping them would gain."""
    batches = []
    for function, dtype in (("log10", np.float16), ("j0", np.float32)):
        with np.errstate(over="ignore", under="ignore"):
            rounded = values.astype(dtype)
        lost = (np.isinf(rounded) & np.isfinite(values)) | ((rounded == 0) & (values != 0))
        if lost.any():
            logger.warning(
                f"{function} takes {rounded.dtype}, in which {lost.sum():,} of the values become "
                f"0 or infinite; the first is {values[lost][0]:g}"
            )
        batches += [Batch(function, "input", rounded), Batch(function, "sorted", _by_size(rounded))]
    return batches


def _by_size(values: np.ndarray) -> np.ndarray:
    return values[np.argsort(np.abs(values), kind="stable")]
