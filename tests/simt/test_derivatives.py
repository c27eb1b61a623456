"""Compiled derivatives, against autograd, mpmath and closed forms."""

import dataclasses
import functools
import math

import mpmath
import numpy as np
import pytest
import scipy.special
import torch

from longtail import simt
from longtail.simt import caps, library, rewriting, structures, tree, walks
from longtail.simt.differentiation import simplify
from longtail.simt.differentiation.derivatives import derivative
from longtail.simt.simd import cpu
from simt.programs import Program, draw_inputs
from simt.smooth_programs import SmoothProgram, by_autograd

HEADER = "import math\nimport numpy as np\nfrom longtail import simt\n"
INF, NAN = math.inf, math.nan
kernel_of = functools.cache(cpu.Kernel)


def run(routine, *inputs):
    out = np.empty(len(inputs[0]), routine.type)
    out.view(np.uint8).fill(0x55)
    assert kernel_of(routine).run(inputs, out) is None
    return out


def slope(function, by, *args):
    """The derivative by each of these parameters in turn. Lists and floats are float32."""
    arrays = [a if isinstance(a, np.ndarray) else np.array(a, np.float32) for a in args]
    inputs = [np.ascontiguousarray(a) for a in np.broadcast_arrays(*map(np.atleast_1d, arrays))]
    routine = function._routine(*(a.dtype for a in inputs))
    return run(functools.reduce(derivative, by, routine), *inputs)


def one_of(load, expressions, callees=""):
    """A single kernel for them all: its third argument is the position of one."""
    cases = (f"    if case == {n}:\n        return {text}\n" for n, text in enumerate(expressions))
    text = (
        f"{HEADER}{callees}@simt.function\ndef cases(x, y, case):\n{''.join(cases)}    return x\n"
    )
    function = load(text).cases

    def evaluate(expression, by, x, y=0.0):
        return slope(function, by, x, y, np.array(list(expressions).index(expression), np.int32))

    return evaluate


# Short programs that have every kind of statement and operation between them.
@pytest.mark.parametrize(("seed", "by"), [(6, 0), (43, 1), (88, 0), (246, 1)])
def test_random_programs_agree_with_autograd(seed, by, load, run_host_c, assert_same_bits):
    text = SmoothProgram(seed).text
    main, (x, y) = load(text).main, np.random.default_rng(seed).uniform(-2, 2, (2, 37)).astype("f")
    _, *expected = by_autograd(text, x, y)
    orders = [0], [1], [0, 0], [0, 1]
    for at in by, 2 + by:
        assert np.isfinite(expected[at]).all()
        np.testing.assert_allclose(slope(main, orders[at], x, y), expected[at], 1e-3, 1e-4)
    first = derivative(main._routine(x.dtype, y.dtype), by)
    if seed == 6:
        assert_same_bits(run_host_c(main, [x, y], np.float32, derivative="x"), run(first, x, y))
    if seed == 246:
        for name in structures.NAMES:
            assert_same_bits(run(structures.restructured(first, name), x, y), run(first, x, y))


def test_simplifying_keeps_the_bits_of_any_program(load, assert_same_bits):
    inputs = draw_inputs(0)
    routine = load(Program(0).text).main._routine(*(a.dtype for a in inputs))
    body = simplify.tidied(simplify.flattened(routine.body), rewriting.Names(routine))
    walks.place_variables(body, routine.parameters)
    assert_same_bits(run(dataclasses.replace(routine, body=body), *inputs), run(routine, *inputs))


def spread(low, high, signed=True):
    """Evenly, and evenly in the logarithm."""
    rng = np.random.default_rng(0)
    sizes = np.append(rng.uniform(low, min(high, 12), 30), np.geomspace(low, high, 41))
    return np.float32(sizes * (rng.choice([-1, 1], len(sizes)) if signed else 1))


def gaussian(x):
    return 2 / mpmath.sqrt(mpmath.pi) * mpmath.exp(-x * x)


ANY, POSITIVE = spread(1e-30, 1e38), spread(1e-37, 3e38, signed=False)
# The exact slope, where it is tried, and the error allowed in ulps.
SLOPES = {
    "np.sqrt(x)": (lambda x: 1 / (2 * mpmath.sqrt(x)), POSITIVE, 2),
    "np.exp(x)": (mpmath.exp, spread(1e-9, 88), 2),
    "np.expm1(x)": (mpmath.exp, spread(1e-9, 88), 2),
    "np.exp2(x)": (lambda x: 2**x * mpmath.log(2), spread(1e-9, 127), 3),
    "np.log(x)": (lambda x: 1 / x, POSITIVE, 1),
    "np.log1p(x)": (lambda x: 1 / (1 + x), np.append(POSITIVE, -spread(1e-9, 0.999, False)), 2),
    "np.log2(x)": (lambda x: 1 / (x * mpmath.log(2)), POSITIVE, 2),
    "np.log10(x)": (lambda x: 1 / (x * mpmath.log(10)), POSITIVE, 2),
    "np.sin(x)": (mpmath.cos, ANY, 4),
    "np.cos(x)": (lambda x: -mpmath.sin(x), ANY, 4),
    "np.tan(x)": (lambda x: mpmath.sec(x) ** 2, ANY, 10),
    "math.atan(x)": (lambda x: 1 / (1 + x * x), ANY, 4),
    "np.tanh(x)": (lambda x: mpmath.sech(x) ** 2, spread(1e-3, 50), 5),
    "math.erf(x)": (gaussian, spread(1e-2, 12), 4),
    "math.erfc(x)": (lambda x: -gaussian(x), spread(1e-2, 12), 4),
    "math.lgamma(x)": (mpmath.digamma, POSITIVE, 5),
}


def ulps(result, exact, *inputs):
    with mpmath.workdps(60):
        rows = zip(*(a.tolist() for a in inputs), strict=True)
        expected = np.array([float(exact(*map(mpmath.mpf, row))) for row in rows])
    return np.max(abs(result - expected) / np.spacing(abs(expected).astype(np.float32)))


def test_each_slope_agrees_with_mpmath_far_into_its_tails(load):
    assert {"pow", "atan2", "digamma"} == {
        name for name in library.MODULES if not any(f"{name}(" in text for text in SLOPES)
    }
    evaluate = one_of(load, SLOPES)
    for text, (exact, x, allowed) in SLOPES.items():
        assert ulps(evaluate(text, [0], x), exact, x) <= allowed, text


def test_second_slopes_agree_with_mpmath(load):
    exact = {
        "np.tanh(x)": (lambda x: -2 * mpmath.tanh(x) * mpmath.sech(x) ** 2, spread(1e-9, 40)),
        "math.erf(x)": (lambda x: -2 * x * gaussian(x), spread(1e-9, 9)),
        "math.atan(x)": (lambda x: -2 * x / (1 + x * x) ** 2, spread(1e-9, 1e12)),
        "math.lgamma(x)": (lambda x: mpmath.psi(1, x), np.append(spread(1e-9, 1e30, False), -2.3)),
        "x**2.5": (lambda x: 3.75 * mpmath.sqrt(x), spread(1e-9, 1e12, False)),
    }
    evaluate = one_of(load, exact)
    for text, (second, x) in exact.items():
        x = x.astype(np.float32)
        assert ulps(evaluate(text, [0, 0], x), second, x) <= 12, text


# x, y, and what torch makes of the same call.
EDGES = {
    "abs(x) + 3 * abs(y)": ([0, -0.0, -2], [1, 0, INF], lambda x, y: abs(x) + 3 * abs(y)),
    "np.copysign(x, y)": ([0, 2, -2, 2, -2], [-1, -0.0, -1, 0, 1], torch.copysign),
    "np.floor(x) + np.rint(y)": ([1, 1.5], [0.5, 2], lambda x, y: x.floor() + y.round()),
    "np.sqrt(x * y)": ([0, 0, 1], [0, 1, 0], lambda x, y: (x * y).sqrt()),
    "np.clip(x, -1, 1) + y": ([-2, -1, 1, 2], [0] * 4, lambda x, y: x * (x.abs() <= 1) + y),
    "x / y": ([1, 0, 1], [0, 0, INF], torch.div),
    "x % y": ([7.5, -7.5, 7.5, 6, 1e9], [2, 2, -2, 3, 7], torch.remainder),
    "np.arctan2(x, y)": ([0, 0, 1, 0, -1], [0, -1, 0, 1, -1], torch.atan2),
    "x**y": (
        [0, 0, 0, 0, 0, 2, -2, -2, 1, INF],
        [0, 0.5, 1, 2, -1, 0, 0, 3, 5, 2],
        torch.pow,
    ),
}


def test_two_arguments_at_their_edges_and_in_their_tails(load):
    evaluate = one_of(load, EDGES)
    for text, (x, y, in_torch) in EDGES.items():
        args = [torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in (x, y)]
        for k, expected in enumerate(torch.autograd.grad(in_torch(*args).sum(), args)):
            if "arctan2" in text:  # At the origin, torch 2.7 gives NaN and later ones 0.
                expected = expected.nan_to_num()
            np.testing.assert_allclose(evaluate(text, [k], x, y), expected, 1e-6, err_msg=text)

    x = spread(1e-30, 1e36)
    y, base = x * np.roll(spread(1e-2, 1e2), 7), abs(x)
    exponent = np.float32(np.linspace(-20, 20, len(x)) / np.maximum(abs(np.log2(base)), 3))
    for text, k, args, exact in [
        ("x / y", 1, (x, y), lambda x, y: -x / y**2),
        ("np.arctan2(x, y)", 0, (x, y), lambda x, y: y / (x * x + y * y)),
        ("np.arctan2(x, y)", 1, (x, y), lambda x, y: -x / (x * x + y * y)),
        ("x**y", 0, (base, exponent), lambda x, y: y * x ** (y - 1)),
        ("x**y", 1, (base, exponent), lambda x, y: x**y * mpmath.log(x)),
    ]:
        assert ulps(evaluate(text, [k], *args), exact, *args) <= 5, (text, k)
    assert evaluate("x**y", [0], 2.0**-100, 2.0) == 2.0**-99  # The power itself underflows.


@simt.function
def lambert(x):
    w = np.log1p(x)
    while True:
        grown = np.exp(w)
        step = (w * grown - x) / (grown * (w + 1))
        w -= step
        if abs(step) <= 1e-6 * w:
            return w


@simt.function
def kepler(mean, eccentricity):
    angle = mean + eccentricity * np.sin(mean)
    for _ in range(30):
        step = (angle - eccentricity * np.sin(angle) - mean) / (1 - eccentricity * np.cos(angle))
        angle -= step
        if abs(step) < 1e-5:
            break
    return angle


def test_newtons_method_gives_the_closed_forms():
    x = np.geomspace(1e-3, 1e6, 101, dtype=np.float32)
    w = scipy.special.lambertw(x.astype(float)).real
    first = w / (x * (1 + w))
    np.testing.assert_allclose(slope(lambert, [0], x), first, 1e-5)
    np.testing.assert_allclose(slope(lambert, [0, 0], x), -(first**2) * (w + 2) / (w + 1), 1e-4)

    angle, eccentricity = np.random.default_rng(0).uniform((-3, 0), (3, 0.8), (101, 2)).T
    args = np.float32([angle - eccentricity * np.sin(angle), eccentricity])
    distance = 1 - eccentricity * np.cos(angle)
    np.testing.assert_allclose(slope(kepler, [0], *args), 1 / distance, 1e-4)
    np.testing.assert_allclose(slope(kepler, [1], *args), np.sin(angle) / distance, 1e-4, 1e-6)


def test_a_derivative_repeats_no_call():
    routine = derivative(kepler._routine(np.float32, np.float32), 0)
    loop = next(s for s in routine.body.statements if isinstance(s, tree.For))
    parts = [part for s in walks.statements(loop.body) for part in walks.expressions(s)]
    assert [p.routine.name for p in parts if isinstance(p, tree.Call)] == ["sin", "cos"]
    assert routine is derivative(kepler._routine(np.float32, np.float32), 0)


CONSTANTS = """
@simt.function
def positive(x):
    if x < 0:
        return np.float32(0)
    return x
@simt.function
def root(x):
    return np.sqrt(x)
@simt.function
def assigned(x):
    y = 0.0 if x < 0 else x
    return np.sqrt(y)
@simt.function
def summed(x):
    total = np.float32(0)
    while total < x:
        total += x
    return np.sqrt(total)
@simt.function
def negated(x):
    return np.float32(1) if x > 5 else -(x * x)
"""


def test_an_untaken_branch_gives_no_nan_and_a_singularity_is_not_hidden(load):
    roots = [
        "np.sqrt(x) if x >= 0 else 0",
        "np.sqrt(max(x, 0))",
        "np.maximum(x, 0) ** 0.5",
        "assigned(x)",
        "summed(x)",
        "np.sqrt(positive(x))",
        "root(max(x, 0))",
        "root(positive(x) * positive(2 * x) / (2 * positive(x) + (x < 0)))",
    ]
    others = {
        "np.sqrt(np.floor(x))": (0.5, 0),
        "np.sqrt(y) + x": (1, 1),
        "x + min(np.inf * (x if x > 5 else 2), 0)": (1, 1),
        "np.sqrt(x * x)": (0, NAN),
        "np.sqrt(-negated(x))": (0, NAN),  # Its callee's tangent happens to be -0.
        "np.sqrt(positive(x))": (0, INF),
        "np.sqrt(x * (x > 0))": (-1, NAN),
        "1 / (1 + np.exp(-x))": (-100, NAN),
        "min(x, 2 * x)": (0, 1),
        "max(2 * x, x)": (0, 2),
    }
    evaluate = one_of(load, [*roots, *others], CONSTANTS)
    x = np.tile(np.float32([-4, 4, -0.5]), 15)
    for text in roots:
        np.testing.assert_allclose(evaluate(text, [0], x), (x > 0) / 4, 1e-6, err_msg=text)
        np.testing.assert_allclose(evaluate(text, [0, 0], x), (x > 0) / -32, 1e-5, err_msg=text)
    for text, (at, expected) in others.items():
        np.testing.assert_equal(evaluate(text, [0], at)[0], expected, text)


@simt.function
def halved(x):
    while x > 1:  # It never ends for infinity.
        x /= 2
    return x


@simt.function
def guarded(x):
    scale = 3.0 if (x < INF and halved(x) > 0.7) else 1.0
    if x == INF or halved(x + 1) > 0.9:
        scale += 1
    return scale * np.sqrt(halved(x) if x < INF else 0.0) + (halved(-x) if x < 0 else 0.0)


def test_a_loop_runs_only_in_the_lanes_that_reach_it():
    expected = [0, 3 / 4 / (2 * math.sqrt(0.75)), 2 / 8 / (2 * math.sqrt(0.625 + 1 / 32))]
    expected[1] *= 4 / 3  # halved(3 + 1) is 1
    expected[2] /= 2
    np.testing.assert_allclose(slope(guarded, [0], [INF, 3, 5.25]), expected, 1e-6)

    routine = derivative(guarded._routine(np.float32), 0)
    note = kernel_of(routine).run([np.float32([3, INF, -INF])], np.empty(3, np.float32))
    assert note >> caps.BITS == 2


def test_a_loop_that_is_not_needed_is_dropped_unless_no_lane_can_leave_it():
    @simt.function
    def stuck(x: np.float32):
        if x > 0:
            return 3 * x + halved(np.float32(INF))
        while True:
            x += 1

    np.testing.assert_array_equal(slope(stuck, [0], [1, 2]), [3, 3])
    kernel = kernel_of(derivative(stuck._signature, 0))
    assert kernel.run([np.float32([1, -1])], np.empty(2, np.float32)) >> caps.BITS == 1


def test_nested_calls_grow_slowly(load):
    levels = "".join(
        f"@simt.function\ndef f{n + 1}(x):\n    return 0.0 if x < 0 else np.sqrt(f{n}(x) * x)\n"
        for n in range(12)
    )
    top = load(f"{HEADER}@simt.function\ndef f0(x):\n    return x\n{levels}").f12

    @functools.cache
    def inlined(routine):
        parts = [part for s in walks.statements(routine.body) for part in walks.expressions(s)]
        return 1 + sum(inlined(part.routine) for part in parts if isinstance(part, tree.Call))

    assert inlined(derivative(top._routine(np.float32), 0)) <= 13 * 14 / 2


def test_float16_carries_its_tangents_in_float32(run_host_c, assert_same_bits):
    @simt.function
    def shrunk(x):
        for _ in range(4):
            x = np.log(x + 1) * 3
        return np.log(x / 81)

    x = np.float16([2.0**-10, 0.3, 7])
    value, expected = x, np.ones(3)
    for _ in range(4):
        expected *= 3 / (value + 1).astype(float)
        value = np.log((value + 1).astype(float)).astype(np.float16) * 3
    result = slope(shrunk, [0], x)
    np.testing.assert_allclose(result, expected / 81 / (value / 81), 1e-6)
    assert_same_bits(run_host_c(shrunk, [x], np.float32, derivative="x"), result)


BITS = """
TABLE = np.float32([1, 2, 3, 4])
@simt.function
def bits_of(x):
    return x.view(np.int32)  # in a callee
@simt.function
def same(x):
    return x
@simt.function
def f(x: np.float32, y: np.float32):
"""


@pytest.mark.parametrize(
    "body",
    [
        "return (x.view(np.int32) >> 1).view(np.float32)",
        "return x + np.float32((2 * x).view(np.int32) >> 23)",
        "n = x.view(np.uint32); z = same(n).view(np.float32); return np.exp(same(z))",
        "return y if y > 0 else bits_of(x).view(np.float32)",
        "return np.floor(np.float32(np.float16(x).view(np.uint16)))",
        "n = 0\n    while y < 9:\n        y += np.float32(n)\n        n = bits_of(x)\n    return y",
    ],
)
def test_a_result_that_comes_through_bits_is_refused(body, load):
    text = f"{HEADER}{BITS}    {body}\n"
    routine = load(text).f._routine()
    with pytest.raises(simt.CompileError, match=r"f has no derivative by x.*`\.view`") as caught:
        derivative(routine, 0)
    line = text.splitlines()[caught.value.line - 1]
    assert line.endswith("# in a callee" if "bits_of" in body else body)
    assert derivative(routine, 1).name == "f_dy"


def test_bits_may_choose_and_index(load):
    body = """
    z = (bits_of(x) & 0x7F800000).view(np.float32)
    sign = np.copysign(1, z) if z > 1 else -1.0
    z = TABLE[(bits_of(x) >> 23) & 3] * x * sign
    return z + np.float32(np.int32(x)) + np.floor(x).view(np.int32).view(np.float32)
    """
    f = load(HEADER + BITS + body.lstrip("\n")).f
    np.testing.assert_array_equal(slope(f, [0], [1.5, 2.5, 4.5], 0.0), [-4, 1, 2])


def test_integers_have_no_derivative():
    @simt.function
    def count(x: np.float32, n: np.int32):
        return np.int32(x) + n

    for k, cause in enumerate(["by x: its result is int32", "by n: n is int32"]):
        with pytest.raises(simt.CompileError, match=cause):
            derivative(count._routine(), k)


def test_signed_zeros_and_names_are_kept_apart(run_host_c):
    @simt.function
    def awkward(x):
        x_dx = np.copysign(x, 0.0) + 3 * np.copysign(x, -0.0)
        t1 = x_dx * x_dx
        for x_dx_dx in range(2):
            t1 = np.float32(x_dx_dx + 1) * t1 / (x + 0)
        return t1 * x

    x = np.float32([1, 2])
    np.testing.assert_array_equal(run_host_c(awkward, [x], np.float32, derivative="x"), [8, 8])


def test_bisection_has_derivative_zero_until_a_newton_step_follows():
    @simt.function
    def root(x, polish):
        low, high = 0.0, 4.0
        for _ in range(24):
            middle = (low + high) / 2
            if middle * middle < x:
                low = middle
            else:
                high = middle
        return low - (low * low - x) / (2 * low) if polish else low

    np.testing.assert_allclose(slope(root, [0], 4.0, np.array([False, True])), [0, 0.25], 1e-6)
