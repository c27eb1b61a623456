"""The text in which a saved torch program holds a simt function. Never write its file again."""

from pathlib import Path

import numpy as np
import pytest
import torch

from longtail.simt import text
from longtail.simt.emitting import c_source
from simt import harness
from simt.programs import TYPES, Program

STORED = Path(__file__).with_name("simt-v1.txt").read_text().strip()


def test_a_stored_function_runs_and_has_its_derivative():
    """It is the log of x times the first n of 0.5, 0.25 and 2, halved until that is 1 at most."""
    x, n = torch.tensor([3.0, 3, 3, 40], requires_grad=True), torch.arange(4, dtype=torch.int32)
    out = torch.ops.longtail.simt([x, n], STORED, [], None)
    torch.testing.assert_close(out, torch.tensor([0.75, 0.75, 0.375, 0.625]).log())
    torch.testing.assert_close(*torch.autograd.grad(out.sum(), x), 1 / x)


@pytest.mark.parametrize(
    "changed", ["", STORED[:-9], STORED.replace("simt 1", "simt 2"), STORED.replace(">=", "<")]
)
def test_a_damaged_or_newer_text_is_refused(changed):
    with pytest.raises(ValueError, match="damaged or from a newer longtail"):
        torch.ops.longtail.simt([torch.ones(1)] * 2, changed, [], None)


def shape_of(routine):
    """Its C, which shows every part of the tree, less the comments that need its source."""
    source = c_source.translation_unit(routine, "c")
    return [line.partition("//")[0] for line in source.splitlines() if line.partition("//")[0]]


@pytest.mark.parametrize("seed", range(10))
def test_a_random_function_comes_back_the_same(seed, tmp_path):
    routine = harness.load_program(Program(seed).text, tmp_path).main._routine(
        *map(np.dtype, TYPES)
    )
    found, structure = text.read(written := text.write(routine, "grouping"))
    assert text.write(found, structure) == written
    assert shape_of(found) == shape_of(routine)
