import pytest
from hypothesis import given
from hypothesis import strategies as st

from longtail.runtime.chips import CHIPS, chip_of

chips = st.sampled_from(CHIPS)


@given(chips, st.integers(1, 1000), st.integers(0, 20))
def test_two_aligned_tiles_fit_the_buffer(chip, item_bytes, most):
    tile = chip.tile(item_bytes, 1 << most)
    assert (tile.bit_count(), tile % chip.alignment) == (1, 0)
    assert 2 * tile * item_bytes <= chip.buffer_bytes
    assert tile >= 1 << most or 4 * tile * item_bytes > chip.buffer_bytes


@given(chips, st.integers(1, 2**40), st.booleans())
def test_blocks_are_at_most_cores_and_cover_all_tiles(chip, size, on_cube):
    plan = chip.share(size, 1024, 4, on_cube)
    assert 1 <= plan.workers <= min(plan.tiles, chip.vector_cores // (1 + on_cube))
    assert plan.tiles * plan.tile >= size


def test_a_small_batch_gets_one_core_and_a_large_one_all():
    chip = chip_of("Ascend910B2C", 48)
    assert [chip.share(size, 1024, 4).workers for size in (8192, 1 << 24)] == [1, 48]


def test_models_are_known_by_name():
    assert chip_of("Ascend950PR_9599", 72).name == "950"
    with pytest.raises(ValueError, match="Ascend310P3"):
        chip_of("Ascend310P3", 8)
