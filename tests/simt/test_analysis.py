import pickle

import numpy as np
import pytest

from longtail import simt
from longtail.runtime import native
from longtail.simt.simd.cpu import Kernel


@simt.function
def halve(x):
    return x / 2


@simt.function
def shrink(x: np.float32):
    if x < 0:
        return np.sqrt(-x)
    for _ in range(4):
        if x < 1:
            break
        x = halve(x)
    return x


def counts(analysis):
    return {line.text: (line.warps, line.lanes, line.divergent) for line in analysis.lines}


def test_counts_worked_out_by_hand():
    # A warp that returns at once, one that splits three ways, and five lanes that loop to the end.
    x = np.float32([-1] * 32 + [-1] * 8 + [0] * 8 + [1] * 16 + [100] * 5)
    analysis = shrink.analyze(x)
    assert counts(analysis) == {
        "if x < 0:": (3, 69, 1),
        "return np.sqrt(-x)": (2, 40, None),
        "for _ in range(4):": (2, 29, None),
        "if x < 1:": (6, 24 + 16 + 20, 1),
        "break": (2, 24, None),
        "x = halve(x)": (5, 36, None),
        "return x / 2": (5, 36, None),
        "return x": (2, 29, None),
    }
    assert (analysis.inputs, analysis.warps, analysis.divergent) == (69, 3, 2)
    assert analysis.operations == 29
    assert analysis.lane_use == pytest.approx(363 / (29 * 32))


def test_a_branch_that_no_lane_wants_is_skipped():
    analysis = shrink.analyze(np.full(64, -1, np.float32))
    assert [text for text, (warps, *_) in counts(analysis).items() if warps] == [
        "if x < 0:",
        "return np.sqrt(-x)",
    ]
    assert analysis.lane_use == 1
    assert shrink.analyze(np.empty(0, np.float32)).operations == 0


def test_counts_are_printed_beside_the_source():
    rows = str(shrink.analyze(np.float32([-1, 0] * 16))).splitlines()
    number = shrink.__wrapped__.__code__.co_firstlineno + 2
    assert ["1", "100%", "1", str(number), "if", "x", "<", "0:"] in [row.split() for row in rows]
    assert any(row.endswith(__file__) for row in rows)


@simt.function
def halvings(x: float, extra: int):
    count = 0
    while x >= 1:
        x, count = x / 2, count + 1
    for _ in range(extra):
        x = np.log(x + 2) % 3
    return x + count


def test_loops_worked_out_by_hand():
    # One warp waits for its last lane. In the other, which has 8 inputs, nobody waits.
    analysis = halvings.analyze(np.float32([0] * 16 + [1] * 15 + [512] + [4] * 8), 0)
    first, second = analysis.loops
    assert (first.text, first.file) == ("while x >= 1:", __file__)
    assert (first.warps, first.lanes, first.iterations) == (2, 40, 10 + 3)
    assert (first.working, first.waiting) == (15 + 10 + 24, 320 - 25)
    assert (first.iterations_per_input, first.iterations_per_warp) == (49 / 40, 6.5)
    assert (second.warps, second.iterations, second.waste) == (2, 0, 0)
    assert (
        f"loop on line {first.number}: 1.2 iterations per input, 6.5 per warp; "
        "86% of lanes sat waiting"
    ) in str(analysis).splitlines()


def test_a_constant_loop_is_reported_too():
    (loop,) = shrink.analyze(np.float32([-1] * 8 + [0] * 8 + [1] * 16)).loops
    assert (loop.lanes, loop.iterations, loop.working, loop.waiting) == (24, 2, 24 + 16, 8)
    assert pickle.loads(pickle.dumps(loop)) == loop
    assert "no input reached it" in str(shrink.analyze(np.float32([-1])))


def test_built_in_functions_are_counted_but_not_listed():
    idle, busy = (halvings.analyze(np.float32([0, 0]), np.int32([0, n])) for n in (0, 2))
    assert busy.operations > idle.operations + 50
    assert counts(busy)["for _ in range(extra):"] == (3, 2 + 1 + 1, 1)
    assert [loop.waiting for loop in busy.loops] == [0, 2]
    assert str(busy).count("def ") == 1
    assert str(busy).count("loop on line") == 2


def test_the_optimiser_keeps_the_authors_structure():
    @simt.function
    def branch(x: np.float32):
        if x < 0:
            x = x * x
        return x

    @simt.function
    def predicate(x: np.float32):
        return x * x if x < 0 else x

    def block_of_the_multiply(function):
        text = str(native.parse(Kernel(function._signature).ir))
        (block,) = [block for block in text.split("\n\n") if "fmul <32 x float>" in block]
        return block

    assert "fcmp" not in block_of_the_multiply(branch)
    assert "fcmp" in block_of_the_multiply(predicate)
