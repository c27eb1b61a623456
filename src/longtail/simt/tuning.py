"""Timing each structure of a routine on a sample of the user's data."""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from longtail.runtime.backend import Backend, Buffer, Elementwise
from longtail.simt import caps, structures
from longtail.simt.structures import AS_WRITTEN
from longtail.simt.tree import WARP, Routine

_CLEARLY = 0.97  # of the time of the code as written
_SECONDS = 1.0
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 200
_SHORTEST_TIMING = 1e-3
# Fewer inputs would time Python or the launch, and a processor would learn their branches.
_FEWEST_INPUTS = 1 << 20
_FEWEST_ON_A_DEVICE = 1 << 22
_PIECE = 4 * WARP  # of a sample, kept together
_LONGEST_RUN = 0.02  # seconds, beyond which a sample is not worth lengthening


@dataclass(frozen=True)
class Tuning:
    """`seconds` is each structure's time for one input."""

    name: str
    device: str
    sample: int
    timed: int  # inputs, which repeat a small sample
    seconds: Mapping[str, float]
    unchanged: tuple[str, ...]  # the structures that are the code as written

    @property
    def best(self) -> str:
        fastest = min(self.seconds, key=self.seconds.__getitem__)
        is_clear = self.seconds[fastest] < _CLEARLY * self.seconds[AS_WRITTEN]
        return fastest if is_clear else AS_WRITTEN

    def __str__(self) -> str:
        repeated = f", repeated to {self.timed:,}" if self.timed > self.sample else ""
        rows = [
            f"{self.name} on {self.device}: {self.sample:,} input(s){repeated}",
            "",
            f"{'structure':<12} {'ns per input':>13} {'speed':>7}",
        ]
        for name, seconds in self.seconds.items():
            remarks = ["as written"] * (name in self.unchanged) + ["chosen"] * (name == self.best)
            speed = self.seconds[AS_WRITTEN] / seconds
            rows.append(f"{name:<12} {1e9 * seconds:>#13.3g} {speed:>6.2f}x  {', '.join(remarks)}")
        keep = f'To keep the choice: @lt.simt.function(structure="{self.best}")'
        return "\n".join([*map(str.rstrip, rows), "", keep])


def measure(
    on: Backend, routine: Routine, inputs: Sequence[Buffer], shape: tuple[int, ...],
    compile: Callable[[Routine], Elementwise], clock: Callable[[], float] = time.perf_counter,
) -> Tuning:  # fmt: skip
    """`routine` is the code as written, and `compile` gives a kernel for any structure of it."""
    sample = math.prod(shape)
    if not sample:
        raise ValueError(f"the sample has shape {shape}, so nothing to time; give typical inputs")
    forms = {name: structures.restructured(routine, name) for name in structures.NAMES}
    kernels = {form: compile(form) for form in dict.fromkeys(forms.values())}
    _compare(on, forms, kernels, inputs, shape)

    def timer(form: Routine, runs: int) -> float:
        """The seconds of one run on the present `inputs`."""
        on.synchronize()
        began = clock()
        for _ in range(runs):
            kernels[form].run(inputs, out)
        on.synchronize()
        return (clock() - began) / runs

    originals, out, size = inputs, on.empty(shape, routine.type), sample
    fewest = _FEWEST_INPUTS if on.name == "cpu" else _FEWEST_ON_A_DEVICE
    while (seconds := min(timer(routine, 1), timer(routine, 1))) < _LONGEST_RUN and size < fewest:
        growth = 8 if 8 * seconds < _LONGEST_RUN else math.ceil(_LONGEST_RUN / seconds)
        size = min(fewest, growth * max(size, _PIECE))
        inputs, out = _lengthened(on, originals, sample, size), on.empty((size,), routine.type)
    times = _rounds(timer, list(kernels), math.ceil(_SHORTEST_TIMING / max(seconds, 1e-6)), clock)
    per_input = {name: times[form] / size for name, form in forms.items()}
    unchanged = tuple(name for name, form in forms.items() if form is routine)
    return Tuning(routine.source.name, on.name, sample, size, per_input, unchanged)


def _compare(
    on: Backend, forms: Mapping[str, Routine], kernels: Mapping[Routine, Elementwise],
    inputs: Sequence[Buffer], shape: tuple[int, ...],
) -> None:  # fmt: skip
    expected = None
    for form, kernel in kernels.items():
        out = on.empty(shape, form.type)
        caps.check(kernel.run(inputs, out), on, form, inputs, shape)
        values = on.download(out).reshape(-1)
        if form.type.kind == "f":
            values = np.where(np.isnan(values), np.nan, values).view(f"u{values.itemsize}")
        expected = values if expected is None else expected
        if (wrong := np.flatnonzero(values != expected)).size:
            name = next(name for name in forms if forms[name] is form)
            raise RuntimeError(
                f'"{name}" changes the result of {form.source.name} for input {wrong[0]}. That is '
                "a fault in longtail: please report it, and keep the code as written"
            )


def _lengthened(on: Backend, inputs: Sequence[Buffer], sample: int, size: int) -> list[Buffer]:
    """Pieces drawn at random: their warps diverge as before, but in no order to be learnt."""
    pieces = np.random.default_rng(0).integers(-(-sample // _PIECE), size=-(-size // _PIECE))
    order = (_PIECE * pieces[:, None] + np.arange(_PIECE)).ravel()[:size] % sample
    return [
        values if values.nbytes == values.itemsize else on.upload(on.download(values).take(order))
        for values in inputs
    ]


def _rounds(
    timer: Callable[[Routine, int], float], forms: Sequence[Routine], runs: int,
    clock: Callable[[], float],
) -> dict[Routine, float]:  # fmt: skip
    """Each form's typical time. Forms are compared within rounds, which a slow spell hits whole."""
    rounds: list[dict[Routine, float]] = []
    deadline = clock() + _SECONDS * (len(forms) > 1)
    while len(rounds) < _FEWEST_ROUNDS or (len(rounds) < _MOST_ROUNDS and clock() < deadline):
        first = len(rounds) % len(forms)
        rounds.append({form: timer(form, runs) for form in (*forms[first:], *forms[:first])})
    unit = statistics.median(times[forms[0]] for times in rounds)
    return {
        form: unit * statistics.median(times[form] / times[forms[0]] for times in rounds)
        for form in forms
    }
