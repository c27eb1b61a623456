"""Functions with every kind of stage and every built-in, and inputs: for each target's tests."""

import functools
import inspect
import math

import numpy as np

from longtail import simt
from longtail.simt import library
from simt.harness import load_program

CAP = 300
EDGES = np.float32([0, -0.0, 1e-45, -1e-40, 0.5, 1, -1, 2, -3, 88.8, -104, np.inf, -np.inf, np.nan])
# NVIDIA's compilers would give these another result for -0 or NaN, if their zeros were literals.
CLAMPS = ["min(0.0, x)", "max(-0.0, x)", "x if x < 0 else 0", "max(0, min(1, x))"]


@simt.function(max_iterations=CAP)
def halvings(x: np.float32) -> np.int32:
    count = 0
    while x > 1:  # Infinity never leaves.
        x *= 0.5
        count += 1
    return count


def _wander(x: np.float32, turns: np.int32, small: np.float16) -> np.float32:
    if x < -1:
        return math.exp(x) * math.log(-x)
    is_odd = turns & 1 == 1
    while turns > 0:  # A count above the cap never leaves.
        x = x * 1.03125 + np.float32(small)
        turns -= 1
    if is_odd and halvings(x) > 3:
        return math.log(x) * math.exp(np.float32(small))
    return x


@functools.cache
def wander(structure):
    return simt.function(_wander, max_iterations=CAP, structure=structure)


def line_with(words):
    lines = inspect.getsource(inspect.getmodule(line_with)).splitlines()
    return next(number for number, line in enumerate(lines, 1) if words in line)


def wander_inputs(size):
    """Mixed, but for whole warps of each kind. The longest loops take exactly the cap."""
    rng = np.random.default_rng(size)
    x, small = rng.uniform(-3, 3, (2, size)).astype(np.float32)
    turns = np.minimum(rng.zipf(1.5, size) - 1, CAP).astype(np.int32)
    x[64:96], x[96:160] = -2, 2
    return [x, turns, small.astype(np.float16)]


def failing_inputs(size):
    """Inputs of which many reach a cap, each with the line and the position to be reported."""
    for first, words in [(size // 2, "A count above"), (size // 3, "Infinity never")]:
        x, turns, small = wander_inputs(size)
        x[size // 2 :: 2], turns[size // 2 :: 2] = 1, CAP + 1
        if first < size // 2:  # It fails in a later stage than those that follow it.
            x[first], turns[first] = np.inf, CAP - 1
        yield [x, turns, small], rf"specimens.py:{line_with(words)}: .* at \[{first}\]"


def built_ins():
    """Expressions in x and y, which between them need all that is emitted beside a function."""
    arguments = {name: "xy"[: len(library.routine_of(name).parameters)] for name in library.MODULES}
    calls = [f"{name}({', '.join(names)})" for name, names in arguments.items()]
    return [*calls, "x % y", "powers(x, y)"]


_MENU = """
import numpy as np
from longtail import simt
{imports}

@simt.function
def powers(x, y):
    total = 1.0
    for k in range(int(y) % 9, -2, -2):
        total = total * x if k & 1 else total + x
    return total

@simt.function
def menu(k: np.int64, x: np.float32, y: np.float32):
{branches}
    return x
"""


def menu(expressions, folder):
    """A function of `k, x, y` that gives the kth of them, so that one kernel has them all."""
    imports = [f"from longtail.simt.maths.{m} import {name}" for name, m in library.MODULES.items()]
    branches = [f"    if k == {k}:\n        return {text}" for k, text in enumerate(expressions)]
    text = _MENU.format(imports="\n".join(imports), branches="\n".join(branches))
    return load_program(text, folder).menu


def menu_inputs(count, size):
    """For each of `count` expressions: `size` of any bits, as many usual values, and the edges."""
    rng = np.random.default_rng(0)
    anything, usual = np.frombuffer(rng.bytes(8 * size), np.float32), rng.normal(0, 9, (2, size))
    edges = np.reshape(np.meshgrid(EDGES, EDGES), (2, -1))
    x, y = np.hstack([anything.reshape(2, -1), usual.astype(np.float32), edges])
    return [np.arange(count).repeat(len(x)), np.tile(x, count), np.tile(y, count)]
