"""How `tune` chooses, with kernels that move a pretended clock."""

import itertools

import numpy as np
import pytest

from longtail.runtime import dispatch
from longtail.simt import structures, tuning
from simt.harness import assert_same_bits
from simt.specimens import failing_inputs, wander, wander_inputs

AS_WRITTEN = structures.NAMES[0]
ROUTINE = wander(AS_WRITTEN)._signature
NAMES = {structures.restructured(ROUTINE, name): name for name in structures.NAMES}


class Machine:
    """Each structure takes its nanoseconds for an input, times the slowness of the moment."""

    def __init__(self, nanoseconds, slowness=(1,), results=(0, 0, 0, 0)):
        self.nanoseconds = dict(zip(structures.NAMES, nanoseconds, strict=True))
        self.results = dict(zip(structures.NAMES, results, strict=True))
        self.now, self.slowness = 0.0, itertools.cycle(slowness)

    def compile(self, form):
        machine, name = self, NAMES[form]

        class Kernel:
            def run(self, inputs, out):
                machine.now += 1e-9 * machine.nanoseconds[name] * out.size * next(machine.slowness)
                machine.inputs, out.flat[-1:] = inputs, machine.results[name]
                out.reshape(-1)[: min(out.size - 1, 5000)] = 0

        return Kernel()

    def measure(self, inputs=None):
        inputs = inputs or wander_inputs(5000)
        on, shape = dispatch.host(), inputs[0].shape
        return tuning.measure(on, ROUTINE, inputs, shape, self.compile, lambda: self.now)


@pytest.mark.parametrize(
    ("nanoseconds", "best"),
    [
        ((4, 5, 3, 2), "grouping"),
        ((4, 3.8, 3.9, 9), "predication"),
        ((4, 3.95, 3.9, 4), AS_WRITTEN),
    ],
)
def test_the_fastest_is_chosen_if_it_is_clearly_so(nanoseconds, best):
    machine = Machine(nanoseconds)
    found = machine.measure()
    assert found.best == best
    assert [1e9 * seconds for seconds in found.seconds.values()] == pytest.approx(nanoseconds)
    assert 1 <= machine.now < 1.2


def test_slow_spells_and_interruptions_do_not_choose():
    rng = np.random.default_rng(0)
    spells = rng.uniform(1, 2, 30).repeat(23)
    slowness = spells * np.where(rng.random(spells.size) < 0.1, 8, 1)
    assert Machine((2, 2.1, 1.8, 2), slowness).measure().best == "warp test"
    assert Machine((2, 2, 2, 2), slowness).measure().best == AS_WRITTEN


def test_a_small_sample_is_lengthened_with_its_warps_whole():
    machine, x = Machine((1, 1, 1, 1)), np.arange(1024, dtype=np.float32)
    machine.measure([x, x.astype(np.int32), np.ones(1, np.float16)])
    longer, turns, single = machine.inputs
    assert (len(longer), len(single)) == (1 << 20, 1)
    np.testing.assert_array_equal(longer, turns)
    starts = longer[::64]
    np.testing.assert_array_equal(longer.reshape(-1, 64), starts[:, None] + np.arange(64))
    assert set(starts) == set(range(0, 1024, 64))
    assert (starts[16:] != starts[:-16]).mean() > 0.5  # It does not repeat in order.


@pytest.mark.parametrize(("nanoseconds", "timed"), [(1e5, 5000), (3e3, 10_000)])
def test_a_slow_function_is_timed_on_no_more_than_it_needs(nanoseconds, timed):
    machine = Machine(nanoseconds * np.array([1, 1, 1, 0.5]))
    assert machine.measure().best == "grouping"
    assert len(machine.inputs[0]) == timed


def test_the_table():
    assert str(Machine((4, 5, 3.2, 1)).measure()).splitlines() == [
        "_wander on cpu: 5,000 input(s), repeated to 1,048,576",
        "",
        "structure     ns per input   speed",
        "early return          4.00   1.00x  as written",
        "predication           5.00   0.80x",
        "warp test             3.20   1.25x",
        "grouping              1.00   4.00x  chosen",
        "",
        'To keep the choice: @lt.simt.function(structure="grouping")',
    ]


def test_different_bits_are_an_error_but_for_those_of_nan():
    Machine((1, 1, 1, 1), results=(np.nan, -np.nan, np.nan, np.nan)).measure()
    with pytest.raises(RuntimeError, match=r'"warp test" changes .* input 4999'):
        Machine((1, 1, 1, 1), results=(0.0, 0.0, -0.0, 0.0)).measure()


def test_tuning_a_real_function(monkeypatch, capsys):
    monkeypatch.setattr(tuning, "_SECONDS", 0)
    monkeypatch.setattr(tuning, "_FEWEST_INPUTS", 2000)
    function, inputs = wander(AS_WRITTEN), wander_inputs(700)
    tuned = function.tune(*inputs)
    assert f'structure="{tuned.structure}"' in capsys.readouterr().out
    assert_same_bits(tuned(*inputs), function(*inputs))
    with pytest.raises(ValueError, match="nothing to time"):
        function.tune(*wander_inputs(0))
    failing, message = next(failing_inputs(100))
    with pytest.raises(ValueError, match=message):
        function.tune(*failing)
