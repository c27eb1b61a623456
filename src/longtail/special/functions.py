"""The public functions: checks and dispatch."""

from typing import Any

from longtail.runtime import arrays, devices
from longtail.special import cpu

_TYPES = (arrays.FLOAT32, *arrays.HALF_TYPES)
_IN_FLOAT64 = {"j0": "scipy.special.j0", "j1": "scipy.special.j1", "log10": "np.log10"}


def j0(x: Any, *, out: Any = None) -> Any:
    """The Bessel function of the first kind of order 0, on float32, float16 or bfloat16.

    In float32 the error is at most 4 ulp for |x| <= 8, and beyond at most 5e-7 of
    sqrt(2 / (pi |x|)). NaN gives NaN and an infinity gives 0.
    """
    return _apply("j0", x, out)


def j1(x: Any, *, out: Any = None) -> Any:
    """The Bessel function of the first kind of order 1, with the types and errors of `j0`."""
    return _apply("j1", x, out)


def log10(x: Any, *, out: Any = None) -> Any:
    """The base-10 logarithm: within 2 ulp in float32, correctly rounded in float16 and bfloat16."""
    return _apply("log10", x, out)


def _apply(name: str, x: Any, out: Any) -> Any:
    if out is not None and arrays.is_tensor(x) and x.requires_grad:
        raise ValueError("x requires a gradient, which writing into out would lose; omit out")
    if arrays.is_tensor(x) and (out is None or devices.off_host(x)):
        from longtail.frontends.torch import special

        if x.dtype not in special.TYPES:
            raise _wrong_type(name, str(x.dtype).removeprefix("torch."), "x.float()")
        if out is None:
            return special.apply(name, x)
        from longtail.special import cuda

        return cuda.evaluate(name, x, out)
    given = arrays.view(x, "x")
    values = arrays.as_input(given, "x")
    if values.dtype not in _TYPES:
        raise _wrong_type(name, str(values.dtype), "np.float32(x)")
    if out is None:
        result = cpu.evaluate(name, values)
        return result if result.ndim else result[()]
    cpu.evaluate(name, values, arrays.as_output(out, values.shape, (values.dtype,), x=given))
    return out


def _wrong_type(name: str, found: str, conversion: str) -> TypeError:
    return TypeError(
        f"x must be float32, float16 or bfloat16, not {found}; if 7 digits of x are enough, pass "
        f"{conversion}, and if not, use {_IN_FLOAT64[name]}"
    )
