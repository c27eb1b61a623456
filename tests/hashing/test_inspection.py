import csv
import json
from collections import Counter
from dataclasses import asdict

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import longtail as lt
from longtail.hashing import collisions


def test_statistics_of_integers():
    report = lt.inspect_ids([7, 0, None, -(2**31), -(2**31) - 1, 2**31, 0, 7, 7, 2**31 - 1], top=3)
    assert (report.rows, report.distinct, report.missing, report.zeros) == (10, 6, 1, 2)
    assert (report.distinct_share, report.missing_share, report.zero_share) == (0.6, 0.1, 0.2)
    assert (report.minimum, report.maximum) == (-(2**31) - 1, 2**31)
    assert (report.negative, report.changed_by_int32, report.text) == (2, 2, 0)
    assert report.hottest == ((7, 3), (0, 2), (-(2**31), 1))
    assert report.rows_by_rank == ((1, 3), (2, 2), (3, 1), (4, 1), (5, 1), (6, 1))
    assert report.collisions is None
    unsigned = lt.inspect_ids(np.array([2**64 - 1, 1], np.uint64))
    assert (unsigned.maximum, unsigned.negative, unsigned.changed_by_int32) == (2**64 - 1, 0, 1)


def test_statistics_of_text():
    texts = ["é", "-1", str(2**64 - 1), "0", "00", None, "é", ""]
    for ids in (texts, pa.array(texts).dictionary_encode()):
        report = lt.inspect_ids(ids, lt.Hasher(2**20), top=2)
        assert (report.distinct, report.text, report.zeros, report.negative) == (6, 4, 1, 1)
        assert (report.minimum, report.maximum, report.changed_by_int32) == (-1, 2**64 - 1, 1)
        assert report.hottest == (("é", 2), ("-1", 1))
        assert report.collisions.id_share == 2 / 6  # Two of them spell the same 64 bits.
    assert lt.inspect_ids(["a"]).minimum is None


@pytest.mark.parametrize("num_slots", [1, 500, 2**14])
def test_collisions_are_counted_exactly(num_slots):
    ids, hasher = np.random.default_rng(0).zipf(1.2, 20_000), lt.Hasher(num_slots)
    found = lt.inspect_ids(ids, hasher).collisions
    slots = hasher(np.unique(ids))
    sizes = np.bincount(slots, minlength=num_slots)
    assert (found.used_slots, found.fullest_slot) == (np.count_nonzero(sizes), sizes.max())
    assert found.load == slots.size / num_slots
    assert found.id_share == np.mean(sizes[slots] > 1)
    assert found.traffic_share == np.mean(sizes[hasher(ids)] > 1)
    assert found.expected_share == pytest.approx(1 - (1 - 1 / num_slots) ** (slots.size - 1))
    assert found.id_share == pytest.approx(found.expected_share, abs=0.03)
    assert found.used_slots == pytest.approx(found.expected_used_slots, rel=0.03)
    assert {k: n for k, n, _ in found.occupancy} == Counter(sizes.tolist())
    for k, _, expected in found.occupancy:
        assert expected == pytest.approx(num_slots * stats.binom.pmf(k, slots.size, 1 / num_slots))
    if num_slots > 1:
        assert (found.chi_square, found.p_value) == pytest.approx(tuple(stats.chisquare(sizes)))


def test_the_uniformity_test_catches_plain_modulo_and_forgives_one_rare_pair():
    ids, ones = np.arange(5000) * 64, np.ones(5000, np.int64)
    for num_slots in (2**10, 2**17):
        assert collisions.measure(ids % num_slots, ones, num_slots).p_value < 1e-9
        assert lt.inspect_ids(ids, lt.Hasher(num_slots)).collisions.p_value > 1e-3
    ids[1] = ids[0]
    assert collisions.measure(ids, ones, 2**28).p_value == pytest.approx(0.0455, abs=1e-3)


def test_the_recommendation_is_the_least_count_within_the_budget():
    ids = np.arange(30_000)
    advice = lt.inspect_ids(ids, budget=0.05, dim=16).recommendation
    assert advice.table_bytes == advice.num_slots * 16 * 4
    enough, too_few = (lt.inspect_ids(ids, lt.Hasher(advice.num_slots - d)) for d in (0, 1))
    assert enough.collisions.expected_share <= 0.05 < too_few.collisions.expected_share
    assert enough.collisions.id_share == pytest.approx(0.05, abs=0.01)


@pytest.mark.parametrize("ids", [[], [None], [5], ["a", "b"]])
def test_every_report_is_strict_json(ids):
    report = asdict(lt.inspect_ids(ids, lt.Hasher(2**63)))
    assert json.loads(json.dumps(report, allow_nan=False))["rows"] == len(ids)


def test_real_ids_above_2_to_the_63(real_data):
    with open(real_data / "avazu" / "train.csv", newline="") as file:
        texts = [row["id"] for row in csv.DictReader(file)]
    report, numbers = lt.inspect_ids(texts), [int(text) for text in texts]
    assert (report.minimum, report.maximum) == (min(numbers), max(numbers))
    assert (report.distinct, report.negative) == (len(set(numbers)), 0)


def test_misuse_is_explained():
    with pytest.raises(TypeError, match=r"lt\.Hasher"):
        lt.inspect_ids([1], 1024)
    with pytest.raises(ValueError, match="budget"):
        lt.inspect_ids([1], budget=5)
