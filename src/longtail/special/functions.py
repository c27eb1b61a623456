"""The public functions, and their checks."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from longtail.runtime import arrays, buffers
from longtail.runtime.backend import Backend, Buffer
from longtail.runtime.dispatch import backend_of, front_end, host, uncompiled, unscriptable
from longtail.simt.compiled import Function
from longtail.special import bessel, logarithm

# The 16-bit types are widened as they are loaded, and rounded once as they are stored.
FUNCTIONS = {"j0": bessel.j0, "j1": bessel.j1, "log10": logarithm.log10}
_FOR_16_BITS = {
    ("log10", arrays.FLOAT16): logarithm.log10_float16,
    ("log10", arrays.BFLOAT16): logarithm.log10_bfloat16,
}
_IN_FLOAT64 = {"j0": "scipy.special.j0", "j1": "scipy.special.j1", "log10": "np.log10"}


@unscriptable
def j0(x: Any, *, out: Any = None) -> Any:
    """The Bessel function of the first kind of order 0, on float32, float16 or bfloat16.

    In float32 the error is at most 4 ulp for |x| <= 8, and beyond at most 5e-7 of
    sqrt(2 / (pi |x|)). NaN gives NaN and an infinity gives 0.
    """
    return _apply("j0", x, out)


@unscriptable
def j1(x: Any, *, out: Any = None) -> Any:
    """The Bessel function of the first kind of order 1, with the types and errors of `j0`."""
    return _apply("j1", x, out)


@unscriptable
def log10(x: Any, *, out: Any = None) -> Any:
    """The base-10 logarithm: within 2 ulp in float32, correctly rounded in float16 and bfloat16."""
    return _apply("log10", x, out)


def _apply(name: str, x: Any, out: Any) -> Any:
    if out is None:
        if front := front_end("special", x):
            return front.apply(name, x)
        return result if (result := _evaluate_uncompiled(host(), name, x)).ndim else result[()]
    if getattr(x, "requires_grad", False):
        raise ValueError("x requires a gradient, which writing into out would lose; omit out")
    _evaluate_uncompiled(backend_of({"x": x, "out": out}), name, x, out)
    return out


def evaluate(on: Backend, name: str, x: Any, out: Any = None) -> Buffer:
    values = on.read(x, "x")
    dtype = on.dtype(values)
    run = plan(on, name, dtype)
    if out is None:
        out = on.empty(values.shape, dtype)
    else:
        out = buffers.as_output(on, out, values.shape, (dtype,), {"x": x})
    with on.record(name, 2 * values.nbytes):
        run((values,), out)
    return out


_evaluate_uncompiled = uncompiled(evaluate)  # torch.compile must not trace the kernel's compiler.


def function_for(name: str, stored: np.dtype) -> Function:
    return _FOR_16_BITS.get((name, stored), FUNCTIONS[name])


@functools.cache
def plan(on: Backend, name: str, dtype: np.dtype) -> Callable[..., object]:
    if dtype not in (arrays.FLOAT32, *arrays.HALF_TYPES):
        raise wrong_type(name, str(dtype))
    function = function_for(name, dtype)
    return function._kernels(on, function._signature, dtype).run


def wrong_type(name: str, found: str) -> TypeError:
    return TypeError(
        f"x must be float32, float16 or bfloat16, not {found}; if 7 digits of x are enough, pass "
        f"np.float32(x) or x.float(), and if not, use {_IN_FLOAT64[name]}"
    )
