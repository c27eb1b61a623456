import numpy as np
import pytest

from longtail import simt
from longtail.runtime import native
from longtail.simt.cpu import Kernel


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
