"""Which cases there are, in what order, and what their results decide."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.device_check.journal import Journal
from benchmarks.device_check.workers import DIED, FAILED, PASSED, Case

ROOT = Path(__file__).resolve().parents[2]
OUTDATED = "measured in earlier shapes"
_NOISE = 1.02  # A contender must be this much faster to replace the present shape.
_TRIAL_SCALE = 2**-8  # Small, but with the degrees of the whole, so the same kernels compile.
_REHEARSAL_SCALES = 2**-18, 2**-17  # For Triton's interpreter.


class Target(NamedTuple):
    device: str
    backend: str
    is_rehearsal: bool

    def case(self, name: str, function: str, seconds: float, *arguments: Any) -> Case:
        seconds *= 20 if self.is_rehearsal else 1
        function = f"benchmarks.device_check.{function}"
        return Case(name, function, [list(self), *arguments], seconds)


class Stage(NamedTuple):
    title: str
    cases: Callable[[], list[Case]]  # They depend on the stages before.
    is_timed: bool  # Then one case runs at a time.
    last_start: float  # As a share of the whole time. What is left over runs at the end.


def _label(shape: list[int] | None) -> str:
    return "apart" if shape is None else "-".join(str(number) for number in shape if number)


class Plan:
    """For the last run in a journal."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._device = journal, journal.run["device"]
        self._target = Target(*journal.run["setting"]["target"])
        self._scales = _REHEARSAL_SCALES if self._target.is_rehearsal else (_TRIAL_SCALE, 1)
        self._layers = [name for name in self._device["contenders"] if name.endswith("layer")]
        self._gathers = [name for name in self._device["contenders"] if name not in self._layers]
        self.collection = self._target.case("collecting the tests", "tests:collect", 60)
        self.stages = [
            Stage("checks, which also compile", self._checks, False, 0.4),
            Stage("device tests", self._tests, False, 0.45),
            Stage("launch shapes", lambda: self._sweep(self._gathers), True, 0.6),
            Stage("ways to multiply", lambda: self._sweep(self._layers), True, 0.75),
            Stage("bars", self.bars, True, 1),
        ]

    def _checks(self) -> list[Case]:
        case, device = self._target.case, self._device
        checks = [case(f"doctor: {name}", "cases:check", 45, name) for name in device["checks"]]
        checks += [self._bar_trial(name) for name in device["bars"]]
        checks += [
            self._trial(decision, shape)
            for decision, shapes in device["contenders"].items()
            for shape in shapes
        ]
        return [self.collection, *checks]

    def _tests(self) -> list[Case]:
        return [
            self._target.case(f"test: {test.removeprefix('tests/devices/')}", "tests:run", 60, test)
            for test in self._journal.last(self.collection).findings
        ]

    def _trial(self, decision: str, shape: list[int] | None) -> Case:
        name, shapes = f"trial: {decision}, {_label(shape)}", {decision: shape}
        return self._target.case(name, "cases:contender", 60, self._scales[0], shapes, decision)

    def _bar_trial(self, name: str) -> Case:
        return self._target.case(f"trial: {name}", "cases:bar", 60, self._scales[0], {}, name)

    def _timing(self, decision: str, shape: list[int] | None) -> Case:
        # A product that is apart follows the gathers' winners.
        shapes = self._winners(self._gathers) if decision in self._layers else {}
        name, shapes = f"sweep: {decision}, {_label(shape)}", shapes | {decision: shape}
        return self._target.case(name, "cases:contender", 30, self._scales[1], shapes, decision)

    def _sweep(self, decisions: list[str]) -> list[Case]:
        return [
            self._timing(decision, shape)
            for decision in decisions
            for shape in self._device["contenders"][decision]
            if not self._is_broken(self._trial(decision, shape))
        ]

    def bars(self) -> list[Case]:
        names, shapes = self._device["bars"], self.winners()
        return [self._bar(n, shapes) for n in names if not self._is_broken(self._bar_trial(n))]

    def _bar(self, name: str, shapes: dict[str, list[int] | None]) -> Case:
        return self._target.case(f"bar: {name}", "cases:bar", 45, self._scales[1], shapes, name)

    def status(self, case: Case) -> str:
        attempt = self._journal.last(case)
        is_stale = case.name.startswith("bar:") and attempt.arguments != case.arguments
        return OUTDATED if is_stale and attempt.outcome.status == PASSED else attempt.outcome.status

    def is_due(self, case: Case) -> bool:
        """A trial repeats until its timing passes: this machine may lack what it compiled."""
        timing = case
        if case.name.startswith("trial:"):
            *_, shapes, name = case.arguments
            timing = self._timing(name, shapes[name]) if shapes else self._bar(name, self.winners())
        return not self.status(case) == self.status(timing) == PASSED

    def _is_broken(self, case: Case) -> bool:
        """One that timed out may only have waited for the compiler."""
        return self.status(case) in (FAILED, DIED)

    def times(self, decision: str) -> list[tuple[float, str, list[int] | None]]:
        """Seconds, label and shape of the contenders that were right, fastest first."""
        cases = [(self._timing(decision, s), s) for s in self._device["contenders"][decision]]
        return sorted(
            (self._journal.last(case).findings[0], _label(shape), shape)
            for case, shape in cases
            if self.status(case) == PASSED
        )

    def winners(self) -> dict[str, list[int] | None]:
        return self._winners(self._gathers + self._layers)

    def _winners(self, decisions: list[str]) -> dict[str, list[int] | None]:
        return {decision: self._winner(decision) for decision in decisions}

    def _winner(self, decision: str) -> list[int] | None:
        present, times = self._device["shapes"][decision], self.times(decision)
        cases = self._trial(decision, present), self._timing(decision, present)
        is_broken = any(map(self._is_broken, cases))
        bar = next((seconds / _NOISE for seconds, _, shape in times if shape == present), 0)
        return times[0][2] if times and (is_broken or times[0][0] < bar) else present
