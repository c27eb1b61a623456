"""The text in which a saved torch program holds a simt function. Never write its file again."""

import math
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

from longtail import simt
from longtail.simt import tree
from longtail.simt.emitting import c_source
from longtail.simt.saving import text
from simt import harness
from simt.programs import TYPES, Program

STORED = Path(__file__).with_name("simt-v1.txt").read_text().strip()
X, N = torch.tensor([3.0, 3, 3, 40]), torch.arange(4, dtype=torch.int32)


def run(line, x=X, n=N, by=()):
    return torch.ops.longtail.simt([x, n], line, by, None)


def edited(old, new):
    """With the checksum put right."""
    body = STORED.split(" ", 3)[-1]
    assert old in body
    body = body.replace(old, new)
    return f"simt 1 {zlib.crc32(body.encode()):08x} {body}"


def test_a_stored_function_runs_and_has_its_derivative():
    """It multiplies x by the first n of 0.5, 0.25 and 2, halves that until it is 1 at most, and
    takes the log. For an odd n it adds the nth factor."""
    out = run(STORED, x := X.clone().requires_grad_())
    expected = torch.tensor([0.75, 0.75, 0.375, 0.625]).log() + torch.tensor([0, 0.5, 0, 2])
    torch.testing.assert_close(out, expected)
    torch.testing.assert_close(*torch.autograd.grad(out.sum(), x), 1 / x)
    with pytest.raises(ValueError, match=r"stored.py:10: this loop had not ended after 50 "):
        run(STORED, X * 2.0**60)


def test_a_lookup_stays_in_its_table_though_the_text_has_no_clamp():
    assert '["lookup",0,["-","n",' in STORED
    far = torch.tensor([-(2**31) + 1, 2**31 - 1], dtype=torch.int32)
    assert run(STORED, torch.tensor([1.0, 4]), far).tolist() == [0.5, 2]


def test_a_newer_text_is_refused():
    with pytest.raises(ValueError, match=r"in format 2, .* upgrade longtail"):
        run(STORED.replace("simt 1", "simt 2"))


def test_a_damaged_text_or_call_is_refused():
    edits = [
        ('"predication"', '"quick"'),
        ('"float32"', '"float64"'),
        ('"float32",[3]', '"float32",[4]'),
        ('"lookup",0', '"lookup",1'),
        ('"lookup",0,"k"', '"lookup",0,"x"'),
        ('"call",0', '"call",1'),
        ('"call",0,"x"', '"call",0'),
        ('"builtin","log"', '"builtin","print"'),
        ('"view","uint32"', '"view","uint64"'),
        ('"*"', '"sqrt"'),
        ('"k",0,3,1', '"k",0,4294967296,1'),
        ('"assign",22,"x"', '"assign",22,"k"'),
        ('"assign",23,"bit"', '"assign",23,"bits"'),
        ('["return",14,"x"]', '["break",14]'),
        (',["return",14,"x"]', ""),
        ('"function":"stored"', r'"function":"two\nlines"'),
        ('"tables":', '"tables"'),
    ]
    for line in ("", STORED[:-9], STORED.replace(">=", "<"), *(edited(*pair) for pair in edits)):
        with pytest.raises(ValueError, match=r"is damaged \(.*export it again"):
            run(line)
    with pytest.raises(ValueError, match=r"stored\(x, n\) is damaged.* by \[2\]"):
        run(STORED, by=[2])
    with pytest.raises(ValueError, match="damaged: it has 1 argument"):
        torch.ops.longtail.simt([X], STORED, [], None)


def assert_comes_back(routine):
    """Its C shows every part of the tree, but for the comments that need its source."""
    found, structure = text.read(written := text.write(routine, "grouping"))
    assert text.write(found, structure) == written
    sources = (c_source.translation_unit(each, "c").splitlines() for each in (found, routine))
    first, second = ([code for s in lines if (code := s.partition("//")[0])] for lines in sources)
    assert first == second


@pytest.mark.parametrize("seed", range(10))
def test_a_random_function_comes_back_the_same(seed, tmp_path, monkeypatch):
    largest = tree.largest  # The text leaves out the bounds of variables, which spare clamps.
    monkeypatch.setattr(tree, "largest", lambda e: None if type(e) is tree.Var else largest(e))
    main = harness.load_program(Program(seed).text, tmp_path).main
    assert_comes_back(main._routine(*map(np.dtype, TYPES)))


def test_every_float_operation_and_odd_constant_comes_back():
    @simt.function
    def function(x: np.float32, h: np.float16):
        y = np.floor(x) + np.ceil(x) + np.trunc(x) + np.rint(x) + math.sqrt(abs(-x)) + x % 3
        if math.isnan(x) or math.isinf(x) or not math.isfinite(h):
            return math.copysign(x, -math.nan)
        return simt.fma(y, -0.0, math.atan2(x, math.inf)) + min(h, 6e-8) + max(x, 1e-45)

    assert_comes_back(function._routine())
