"""The one operation of the language that NumPy lacks."""

from typing import Any

import numpy as np


def fma(a: Any, b: Any, c: Any) -> Any:
    """a * b + c in float32, rounded once. Also works on NumPy values outside compiled code."""
    type = np.float16 if np.result_type(a, b, c) == np.float16 else np.float32
    with np.errstate(all="ignore"):
        a, b, c = (np.asarray(value, type).astype(np.float64) for value in (a, b, c))
        product = a * b  # exact
        total = product + c
        part = total - product
        lost = (product - (total - part)) + (c - part)
        # Rounding the float64 sum to odd keeps a second rounding from landing on a false tie.
        nudge = np.isfinite(total) & (lost != 0) & (total.view(np.int64) & 1 == 0)
        odd = np.where(nudge, np.nextafter(total, np.copysign(np.inf, lost)), total)
        return odd.astype(np.float32).astype(type)[()]
