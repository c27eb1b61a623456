"""What the front end takes, and how it refuses the rest."""

import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longtail import simt
from longtail.simt.reading.functions import INSTEAD

HEAD = """\
import math
import numpy as np
from longtail import simt
TABLE = (1.0, 2.0)
DOUBLES = np.ones(3)
RAGGED = ((1, 2), (3,))
@simt.function
def f(x: np.float32, n: np.int32):
"""


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("for k in range(x): x += 1  #!", r"integers: convert a float with int\("),
        ("for k in range(0, n, 0): x += 1  #!", "step of a range must not be 0"),
        ("for k in range(n, np.uint64(n)): x += 1  #!", "no integer type holds"),
        ("for c in reversed(TABLE): x += c  #!", r"over range\("),
        ("for k, c in enumerate(TABLE): x += c  #!", "one variable"),
        ("for x in range(n): n += 1  #!\nreturn x", "x is float32 elsewhere"),
        ("for k in range(n): x += 1\nreturn k  #!", "put `k = 0` before it"),
        ("for k in range(0): x += 1\nreturn k  #!", "k may have no value"),
        ("while x > 1: y = x = x / 2\nreturn y  #!", "y may have no value"),
        ("while True:\n if x > 1: break\n y = x\nreturn y  #!", "y may have no value"),
        ("for k in range(3):\n if x > k: continue\n y = x\nreturn y  #!", "y may have no value"),
        ("for k in range(3):\n if x > k: break\nelse: y = x\nreturn y  #!", "y may have no value"),
        ("while True: x += 1  #!", "never ends"),
        ("while True: return x\nreturn x  #!", "no lane can reach"),
        ("while True: return x\nelse: return x  #!", "no lane can reach"),
        ("if x > 0: y = x\nreturn y  #!", "y may have no value"),
        ("if x > 0: return x  #!", "can reach its end"),
        ("return x\nx += 1  #!", "no lane can reach"),
        ("if x > 0: return n\nreturn np.uint64(n)  #!", "cannot mix int32 and uint64"),
        ("return  #!", "needs a value"),
        ("return x, x  #!", "tuple is not supported"),
        ("a, b = x  #!", "one value to each plain name"),
        ("a, b = x, x, x  #!", "one value to each plain name"),
        ("TABLE[0] = x  #!", "one value to each plain name"),
        ("a = x, x  #!", "cannot hold a tuple"),
        ("n = n / 2  #!", "n is int32, but this value is float32.*keep it whole with //"),
        ("y = 0\ny = (31 * y + n) % 9\ny = y / 9  #!", "give the float a new name"),
        ("return int(np.uint64(n))  #!", "no signed type"),
        ("y: int = 0\ny = x  #!", "y is int32"),
        ("y = 0\ny = np.uint32(n)\ny = n  #!", "y is uint32"),
        ("return x // 2  #!", r"use np.floor\(x / y\)"),
        ("z = 0j  #!", "complex numbers"),
        ("z = complex(x, x)  #!", "complex numbers"),
        ("return x @ x  #!", "MatMult"),
        ("return 2**n  #!", "make the base a float"),
        ("return math.log(x, 1)  #!", "base must be positive and not 1"),
        ("return n + 2**31  #!", "cannot hold 2147483648"),
        ("return x + 1e39  #!", "cannot hold 1e.39: use math.inf"),
        ("x += 10**400  #!", "no type holds"),
        ("return n in (1, 2)  #!", "compare with =="),
        ("return TABLE.size  #!", r"use len\("),
        ("return np.finfo(np.float32).eps  #!", "a plain name above"),
        ("return np.arcsin(x)  #!", r"for asin\(x\), write `math.atan2"),
        ("a, b = divmod(n, 3)  #!", "a // b, a % b"),
        ("return x + 1 / 0  #!", "division by zero"),
        ("return n + 9**9**9  #!", "out of range"),
        ("return x and n  #!", "need booleans"),
        ("return np.float64(x)  #!", "float64 is not supported"),
        ("return x.view(np.int64)  #!", "sizes differ"),
        ("return x.real  #!", "not a member of a module"),
        ("return np.sinc(x)  #!", r"cannot call `np.sinc`(?!.*digamma).* erfc, exp,"),
        ("return np.sqrt(x, x)  #!", "takes 1 argument"),
        ("return np.sqrt(x, out=x)  #!", "keyword"),
        ("print(x)  #!", "no effect"),
        ("return 'text'  #!", "not a number"),
        ("return [x][0]  #!", "table outside"),
        ("return f(x, n)  #!", "recursion"),
        ("return later(x)  #!", "later is not defined"),
        ("return TABLE[2]  #!", "outside TABLE"),
        ("return TABLE[x]  #!", "must be an integer"),
        ("return TABLE[n, n]  #!", "needs 1 indices"),
        ("return DOUBLES[n]  #!", "is float64"),
        ("return RAGGED[n]  #!", "rectangular"),
        ("raise ValueError  #!", "cannot raise"),
    ],
)
def test_refusal_names_file_and_line(body, message, load):
    text = HEAD + "".join(f"    {line}\n" for line in body.splitlines())
    with pytest.raises(simt.CompileError, match=message) as caught:
        load(text)
    error, line = caught.value, 1 + text[: text.index("#!")].count("\n")
    assert (error.line, error.file[-3:]) == (line, ".py")
    assert str(pickle.loads(pickle.dumps(error))).startswith(f"{error.file}:{line}: ")


def test_refused_definitions():
    def wide(x: np.float64):
        return x

    def optional(x=None):
        return x

    def many(*xs):
        return xs

    unseen = {}
    exec("def f(x): return x", unseen)
    for function, message in [
        (wide, "float64 is not supported"),
        (optional, "default of x must be a number"),
        (many, "parameters are not supported"),
        (lambda x: x, "lambda"),
        (unseen["f"], "cannot read the source"),
        (abs, "must be a Python function"),
    ]:
        with pytest.raises(TypeError, match=message):
            simt.function(function)


@pytest.mark.parametrize("call", INSTEAD)
def test_the_formulas_that_a_refusal_offers_are_right(call):
    for x in (-0.999, 1e-9, 0.7):
        names = {**vars(math), "math": math, "x": x, "y": -0.3, "n": 9, "a": -7, "b": 3}
        assert eval(INSTEAD[call], names) == pytest.approx(eval(call, names), rel=1e-12, abs=0)


def test_a_constant_that_rounds_to_zero_warns():
    def guarded(x: float):
        return max(x, 1e-300) + 1.0001**2000

    with pytest.warns(RuntimeWarning, match="1e-300 is 0 in float32") as caught:
        simt.function(guarded)
    assert [warning.lineno for warning in caught] == [guarded.__code__.co_firstlineno + 1]


def test_outer_names_keep_the_value_they_had_at_the_definition():
    scale, table = 2, np.array([1, 2], np.float32)

    @simt.function
    def f(x):
        return x * scale + table[1]

    scale, table[1] = 5, 9
    assert f(np.float32(1)) == 4


def test_python_numbers_take_the_type_that_they_meet():
    @simt.function
    def f(x: np.float16):
        if x < 0:
            return -1
        y: np.float16 = 0.1
        return min(x**2, y, 3) + math.sqrt(4) if 0 < x < 1 else x

    x = np.float16([-2, 0.25, 0.5, 7])
    np.testing.assert_array_equal(f(x), np.float16([-1, 2.0625, 2.1, 7]), strict=True)


def test_lanes_leave_a_long_loop_one_by_one():
    @simt.function
    def collatz(n: np.uint64):
        for steps in range(1000):
            if n == 1:
                return steps
            n = 3 * n + 1 if n & 1 else n // 2
        return -1

    assert collatz(np.uint64([1, 6, 27, 0, 97])).tolist() == [0, 8, 111, -1, 118]


def test_float16_bit_casts_and_booleans():
    @simt.function
    def successor(x: np.float16, wanted: np.bool_):
        return np.uint16(np.uint32(x.view(np.uint16)) + np.uint32(wanted)).view(np.float16)

    @simt.function
    def is_even(n):
        return n % 2 == 0

    x = np.float16([0, 1, 1])
    assert successor(x, [True, True, False]).tolist() == [2**-24, 1 + 2**-10, 1]
    np.testing.assert_array_equal(is_even([-3, 4]), [False, True], strict=True)


@given(*[st.floats(-(2.0**40), 2.0**40, width=32)] * 3)
def test_fma_outside_compiled_code_rounds_once(a, b, c):
    exact, result = Fraction(a) * Fraction(b) + Fraction(c), simt.fma(a, b, c)
    others = np.nextafter(result, np.float32([-np.inf, np.inf])).tolist()
    assert all(abs(Fraction(float(result)) - exact) <= abs(Fraction(o) - exact) for o in others)


def test_fma_is_not_fooled_by_a_tie_in_float64():
    assert simt.fma(1 + 2**-12, 1 + 2**-12, 2**-80) == np.float32(1 + 2**-11 + 2**-23)
