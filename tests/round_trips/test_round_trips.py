"""What other programs write is read right, or refused with its cause, and never misread."""

from fnmatch import filter

import pytest

from round_trips.cases import CASES, REFUSED, WARNED
from round_trips.outcomes import run


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_file_has_its_expected_outcome(case, tmp_path):
    outcome, message = run(case, tmp_path)
    if not case.expects(outcome, message):
        pytest.fail(f"{outcome}: {message}", pytrace=False)


def test_names_are_distinct_and_every_pattern_matches_one():
    names = {case.name for case in CASES}
    assert len(names) == len(CASES)
    assert [pattern for pattern in [*REFUSED, *WARNED] if not filter(names, pattern)] == []
