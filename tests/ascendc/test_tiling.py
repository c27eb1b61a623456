"""The plans, and their agreement with the structs and constants of the sources."""

import enum
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from longtail.backends.ascendc import sources, tiling
from longtail.runtime.chips import CHIPS

TEXT = re.sub("//.*", "", "".join(path.read_text() for path in sources.FOLDER.iterdir()))
MIRRORS = {name: kind for name, kind in vars(tiling).items() if isinstance(kind, type)}
MIRRORS = {name: kind for name, kind in MIRRORS.items() if kind.__module__ == tiling.__name__}


@pytest.mark.parametrize("name", MIRRORS)
def test_fields_are_the_sources_in_their_order(name):
    if issubclass(kind := MIRRORS[name], enum.Enum):
        (body,) = re.findall(rf"constexpr {name} (.*?);", TEXT)
        theirs = re.findall(r"k(\w+ = \d)", body)
        ours = [f"{member.name} = {member.value}" for member in kind]
    else:
        (body,) = re.findall(rf"struct {name} {{(.*?)}};", TEXT, re.S)
        theirs, ours = re.findall(r"(\w+);", body), kind._fields
    assert [field.lower() for field in theirs] == [f.lower().replace("_", "") for f in ours]


def test_bounds_are_the_sources():
    assert f"kSmall = {tiling.SMALL}, kMedium = {tiling.MEDIUM}, kLarge = {tiling.LARGE};" in TEXT
    assert f"kPoolBatch = {tiling.POOL_BATCH};" in TEXT


@pytest.mark.parametrize("chip", CHIPS)
@given(size=st.integers(1, 10**4) | st.integers(1, 2**40))
def test_every_id_is_in_one_tile_and_every_core_has_one(chip, size):
    plan = tiling.plan_hash(chip, size)
    assert (plan.tiles - 1) * plan.block_size + plan.mask == size
    assert 0 < plan.mask <= plan.block_size
    assert (plan.blocks - 1) * plan.loop_count < plan.tiles <= plan.blocks * plan.loop_count
    assert plan.blocks <= (chip.vector_cores if size > 10**4 else 1)


@pytest.mark.parametrize("copies", [1, 2])
def test_every_bucket_fits_the_stage_at_any_width(copies):
    for width in range(1, 5000):
        stage, *panels = tiling.plan_rows(width, 0, copies)
        assert stage * copies <= 16384
        assert panels[0] == max(panels)  # It sizes the total.
        assert all(panel % 16 == 0 for panel in panels)
