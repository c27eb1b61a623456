import numpy as np
import pytest

from longtail.special import bessel
from longtail.workflows.branches import expectations
from longtail.workflows.branches.batches import standard_batches
from longtail.workflows.branches.cases import CASES, CORRECTED, log10_normal
from longtail.workflows.branches.study import count_wrong, run_study

BATCHES = {(batch.function, batch.name): batch.values for batch in standard_batches()}
EVERY_HALF = np.arange(2**16).astype(np.uint16).view(np.float16)


@pytest.mark.parametrize("case", CASES[:2], ids=lambda case: case.structure)
def test_log10_cases_are_correctly_rounded_on_every_input(case):
    assert count_wrong("log10", EVERY_HALF, case.code(EVERY_HALF)) == 0


def test_log10_needs_its_corrections():
    assert count_wrong("log10", EVERY_HALF, log10_normal(EVERY_HALF)) == 5


@pytest.mark.parametrize("case", CASES[2:], ids=lambda case: case.structure)
def test_j0_cases_give_the_bits_of_the_library(case):
    x = np.arange(0, 2**32, 2**15).astype(np.uint32).view(np.float32)
    x = np.append(np.random.default_rng(0).permutation(x), np.float32([8, 1e13]))
    np.testing.assert_array_equal(case.code(x), bessel.j0(x))


def test_batches_hold_what_their_names_say():
    def shares(x):
        ranges = np.where(np.isfinite(x), np.digitize(abs(x), [8, 1e13], right=True), 3)
        return pytest.approx(np.bincount(ranges, minlength=4) / len(x), abs=1e-3)

    assert {len(values) for values in BATCHES.values()} == {8192}
    for name, share in [("normal", 0), ("special", 1), ("mixed", 0.5)]:
        assert np.isin(BATCHES["log10", name], CORRECTED).mean() == share
    assert set(np.unique(BATCHES["log10", "special"], return_counts=True, equal_nan=False)[1]) == {
        1365,
        1366,
    }
    assert shares(BATCHES["j0", "low"]) == [0.99, 0.01, 0, 0]
    assert shares(BATCHES["j0", "high"]) == [0.01, 0.495, 0.495, 0]
    assert shares(BATCHES["j0", "special"]) == [0, 0, 0, 1]
    assert shares(BATCHES["j0", "mixed"]) == [0.25] * 4
    np.testing.assert_array_equal(
        abs(BATCHES["j0", "sorted"]), np.sort(abs(BATCHES["j0", "mixed"]))
    )


@pytest.mark.parametrize(
    ("batch", "times", "measured", "verdict"),
    [
        ("normal", [1.15, 1], "1 < 0", "confirmed"),
        ("normal", [1.02, 1], "1 ~ 0", "within noise"),
        ("normal", [2, 1], "1 < 0", "refuted"),
        ("special", [1, 3], "0 < 1", "confirmed"),
        ("special", [1.2, 1], "1 < 0", "refuted"),
        ("mixed", [1, 1.01], "0 ~ 1", "confirmed"),
        ("mixed", [1, 1.25], "0 < 1", "within noise"),
        ("mixed", [1, 1.5], "0 < 1", "refuted"),
        ("input", [1, 1.5], "0 < 1", None),
    ],
)
def test_verdicts(batch, times, measured, verdict):
    drift = np.linspace(1, 2, 9)  # which touches both cases, and so is no noise
    finding = expectations.conclude("log10", batch, {k: t * drift for k, t in enumerate(times)})
    assert (finding.measured, finding.verdict) == (measured, verdict)


def test_scatter_hides_a_gap_and_one_false_claim_refutes():
    ones, scattered = np.ones(9), np.linspace(0.5, 2, 9)
    assert expectations.conclude("log10", "special", {0: ones, 1: scattered}).measured == "0 ~ 1"
    finding = expectations.conclude("j0", "special", {2: ones, 3: 3 * ones, 4: 2 * ones})
    assert [claim.verdict for claim in finding.claims] == ["confirmed", "refuted"]
    assert (finding.measured, finding.verdict) == ("2 < 4 < 3", "refuted")


def test_the_study_counts_what_each_structure_costs():
    rows = {(m.batch, m.case): m for m in run_study(standard_batches(), 5).measurements}
    assert len(rows) == 2 * 3 + 3 * 5
    assert all(m.wrong == 0 and m.cycles > 0 and m.microseconds > 0 for m in rows.values())
    assert rows["normal", 0].lane_use == 1
    assert rows["special", 2].warp_operations < rows["special", 3].warp_operations / 5
    assert rows["sorted", 2].lane_use > 0.95 > 0.5 > rows["mixed", 2].lane_use
