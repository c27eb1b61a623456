"""A function with every kind of stage, and inputs for it: for the tests of each target."""

import functools
import inspect
import math

import numpy as np

from longtail import simt

CAP = 300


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
