"""Run every case on every batch of its function."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from longtail.io.progress import Report, silent
from longtail.runtime import arrays, dispatch, host
from longtail.runtime.backend import unsupported
from longtail.simt.emitting import cuda
from longtail.simt.simd.cpu import CYCLE_COUNTER
from longtail.special import reference
from longtail.workflows.branches.batches import BLOCKS, THREADS, Batch
from longtail.workflows.branches.cases import CASES, Case
from longtail.workflows.branches.expectations import Finding, conclude

_FORMAT, _VERSION = "longtail.branches", 1
_SAMPLE_SECONDS = 300e-6  # long beside reading a clock, short beside the machine's moods


@dataclass(frozen=True)
class Measurement:
    """One launch over the batch. Times are medians over the rounds."""

    case: int
    function: str
    structure: str
    batch: str
    wrong: int
    cycles: float
    microseconds: float
    microseconds_quartiles: tuple[float, float]
    lane_use: float
    divergent_branches: int
    warp_operations: int


@dataclass(frozen=True)
class Study:
    device: str
    cycle_counter: str
    inputs: int
    rounds: int
    measurements: tuple[Measurement, ...]
    findings: tuple[Finding, ...]

    def to_json(self) -> str:
        return json.dumps({"format": _FORMAT, "version": _VERSION, **asdict(self)}, indent=2)


def count_wrong(function: str, x: np.ndarray, result: np.ndarray) -> int:
    """log10 must be correctly rounded, and j0 within the bounds of `longtail.special`."""
    if function == "j0":
        return int((~reference.bessel_within_bounds(0, x, result)).sum())
    exact = reference.log10(x).astype(np.float16)
    return int(((result != exact) & ~(np.isnan(result) & np.isnan(exact))).sum())


def _kernel(case: Case, x: np.ndarray, out: np.ndarray, on: Any) -> Any:
    if on is None:
        return case.code._kernels(dispatch.host(), case.code._signature)
    from longtail.workflows.branches.gpu import TimedKernel

    return TimedKernel(on, case.code._signature, x, out)


class _Trial:
    """One case on one batch. The batch's cases share their buffers, and so their alignment."""

    def __init__(self, case: Case, batch: Batch, x: np.ndarray, out: np.ndarray, on: Any) -> None:
        self.case, self.batch, self.x, self.out = case, batch, x, out
        self.analysis = case.code.analyze(x)
        out.fill(1234)  # which neither function can give
        self.kernel = _kernel(case, x, out, on)
        self.kernel.time([x], out, 1)
        self.wrong = count_wrong(case.function, x, out)
        self.launches = 1 + int(_SAMPLE_SECONDS / self.kernel.time([x], out, 3)[1])
        self.cycles: list[float] = []
        self.seconds: list[float] = []

    def sample(self) -> None:
        cycles, seconds = self.kernel.time([self.x], self.out, self.launches)
        self.cycles.append(cycles)
        self.seconds.append(seconds)

    def measurement(self) -> Measurement:
        lower, median, upper = (1e6 * np.percentile(self.seconds, [25, 50, 75])).tolist()
        return Measurement(
            case=self.case.number, function=self.case.function, structure=self.case.structure,
            batch=self.batch.name, wrong=self.wrong, cycles=float(np.median(self.cycles)),
            microseconds=median, microseconds_quartiles=(lower, upper),
            lane_use=self.analysis.lane_use, divergent_branches=self.analysis.divergent,
            warp_operations=self.analysis.operations,
        )  # fmt: skip


def run_study(
    batches: Sequence[Batch], rounds: int, report: Report = silent, device: str = "cpu"
) -> Study:
    place, counter = f"one {host.CPU} core with {8 * host.VECTOR_BYTES}-bit vectors", CYCLE_COUNTER
    on: Any = (
        None
        if dispatch.backend_named(device) is dispatch.host()
        else dispatch.backend_named(device)
    )
    if on:
        if on.is_ascend:
            raise unsupported(
                on, "The study", "build the Ascend C sample, or use --device cpu or cuda"
            )
        place, counter = f"{on.model}, in {BLOCKS} blocks of {THREADS} threads", cuda.CYCLE_COUNTER
    groups: list[list[_Trial]] = []
    for batch in batches:
        report("Compiling and checking", len(groups), len(batches))
        x, out = (arrays.empty(batch.values.shape, batch.values.dtype) for _ in range(2))
        x[:] = batch.values
        groups.append([_Trial(c, batch, x, out, on) for c in CASES if c.function == batch.function])
    for turn in range(rounds):
        report("Timing", turn, rounds)
        for trials in groups:
            for k in range(len(trials)):  # each case takes its turn at going first
                trials[(turn + k) % len(trials)].sample()
    # On a GPU, launching takes longer than these kernels do, so its own cycles decide.
    findings = (
        conclude(
            batch.function,
            batch.name,
            {t.case.number: np.array(t.cycles if on else t.seconds) for t in trials},
        )
        for batch, trials in zip(batches, groups, strict=True)
    )
    return Study(
        device=place, cycle_counter=counter, inputs=len(batches[0].values), rounds=rounds,
        measurements=tuple(trial.measurement() for trials in groups for trial in trials),
        findings=tuple(findings),
    )  # fmt: skip
