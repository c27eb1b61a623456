"""The functions on NumPy arrays, whose type has been checked."""

import numpy as np

from longtail.runtime import arrays, profiling
from longtail.simt.compiled import Function
from longtail.special import bessel, logarithm

# The 16-bit types are widened as they are loaded, and rounded once as they are stored.
_FUNCTIONS = {"j0": bessel.j0, "j1": bessel.j1, "log10": logarithm.log10}
_SHORT = {
    ("log10", arrays.FLOAT16): logarithm.log10_float16,
    ("log10", arrays.BFLOAT16): logarithm.log10_bfloat16,
}


def function_for(name: str, stored: np.dtype) -> Function:
    return _SHORT.get((name, stored), _FUNCTIONS[name])


def evaluate(name: str, x: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    stored = x.dtype
    function = function_for(name, stored)
    kernel = function._kernel(function._signature, stored)
    out = arrays.empty(x.shape, stored) if out is None else out
    with profiling.record(name, 2 * x.nbytes):
        kernel.run([x], out)
    return out
