"""Every structure against the code as written, and against plain Python."""

import math

import numpy as np
import pytest

from longtail import simt
from longtail.runtime import arrays, dispatch, entry, host
from longtail.simt import structures, tree, walks
from longtail.simt.simd import cpu
from longtail.simt.tree import F16
from longtail.special import bessel
from simt.harness import assert_same_bits, poisoned
from simt.programs import TYPES, Program, draw_inputs
from simt.specimens import failing_inputs, halvings, wander, wander_inputs
from support import run_python

AS_WRITTEN, *OTHERS = structures.NAMES
WEIGHTS = np.arange(40, dtype=np.float32) / 7


def run(routine, structure, inputs, stored=None):
    kernel = cpu.Kernel(structures.restructured(routine, structure), stored)
    out = poisoned(max(map(len, inputs)), kernel.result_type)
    return out, kernel.run(inputs, out)


def applied(function, inputs, type=np.float32):
    return function(*inputs, out=poisoned(max(map(np.size, inputs)), type))


def kinds(routine):
    return [type(s) for r in walks.routines(routine) for s in walks.statements(r.body)]


@pytest.mark.parametrize(("seed", "cap"), [(0, 100), (10, 100), (9, 2)])
def test_random_programs(seed, cap, load):
    text = Program(seed).text.replace("function\n", f"function(max_iterations={cap})\n")
    routine = load(text).main._routine(*map(np.dtype, TYPES))
    inputs = [np.concatenate(parts) for parts in zip(*map(draw_inputs, range(8)), strict=True)]
    expected, note = run(routine, AS_WRITTEN, inputs)
    for structure in OTHERS:
        found, found_note = run(routine, structure, inputs)
        assert found_note == note, structure
        if note is None:
            assert_same_bits(found, expected, structure)


@pytest.mark.parametrize("structure", OTHERS)
def test_awkward_sizes_threads_and_single_values(structure, set_threads):
    for size in (0, 1, 31, 33, 63, 64, 65, 641, 8191, 8193, 50_001):
        inputs = wander_inputs(size)
        expected = wander(AS_WRITTEN)(*inputs)
        for threads in (1, 3):
            set_threads(threads)
            assert_same_bits(applied(wander(structure), inputs), expected, f"{size}")
    x, turns, small = wander_inputs(1000)
    for single in ([x, 7, small], [0.5, turns, 2]):
        assert_same_bits(applied(wander(structure), single), wander(AS_WRITTEN)(*single))


@pytest.mark.parametrize("structure", structures.NAMES)
def test_the_error_names_the_first_input_at_a_cap(structure, set_threads):
    for size, threads in [(30, 1), (2000, 1), (60_000, 3)]:
        set_threads(threads)
        for inputs, message in failing_inputs(size):
            with pytest.raises(ValueError, match=message):
                wander(structure)(*inputs)


@pytest.mark.parametrize("cap", [1, 37, 64])
def test_a_grouped_loop_keeps_its_cap_exactly(cap):
    function = simt.function(halvings.__wrapped__, max_iterations=cap, structure="grouping")
    counts = np.arange(200, dtype=np.int32) % (cap + 1)
    x = np.ldexp(np.float32(1), counts)
    assert_same_bits(applied(function, [x], np.int32), counts)
    x[[150, 199]] = 2.0 ** (cap + 1)
    with pytest.raises(ValueError, match=rf"after {cap} iteration.* at \[150\]"):
        function(x)


def shrinks(x: np.float32) -> np.float32:
    while x > 1:
        x -= np.float32(halvings(x))
    return x


@pytest.mark.parametrize("structure", [AS_WRITTEN, "grouping"])
def test_a_lane_at_an_inner_cap_does_not_run_on_to_the_outer_one(structure):
    function = simt.function(shrinks, max_iterations=2**62, structure=structure)
    with pytest.raises(ValueError, match=r"specimens.py.*x=inf\), at \[1\]"):
        function(np.float32([9, np.inf, 5]))


def test_long_loops_run_in_tiles_between_which_ctrl_c_gets_through(monkeypatch):
    @simt.function
    def long(x: np.float32):
        for _ in range(10**7):
            x = x * x + 1
        return x

    works, x = [], np.ones(2000, np.float32)
    monkeypatch.setattr(entry, "launch", lambda _, work, *rest: works.append(work))
    long(x), long.analyze(x), simt.function(shrinks, max_iterations=2**62)(x)
    assert [work.tiles > 1 for work in works] == [True] * 3


def first_above(limit: np.float32, mask: np.uint64) -> np.uint64:
    """A constant loop whose counter indexes a table, with every way out."""
    total = np.float32(0)
    for k in range(39, 0, -1):
        if (mask >> np.uint64(k)) & np.uint64(1):
            continue
        total += WEIGHTS[k]
        last = k
        if total > limit:
            break
        for j in range(3):
            if np.float32(j + k) == np.floor(limit / 2):
                return mask + np.uint64(j)
    else:
        return ~mask
    return (mask << np.uint64(8)) | np.uint64(last)


@pytest.mark.parametrize("structure", structures.NAMES)
def test_a_constant_loop_that_ends_early(structure):
    rng = np.random.default_rng(0)
    inputs = rng.uniform(0, 90, 700).astype(np.float32), rng.integers(2**64, size=700, dtype="u8")
    expected = np.array([first_above(*row) for row in zip(*inputs, strict=True)])
    function = simt.function(first_above, structure=structure)
    assert_same_bits(applied(function, inputs, np.uint64), expected)


@pytest.mark.parametrize("structure", OTHERS)
def test_a_loop_runs_only_for_the_lanes_that_reach_it(structure):
    @simt.function(structure=structure)
    def is_large(x: np.float32) -> np.bool_:
        if x < 0:
            return halvings(1 - x) > 2 if x > -np.inf else True
        return x == np.inf or halvings(x) > 4

    x = np.resize(np.float32([np.inf, -np.inf, 17, 16, -3, -3.5, np.nan]), 300)
    expected = np.resize([True, True, True, False, False, True, False], 300)
    assert_same_bits(applied(is_large, [x], np.bool_), expected)


@pytest.mark.parametrize("stored", [F16, arrays.BFLOAT16], ids=["float16", "bfloat16"])
def test_grouping_with_16_bit_storage(stored):
    every = [np.random.default_rng(0).permutation(1 << 16).astype(np.uint16).view(stored)]
    expected, found = (
        run(bessel.j0._signature, s, every, stored)[0] for s in (AS_WRITTEN, "grouping")
    )
    assert_same_bits(*(dispatch.host().convert(y, arrays.FLOAT32) for y in (found, expected)))


def test_each_structure_is_what_its_name_says():
    written = wander(AS_WRITTEN)._signature
    predicated, voted, grouped = (structures.restructured(written, name) for name in OTHERS)
    own = [r for r in walks.routines(predicated) if r.source.file == written.source.file]
    assert [type(s) for r in own for s in walks.statements(r.body)].count(tree.Return) == len(own)
    assert not any(isinstance(s, tree.If) for r in own for s in walks.statements(r.body))
    assert any(isinstance(s, tree.If) and tree.is_vote(s.value) for s in voted.body.statements)
    loops = [stage for stage in walks.stages(grouped) if stage in walks.successors(stage)]
    assert len(loops) == 2  # One is the callee's.
    assert tree.While not in kinds(grouped)
    assert structures.restructured(written, "grouping") is grouped
    assert len(walks.stages(structures.restructured(bessel.j0._signature, "grouping"))) == 4


def test_what_has_no_branch_of_its_own_stays_as_written():
    @simt.function
    def wave(x: np.float32) -> np.float32:
        return math.sin(x) if x > 0 else x

    assert {structures.restructured(wave._signature, name) for name in OTHERS} == {wave._signature}


@pytest.mark.parametrize("word", ["if", "elif"])
def test_code_grows_with_the_branches_and_no_faster(word, load):
    def sizes(arms):
        lines = ["import math", "from longtail import simt", "@simt.function", "def f(x):"]
        for k in range(arms):
            lines += [f"    {word if k else 'if'} x < {k}:", f"        return math.exp(x) + {k}"]
        routine = load("\n".join([*lines, "    return x"])).f._routine(np.float32)
        return np.array([len(kinds(structures.restructured(routine, name))) for name in OTHERS])

    assert (sizes(12) < 2.2 * sizes(6)).all()
    assert (sizes(200 if word == "if" else 60) < 60 * sizes(6)).all()


def test_grouping_does_not_copy_what_follows_each_branch_on_a_flag(load):
    branches = "    if a:\n        if b:\n            return x\n" * 30
    text = f"from longtail import simt\n@simt.function\ndef f(x, a, b):\n{branches}    return -x"
    routine = load(text).f._routine(np.float32, np.bool_, np.bool_)
    assert len(kinds(structures.restructured(routine, "grouping"))) < 10 * len(kinds(routine))


QUEUES = """
import sys
sys.path.insert(0, {folder!r})
from simt.specimens import wander, wander_inputs
print(wander("grouping")(*wander_inputs(3001)).tobytes().hex())
"""


@pytest.mark.skipif(not host.has("avx2"), reason="needs AVX2")
@pytest.mark.parametrize("features", ["", "+avx2,+fma,+f16c"], ids=["plain", "avx2"])
def test_queues_without_avx512(features, request):
    older = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features}
    printed = run_python(QUEUES.format(folder=str(request.path.parents[1])), env=older).stdout
    found = np.frombuffer(bytes.fromhex(printed), np.float32)
    assert_same_bits(found, wander(AS_WRITTEN)(*wander_inputs(3001)))
