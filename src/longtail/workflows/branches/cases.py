"""The five cases. The Ascend sample's device functions are generated from these."""

from typing import NamedTuple

import numpy as np

from longtail import simt
from longtail.special.bessel import LOW_LIMIT, MIDDLE_LIMIT, j0_huge, j0_low, j0_middle

# The float16 inputs whose log10 may be misrounded on its way through float32.
CORRECTED = (0.2362060546875, 0.2490234375, 3.0703125, 126.0625, 11496, 2976)


@simt.function
def log10_normal(x: np.float16) -> np.float16:
    return np.float16(np.log(np.float32(x)) / np.log(10))


@simt.function
def log10_early_return(x: np.float16) -> np.float16:
    """Case 0: the six corrected inputs are tested first and return at once."""
    if x == 0.2362060546875:
        return np.float16(-0.62646484375)
    if x == 0.2490234375:
        return np.float16(-0.60400390625)
    if x == 3.0703125:
        return np.float16(0.487060546875)
    if x == 126.0625:
        return np.float16(2.099609375)
    if x == 11496:
        return np.float16(4.05859375)
    if x == 2976:
        return np.float16(3.474609375)
    return log10_normal(x)


@simt.function
def log10_predicated(x: np.float16) -> np.float16:
    """Case 1: the normal path first, overwritten by the six corrections."""
    result = log10_normal(x)
    if x == 0.2362060546875:
        result = np.float16(-0.62646484375)
    if x == 0.2490234375:
        result = np.float16(-0.60400390625)
    if x == 3.0703125:
        result = np.float16(0.487060546875)
    if x == 126.0625:
        result = np.float16(2.099609375)
    if x == 11496:
        result = np.float16(4.05859375)
    if x == 2976:
        result = np.float16(3.474609375)
    return result


@simt.function
def j0_early_return(x: np.float32) -> np.float32:
    """Case 2: NaN, infinity and the three ranges each return at once."""
    if np.isnan(x):
        return x
    if np.isinf(x):
        return np.float32(0)
    size = abs(x)
    if size <= LOW_LIMIT:
        return j0_low(size)
    if size <= MIDDLE_LIMIT:
        return j0_middle(size)
    return j0_huge(size)


@simt.function
def j0_predicated(x: np.float32) -> np.float32:
    """Case 3: the huge range for all, overwritten by middle, low, NaN and infinity."""
    size = abs(x)
    result = j0_huge(size)
    if size <= MIDDLE_LIMIT:
        result = j0_middle(size)
    if size <= LOW_LIMIT:
        result = j0_low(size)
    if np.isnan(x):
        result = x
    if np.isinf(x):
        result = np.float32(0)
    return result


@simt.function
def j0_hybrid(x: np.float32) -> np.float32:
    """Case 4: low and middle return at once; the huge range is overwritten for the rest."""
    size = abs(x)
    if size <= LOW_LIMIT:
        return j0_low(size)
    if size <= MIDDLE_LIMIT:
        return j0_middle(size)
    result = j0_huge(size)
    if np.isnan(x):
        result = x
    if np.isinf(x):
        result = np.float32(0)
    return result


class Case(NamedTuple):
    number: int
    function: str
    structure: str
    code: simt.Function


CASES = (
    Case(0, "log10", "early return", log10_early_return),
    Case(1, "log10", "predicated", log10_predicated),
    Case(2, "j0", "early return", j0_early_return),
    Case(3, "j0", "predicated", j0_predicated),
    Case(4, "j0", "hybrid", j0_hybrid),
)
