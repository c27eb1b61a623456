"""Operators give what release 1 gave: integers to the bit, and floats to rounding."""

import json
from pathlib import Path

import numpy as np
import pytest

from release import inputs
from release.results import assert_matches, summary
from release.tested import TESTED

RECORDED = json.loads(Path(__file__).with_name("outputs.json").read_text())


def test_every_case_was_recorded():
    assert TESTED.keys() == RECORDED.keys()


@pytest.mark.parametrize("name", RECORDED)
def test_an_operator_gives_what_it_gave(name):
    assert_matches(TESTED[name](), RECORDED[name])


@pytest.mark.parametrize(
    "change",
    [
        lambda x, slots: (x[::-1], slots),
        lambda x, slots: (x * np.float32(1.0001), slots),
        lambda x, slots: (x.astype(np.float64), slots),
        lambda x, slots: (np.where(x == x.min(), np.nan, x), slots),
        lambda x, slots: (x, slots[::-1]),
    ],
)
def test_a_small_change_shows(change):
    result = inputs.floats("x", 30, 8), np.arange(5)
    with pytest.raises(AssertionError):
        assert_matches(change(*result), summary(result))
