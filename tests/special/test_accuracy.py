import runpy

import mpmath
import numpy as np
import pytest
import torch

import longtail as lt
from longtail.special import reference
from support import ROOT

BESSELS = [(0, lt.special.j0), (1, lt.special.j1)]
EVERY_SHORT = np.arange(2**16).astype(np.uint16)


def floats(bits):
    return np.asarray(bits).astype(np.uint32).view(np.float32)


def around(points, reach):
    return floats(np.float32(points).view(np.int32)[:, None] + np.arange(-reach, reach)).ravel()


@pytest.mark.parametrize("order", [0, 1])
def test_the_reference_agrees_with_mpmath(order):
    x = np.float32([*np.geomspace(1e-3, 3e38, 150), 2.4048256, 3.831706, 31.9, 32, -40])
    with mpmath.workdps(60):
        exact = np.array([float(mpmath.besselj(order, float(value))) for value in x])
    assert reference.of_envelope(reference.bessel(order, x), exact, x).max() < 1e-13


@pytest.mark.parametrize(("order", "function"), BESSELS)
def test_bessel_bounds_on_a_sample(order, function):
    zeros = [float(mpmath.besseljzero(order, k)) for k in (1, 2, 3)]
    joins = [*(np.arange(8) + 0.5) / 0.93, 8, 1e13, 2**24, 2**55, 2**87, 2**119]
    x = np.concatenate(
        [
            floats(np.arange(0, 2**32, 4099)),
            np.random.default_rng(0).uniform(-30, 30, 500_000).astype(np.float32),
            around(zeros + joins, 2000),
        ]
    )
    assert x[~reference.bessel_within_bounds(order, x, function(x))].tolist() == []


def test_the_bounds_catch_a_wrong_function():
    x = np.float32([1, 1e9, np.nan, np.inf])
    wrong = np.float32([lt.special.j0(x[0]) + 4e-7, 0, 0, np.nan])
    assert not reference.bessel_within_bounds(0, x, wrong).any()


def test_special_values():
    x = np.float32([0, -0.0, np.inf, -np.inf, np.nan])
    np.testing.assert_array_equal(lt.special.j0(x), [1, 1, 0, 0, np.nan])
    np.testing.assert_array_equal(lt.special.j1(x), [0, 0, 0, 0, np.nan])
    assert np.signbit(lt.special.j1(x)[:2]).tolist() == [False, True]
    np.testing.assert_array_equal(lt.special.log10(x), [-np.inf, -np.inf, np.inf, np.nan, np.nan])
    powers = np.arange(11)
    np.testing.assert_array_equal(lt.special.log10(np.float32(10**powers)), powers)


def test_float32_log10_on_a_sample():
    x = np.concatenate([floats(np.arange(0, 2**32, 4099)), around([1, 2**0.5, 2**-126], 50_000)])
    assert reference.ulps(lt.special.log10(x), reference.log10(x)).max() <= reference.LOG10_ULPS


def test_log10_is_correctly_rounded_on_every_float16():
    x = EVERY_SHORT.view(np.float16)
    np.testing.assert_array_equal(lt.special.log10(x), reference.log10(x).astype(np.float16))


def test_log10_is_correctly_rounded_on_every_bfloat16():
    x = torch.from_numpy(EVERY_SHORT).view(torch.bfloat16)
    # By hand, because torch would round to float32 first.
    significand, exponent = np.frexp(reference.log10(x.float().numpy()))
    with np.errstate(invalid="ignore"):
        correct = np.ldexp(np.rint(significand * 256), exponent - 8)
    np.testing.assert_array_equal(lt.special.log10(x).double().numpy(), correct)


@pytest.mark.parametrize("function", [lt.special.j0, lt.special.j1])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_short_bessels_are_the_float32_result_rounded_once(function, dtype):
    x = torch.from_numpy(EVERY_SHORT).view(dtype)
    expected = function(x.float()).to(dtype)
    torch.testing.assert_close(function(x), expected, rtol=0, atol=0, equal_nan=True)


def test_the_committed_coefficients_come_from_the_script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    script = runpy.run_path(str(ROOT / "scripts/fit_coefficients.py"))
    for path, text in script["files"](script["NAMES"]):
        assert path.read_text() == text


def test_the_exhaustive_check_with_a_stride(capsys):
    script = runpy.run_path(str(ROOT / "scripts/check_maths.py"))
    assert script["main"](["j0", "j1", "log10", "--stride", "4099"]) == 0
    assert capsys.readouterr().out.count(" ok") == 5
    x = floats(0x7E000000 + np.arange(script["Host"].run)).astype(np.float64)
    assert np.abs(script["circle_of_run"](x) - reference.unit_circle(x)).max() < 1e-15
