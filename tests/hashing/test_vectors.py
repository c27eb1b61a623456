"""The recipes against what the real systems gave."""

import json
from pathlib import Path

import numpy as np
import pytest

import longtail as lt


@pytest.fixture(scope="module")
def vectors():
    return json.loads(Path(__file__).with_name("hash_recipes.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("recipe", ["tensorflow", "sklearn", "spark", "spark-xxhash64", "spark-ml"])
def test_recipe_matches_its_system(vectors, recipe):
    hasher, expected = lt.Hasher(vectors["num_slots"], recipe=recipe), vectors["recipes"][recipe]
    strings, ints = vectors["strings"], np.array(vectors["ints"])
    assert hasher(strings).tolist() == expected["strings"]
    if recipe == "sklearn":
        assert hasher.with_signs(strings)[1].tolist() == expected["signs"]
    elif recipe != "spark-ml":
        assert hasher(ints).tolist() == expected["ints"]
        assert hasher.cross(strings[:24], ints[:24]).tolist() == expected["cross"]


def test_fmix64_gives_its_published_values():
    hashes = [0, 0xB456BCFC34C2CB2C, 0x64B5720B4B825F21, 0x810879608E4259CC]
    slots, fingerprints = lt.Hasher(2**63).with_fingerprints([0, 1, -1, 42])
    assert slots.tolist() == [h % 2**63 for h in hashes]
    assert fingerprints.tolist() == [h >> 48 for h in hashes]
    assert lt.Hasher(2**63, seed=1)(42) == 0x60CDB67D913C5A2F
    assert lt.Hasher(2**63).cross(1, 2) == 0xA63B0E4BD18DB8DF % 2**63
