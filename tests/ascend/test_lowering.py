"""Every kernel through Huawei's compiler, and the hashes as it has lowered them."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import longtail as lt
from hivm import Machine
from longtail.hashing import reference
from longtail.runtime.chips import CHIPS
from support import ROOT, run_python

IDS = np.random.default_rng(0).integers(-(2**63), 2**63, 4000)
PARTS = 2  # So that the tour can be spread over processes.


def in_a_compiler(call):
    """A process that interprets Triton cannot compile it."""
    path = os.pathsep.join([str(Path(__file__).parent), str(ROOT / "tests"), *_own_path()])
    code = f"import json, lowering; print(json.dumps(lowering.{call}))"
    done = run_python(code, env={"TRITON_INTERPRET": "0", "PYTHONPATH": path}, timeout=900)
    return json.loads(done.stdout.splitlines()[-1])


def _own_path():
    return filter(None, [os.environ.get("PYTHONPATH")])


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("chip", range(len(CHIPS)), ids=[chip.name for chip in CHIPS])
def test_every_kernel_is_lowered_at_its_planned_tile(chip, part):
    complaints = in_a_compiler(f"complaints_about_tour({chip}, {part}, {PARTS})")
    assert complaints
    assert {name: text for name, text in complaints.items() if text} == {}


def test_a_tile_that_is_too_large_is_caught():
    assert "overflow" in in_a_compiler("complaint_about_large_tile()")


@pytest.mark.parametrize(
    ("recipe", "num_slots"),
    [("fmix64", 2**63), ("fmix64", 10**6 + 3), ("xxh64", 2**31), ("murmur3", 2**31)],
)
def test_the_910b_hashes_rightly_on_its_vector_unit(recipe, num_slots):
    module, words = in_a_compiler(f"lowered_hash({recipe!r}, {num_slots}, {IDS.size})")
    expected = lt.Hasher(num_slots, recipe=recipe, seed=1)(IDS)
    slots, machine = np.zeros(IDS.size + 1, expected.dtype), Machine(module, CHIPS[0].buffer_bytes)
    machine.run(2, IDS.view(np.int32), slots.view(np.int32), *words)
    np.testing.assert_array_equal(slots, [*expected, 0])
    assert machine.scalar_accesses == 0


def test_the_plain_uint64_hash_is_miscompiled():
    """The control. Both interpreters pass this kernel, but its shifts are lowered as signed."""
    machine = Machine(in_a_compiler("lowered_control()"), CHIPS[0].buffer_bytes)
    ids, hashes = IDS[:1024], np.zeros(1024, np.int64)
    machine.run(1, ids, hashes)
    assert (hashes.view(np.uint64) != reference.hashes(ids)).mean() > 0.5

    signed = ids
    for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        signed = (signed ^ (signed >> 33)) * np.uint64(factor).view(np.int64)
    np.testing.assert_array_equal(hashes, signed ^ (signed >> 33))
