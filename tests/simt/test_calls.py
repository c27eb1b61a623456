"""Arrays into and out of a compiled function."""

import numpy as np
import pytest
import torch

import longtail as lt
from longtail import simt
from support import run_python


@simt.function
def leaky(x: np.float32, slope: np.float32) -> np.float32:
    if x < 0:
        return slope * x
    return x


@simt.function
def twice(x):
    return x + x


def expected(x, slope):
    return np.where(x < 0, slope * x, x)


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.parametrize("size", [0, 1, 31, 32, 33, 1000, 700_001])
@pytest.mark.parametrize("threads", [1, 3])
def test_every_element_is_written_and_nothing_else(size, threads, set_threads):
    set_threads(threads)
    x, space = normal(size), np.full(size + 64, np.nan, np.float32)
    out = space[32:-32]
    assert leaky(x, 0.25, out=out) is out
    np.testing.assert_array_equal(out, expected(x, 0.25))
    assert np.isnan(space).sum() == 64


def test_layouts_and_broadcasting():
    x, slope = normal(37, 6), normal(6)
    for variant in (x, np.asfortranarray(x), x.astype(">f4"), x.repeat(2, 1)[:, ::2]):
        np.testing.assert_array_equal(leaky(variant, slope), expected(x, slope), strict=True)
    assert leaky(-2, 0.5) == -1
    assert leaky(np.float16([-2]), 0.5).dtype == np.float32
    assert leaky(np.empty((0, 6), np.float32), slope).shape == (0, 6)


@pytest.mark.parametrize("dtype", ["f2", "f4", "i4", "u4", "i8", "u8"])
def test_a_function_without_annotations_follows_its_input(dtype):
    x = np.arange(40).astype(dtype)
    np.testing.assert_array_equal(twice(x), x + x, strict=True)


def test_tensors():
    x = torch.tensor([-2.0, 3.0])
    assert torch.equal(leaky(x, 0.5), torch.tensor([-1.0, 3.0]))
    assert torch.equal(twice(x.bfloat16()), 2 * x)
    leaky(x.requires_grad_(), 0.5).sum().backward()
    assert x.grad.tolist() == [0.5, 1]


def test_bad_arguments():
    x = normal(4)
    for call, kind, message in [
        (lambda: leaky(x), TypeError, "was given 1 argument"),
        (lambda: leaky(np.ones(4), 1), TypeError, "x must be float32, not float64.*astype"),
        (lambda: twice(np.ones(4)), TypeError, "not float64"),
        (lambda: twice("text"), TypeError, "x must be"),
        (lambda: leaky(x, 1e300), ValueError, "slope is 1e"),
        (lambda: leaky(x, normal(3)), ValueError, r"x \(4,\), slope \(3,\)"),
        (lambda: leaky(x, 1, out=x), ValueError, "overlaps the argument x"),
        (lambda: leaky(x, 1, out=normal(3)), ValueError, "shape"),
        (lambda: leaky(x, 1, out=np.ones(4)), TypeError, "out must be float32"),
    ]:
        with pytest.raises(kind, match=message):
            call()


def test_calls_are_profiled():
    with lt.profile() as profile:
        twice(normal(100))
    assert [(call.name, call.bytes) for call in profile.calls] == [("twice", 800)]


@pytest.mark.parametrize("features", ["+avx,+avx2,+fma,+f16c", ""])
def test_older_processors_give_the_same_bits(features):
    from longtail.runtime import host

    if not host.has("avx2"):
        pytest.skip("needs an x86 processor with AVX2")
    code = (
        "import hashlib, sys, numpy as np, longtail as lt\n"
        "x = np.arange(1, 0x7F800000, 60013, dtype=np.uint32).view(np.float32)\n"
        "h = np.arange(1, 0x7C00, dtype=np.uint16).view(np.float16)\n"
        "digest = hashlib.sha256(lt.special.j0(x).tobytes() + lt.special.log10(h).tobytes())\n"
    )
    here = {}
    exec(code, here)
    there = run_python(
        code + "print(digest.hexdigest(), 'torch' in sys.modules)",
        env={"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features},
    )
    assert there.stdout.split() == [here["digest"].hexdigest(), "False"]
