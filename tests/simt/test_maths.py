"""The built-in maths functions on samples. scripts/check_maths.py takes every float32."""

import functools
import math
import re
import runpy

import mpmath
import numpy as np
import pytest

from longtail import simt
from longtail.simt import library
from longtail.simt.maths import reference
from longtail.simt.maths.bounds import BOUNDS, Bound
from support import ROOT

compiled = functools.cache(reference.compiled)
every_function = pytest.mark.parametrize("name", library.MODULES)

FLOAT = np.finfo(np.float32)
SIZES = [0, FLOAT.smallest_subnormal, FLOAT.smallest_normal, 0.5, 1, 1.5, 2, 3, 4]
SIZES += [2**23 - 0.5, 2**23 + 1, 2**24 - 1, 2**24, 2**31, 2**32, FLOAT.max, np.inf, np.nan]
SPECIAL = np.float32([*SIZES, *np.negative(SIZES)])
# Where results overflow, turn subnormal or vanish, and where a reduction changes its mind.
EDGES = np.float32([88.72284, 87.33655, 103.97208, 126, 128, 150, 17.32868, 9.010913, 0.34657359])
EDGES = np.float32([*EDGES, 2**-25, 2**-126, 0.5**0.5, 2**0.5, 2**0.5 - 1, 1, np.pi / 2, np.pi])


def special_arguments(name):
    return [grid.ravel() for grid in np.meshgrid(*[SPECIAL] * (1 + (name in reference.BINARY)))]


def sample(name):
    if name in reference.BINARY:
        drawn = reference.pairs(name, 200_000, seed=0)
    else:
        near = (EDGES.view(np.int32)[:, None] + np.arange(-200, 200, dtype=np.int32)).ravel()
        spread = np.arange(0, 2**32, 40_009).astype(np.uint32).view(np.float32)
        plain = np.random.default_rng(0).normal(0, [[1], [30]], (2, 50_000)).astype(np.float32)
        drawn = [np.concatenate([near.view(np.float32), -near.view(np.float32), spread, *plain])]
    return [np.concatenate(both) for both in zip(drawn, special_arguments(name), strict=True)]


@every_function
def test_the_error_is_within_its_bound(name):
    args = sample(name)
    result, exact = compiled(name)(*args), reference.exact(name, *args)
    for bound in BOUNDS[name]:
        error = reference.errors(bound, args[0], result, exact)
        assert error.max() <= bound.ulps, [arg[error.argmax()] for arg in args]


@every_function
def test_special_values_are_exact(name, assert_same_bits):
    args = special_arguments(name)
    exact = reference.exact(name, *args)
    special = ~np.isfinite(exact) | np.isin(exact, [0, 1, -1])
    assert_same_bits(compiled(name)(*args)[special], exact[special].astype(np.float32))


@every_function
def test_host_c_gives_the_same_bits(name, run_host_c, assert_same_bits):
    args = sample(name)
    assert_same_bits(run_host_c(compiled(name), args, np.float32), compiled(name)(*args))


@every_function
def test_the_reference_agrees_with_mpmath(name):
    others = {
        "exp2": lambda x: mpmath.power(2, x),
        "log2": lambda x: mpmath.log(x, 2),
        "pow": mpmath.power,
        "lgamma": lambda x: mpmath.loggamma(x).real,
    }
    args = [arg[::2003] for arg in sample(name)]
    exact = reference.exact(name, *args)
    usable = np.isfinite(args).all(axis=0) & (abs(exact) > 1e-46) & (abs(exact) < 1e39)
    assert usable.sum() > 20
    function = others.get(name) or getattr(mpmath, name)
    with mpmath.workdps(60):
        true = [float(function(*row)) for row in np.transpose(args)[usable].tolist()]
    np.testing.assert_allclose(exact[usable], true, rtol=1e-10)


def test_results_that_a_float_holds_are_exact():
    n = np.arange(-149, 128, dtype=np.float32)
    powers = np.ldexp(np.float32(1), n.astype(np.int32))
    np.testing.assert_array_equal(compiled("exp2")(n), powers)
    np.testing.assert_array_equal(compiled("pow")(2.0, n), powers)
    np.testing.assert_array_equal(compiled("log2")(powers), n)
    cases = [(x, y, x**y) for x in range(-4096, 4097) for y in range(25) if abs(x**y) <= 2**24]
    x, y, expected = np.float32(cases).T
    np.testing.assert_array_equal(compiled("pow")(x, y), expected)
    np.testing.assert_array_equal(compiled("pow")(x * x, 0.5), abs(x))


def test_tanh_never_passes_1():
    x = np.linspace(7, 11, 100_001, dtype=np.float32)
    assert compiled("tanh")(x).max() == 1


def test_python_and_numpy_names_and_float16(assert_same_bits):
    @simt.function
    def both(x):
        return math.pow(np.exp(x), math.tanh(x)) + np.power(math.log1p(x), np.log2(x))

    def rounded(name, *args):
        return compiled(name)(*args).astype(args[0].dtype)

    for dtype in (np.float32, np.float16):
        x = np.linspace(0.1, 5, 99).astype(dtype)
        first = rounded("pow", rounded("exp", x), rounded("tanh", x))
        assert_same_bits(both(x), first + rounded("pow", rounded("log1p", x), rounded("log2", x)))


@pytest.mark.parametrize(
    ("result", "exact", "expected"),
    [
        (1 + 2**-22, 1, 2),
        (2**-148, 2**-149, 1),
        (np.inf, 1e39, 0),
        (np.inf, 2.0**128 - 2.0**105, 2),
        (np.nan, np.nan, 0),
        (-np.inf, -np.inf, 0),
        *[(a, b, np.inf) for a, b in [(-0.0, 0), (np.nan, 1), (1, np.nan), (FLOAT.max, np.inf)]],
        *[(np.inf, b, np.inf) for b in (-np.inf, np.nan)],
    ],
)
def test_the_measure_of_error(result, exact, expected):
    assert reference.errors(Bound(1), None, np.float32([result]), np.float64([exact])) == expected


def test_the_docs_state_the_bounds():
    rows = re.findall(r"^\| (\w+) \|.*\|(.*)\|$", (ROOT / "docs/simt-maths.md").read_text(), re.M)
    stated = {name: re.findall(r"([\d.]+) ulp", error) for name, error in rows if name in BOUNDS}
    assert stated == {name: [f"{b.ulps:g}" for b in bounds] for name, bounds in BOUNDS.items()}
    for bounds in BOUNDS.values():
        assert [b.start for b in bounds] + [np.inf] == [-np.inf] + [b.stop for b in bounds]


@pytest.mark.parametrize("device", [[], ["--device", "cpu"]])
def test_the_full_check_passes_and_can_fail(device, capsys, monkeypatch):
    main = runpy.run_path(str(ROOT / "scripts/check_maths.py"))["main"]
    monkeypatch.setattr(reference, "compiled", compiled)
    assert main(["log1p", "pow", "--stride", "20011", *device]) == 0
    assert capsys.readouterr().out.count(": ok") == (4 if device else 2)
    monkeypatch.setitem(BOUNDS, "exp", [Bound(0.5)])
    assert main(["exp", "--stride", "20011", *device]) == 1
    assert "OVER 0.5" in capsys.readouterr().out
