"""Arrays into and out of a compiled function."""

import copy
import pickle

import numpy as np
import pytest
import torch

import longtail as lt
from longtail import simt
from longtail.simt import structures, tuning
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
    assert leaky(-2, 0.5) == leaky(-2, np.sqrt(0.25)) == -1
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


def test_a_parameter_named_out_is_not_taken_for_the_result():
    @simt.function
    def shifted(x, out=1.0):
        return x + out

    with pytest.raises(TypeError, match="shifted has a parameter out too"):
        shifted(normal(4), out=normal(4))


def test_a_repeated_call_checks_its_values_again():
    x = normal(6, 6)
    for other in (x, x, x.T, x[0], x[:1], x[0, 0][...], x.astype(np.float16), 0.5, 2, -0.0, 1e-44):
        wanted = expected(x, np.float32(other))
        assert leaky(x, other).tobytes() == wanted.tobytes()
    for other, message in [
        (x[:5], "do not broadcast"),
        (1e39, "slope is 1e"),
        (10**39, "slope is 1000"),
        (np.ma.masked_less(x, 0), "masked"),
    ]:
        with pytest.raises(ValueError, match=message):
            leaky(x, other)
    assert [twice(n).dtype for n in (1, 1, 2**40, 0.5)] == ["i4", "i4", "i8", "f4"]


def test_options():
    @simt.function(max_iterations=3, structure="predication")
    def halved(x, limit=1.0):
        while x > limit:
            x = x / 2
        return x

    assert (halved.structure, leaky.structure) == ("predication", "early return")
    assert halved(np.float32([8, 3])).tolist() == [1, 0.75]
    assert halved(limit=4.0, x=np.float32([8, 3])).tolist() == [4, 3]
    with pytest.raises(ValueError, match=r"after 3 iterations for halved\(x=9.0.*at \[1\]"):
        halved(np.float32([8, 9]))
    for options, kind, message in [
        ({"structure": "fast"}, ValueError, "one of 'early return', .* not 'fast'"),
        ({"max_iterations": 0}, ValueError, "max_iterations must be at least 1"),
        ({"max_iterations": 1e6}, TypeError, "max_iterations must be an integer"),
    ]:
        with pytest.raises(kind, match=message):
            simt.function(**options)


def test_a_tuned_function_is_a_copy_that_pickles_and_can_be_called(monkeypatch, capsys):
    monkeypatch.setattr(tuning, "_SECONDS", 0)
    monkeypatch.setattr(tuning.Tuning, "best", "predication")
    x = normal(100)
    tuned = leaky.tune(torch.tensor(x, requires_grad=True), 0.5)
    assert 'structure="predication"' in capsys.readouterr().out
    assert (leaky.structure, tuned.__name__) == ("early return", "leaky")
    assert pickle.loads(pickle.dumps(leaky)) is leaky
    others = [tuned, copy.deepcopy(tuned), pickle.loads(pickle.dumps(tuned))]
    original = leaky
    monkeypatch.setitem(globals(), "leaky", tuned)  # As after `leaky = leaky.tune(...)`.
    assert pickle.loads(pickle.dumps(original)).structure == "early return"
    for other in (*others, pickle.loads(pickle.dumps(tuned))):
        assert other.structure == "predication"
        np.testing.assert_array_equal(other(x, 0.5), expected(x, 0.5))
    monkeypatch.setitem(globals(), "leaky", twice)
    with pytest.raises(pickle.PicklingError, match="not the same object"):
        pickle.dumps(tuned)

    @simt.function
    def outer(x):
        return tuned(x, 0.5) + 1

    np.testing.assert_array_equal(outer(x), expected(x, 0.5) + 1)


def plain(x):
    while x > 1:
        x = x / 2
    return x


def test_a_choice_is_kept_for_a_plain_or_a_compiled_function():
    capped = simt.function(plain, max_iterations=3)
    kept = pickle.loads(pickle.dumps(simt.function(capped, structure="predication")))
    assert (capped.structure, kept.structure, kept(6.0)) == ("early return", "predication", 0.75)
    with pytest.raises(ValueError, match="after 3 iterations"):
        kept(9.0)
    with pytest.raises(ValueError, match="already has max_iterations=3, not 4"):
        simt.function(capped, max_iterations=4)


def test_calls_gradients_and_emitted_code_follow_the_structure(monkeypatch, run_host_c):
    asked, restructured = [], structures.restructured

    def noting(routine, name):
        asked.append((routine.name, name))
        return restructured(routine, name)

    monkeypatch.setattr(structures, "restructured", noting)
    function, x = simt.function(leaky.__wrapped__, structure="warp test"), normal(40)
    function(x, torch.ones((), requires_grad=True)).sum().backward()
    found = run_host_c(function, [x, x], np.float32, derivative="slope")
    np.testing.assert_array_equal(found, np.minimum(x, 0))
    wanted = [(name, "warp test") for name in ("leaky", "leaky_dslope", "leaky_dslope")]
    assert [pair for pair in asked if pair[1] == "warp test"] == wanted
    with pytest.raises(ValueError, match=r"a parameter of leaky \(x, slope\), not 'y'"):
        function.emit("c", derivative="y")


def test_calls_are_profiled():
    twice(normal(100))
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
