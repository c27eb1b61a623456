"""Check a device, choose its launch shapes and measure its bars. Run it again to resume."""

import argparse
import contextlib
import datetime
import hashlib
import os
import platform
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks.device_check import summary
from benchmarks.device_check.journal import Journal
from benchmarks.device_check.stages import ROOT, Plan, Stage, Target
from benchmarks.device_check.workers import PASSED, Case, Outcome, Workers

_PACKAGES = (
    "torch", "triton", "torch-geometric", "cuda-core", "cuda-bindings", "numpy", "numba",
    "torch-npu", "triton-ascend",
)  # fmt: skip
_PROBE = "benchmarks.device_check.cases:probe"
_WORKER_BYTES = 4 << 30  # Of the device's memory: a context, and at times a large test.


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError
    return number


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.device_check", description=__doc__)
    add = parser.add_argument
    add("--device", default="cuda", help="cuda, npu, or one like cuda:1")
    add("--backend", default="triton", choices=["triton", "ascendc"], help="an NPU's kernels")
    add("--results", type=Path, metavar="FILE", help="default: build/check-gpu.jsonl")
    add("--seconds", type=positive, help="the whole run's time; default: 480")
    add("--jobs", type=positive, help="processes that check and compile; default: one a core")
    add("--only", default="", metavar="TEXT", help="run the cases whose names contain it")
    add("--restart", action="store_true", help="run what has passed too")
    add("--rehearse", action="store_true", help="in Triton's interpreter, on small inputs")
    add("--no-run", action="store_true", help="only read the results; this needs no device")
    add("--record", action="store_true", help="write them into the package and the docs")
    return parser


def _versions() -> str:
    found = [f"Python {platform.python_version()}"]
    for name in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found.append(f"{name} {metadata.version(name)}")
    return ", ".join(found)


def _driver() -> str:
    query = ["nvidia-smi", "--query-gpu=name,driver_version,memory.used", "--format=csv"]
    try:
        return subprocess.run(query, capture_output=True, text=True, timeout=15).stdout.strip()
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"nvidia-smi: {error}"


def _code() -> str:
    """Changes with anything that could change a result, but for the recorded shapes."""
    digest = hashlib.sha256()
    for folder in ("src", "benchmarks", "tests"):
        for path in sorted((ROOT / folder).rglob("*")):
            if path.suffix in (".py", ".asc", ".h"):
                digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _describe(target: Target, end: float) -> dict[str, Any]:
    found, case = [], target.case("opening the device", "cases:describe", 45)
    with Workers(1) as workers:
        for _, outcome in workers.run([case], lambda _, device: found.append(device), end, end):
            if outcome.status != PASSED:
                sys.exit(
                    f"{outcome.detail}\n\nCannot open {target.device}: {summary.gist(outcome)}\n"
                    f"This is {sys.executable}; `make` takes another as PYTHON=."
                )
    return found[0] if found else sys.exit("No time was left to open the device")


class Run:
    def __init__(
        self, journal: Journal, began: float, seconds: float, jobs: int, only: str
    ) -> None:
        self._journal, self._began, self._seconds = journal, began, seconds
        self._jobs, self._only = jobs, only
        self._plan, self._tried = Plan(journal), []

    def everything(self) -> None:
        for has_shares in (True, False):
            for is_timed in (False, True):
                stages = [stage for stage in self._plan.stages if stage.is_timed == is_timed]
                # Those that checked are gone before anything is timed.
                with Workers(1 if is_timed else self._jobs, _PROBE) as workers:
                    for stage in stages:
                        self._stage(workers, stage, stage.last_start if has_shares else 1)

    def _stage(self, workers: Workers, stage: Stage, share: float) -> None:
        journal, last_start = self._journal, self._began + share * self._seconds
        cases = [
            case
            for case in stage.cases()
            if (self._only in case.name or case.function.endswith(":collect"))
            and case not in self._tried
            and self._plan.is_due(case)
        ]
        if not cases or time.monotonic() >= last_start:
            return
        self._say(f"{stage.title.capitalize()}: {len(cases)} cases")
        cases.sort(key=lambda case: case.name not in journal.has_failed)  # Were they mended?
        end = self._began + self._seconds
        for case, outcome in workers.run(cases, journal.note_finding, last_start, end):
            self._tried.append(case)
            journal.note_outcome(case, outcome)
            self._report(case, outcome, stage.is_timed)

    def _report(self, case: Case, outcome: Outcome, shows_findings: bool) -> None:
        self._say(f"{outcome.status:<9} {case.name} ({outcome.seconds:.1f} s)")
        lines = self._journal.last(case).findings if shows_findings else []
        lines = [line if isinstance(line, str) else f"{1e3 * line:.4g} ms" for line in lines]
        for line in [*lines, *outcome.detail.splitlines()[-12:]]:
            print(f"      {line}", flush=True)

    def _say(self, text: str) -> None:
        print(f"{time.monotonic() - self._began:4.0f}  {text}", flush=True)


def _check(options: argparse.Namespace, journal: Journal) -> None:
    began, versions = time.monotonic(), _versions()
    print(versions, flush=True)
    target = Target(options.device, options.backend, options.rehearse)
    if target.device.startswith("cuda") and not target.is_rehearsal:
        print(_driver(), flush=True)
    seconds = options.seconds or (3600 if target.is_rehearsal else 480)
    os.chdir(ROOT)
    os.environ.update(TRITON_INTERPRET=str(int(target.is_rehearsal)), OMP_NUM_THREADS="1")
    device = _describe(target, began + seconds)
    setting = {"target": target, "versions": versions, "model": device["model"], "code": _code()}
    today = str(datetime.date.today())
    journal.begin_run(setting=setting, device=device, date=today, restart=options.restart)
    cores = len(os.sched_getaffinity(0))
    jobs = options.jobs or max(min(cores, 16, device["memory"] // _WORKER_BYTES), 1)
    print(f"{device['model']}; {jobs} processes; results go to {journal.path}", flush=True)
    Run(journal, began, seconds, jobs, options.only).everything()


def main(arguments: Sequence[str] | None = None) -> int:
    options = (parser := _parser()).parse_args(arguments)
    name = "rehearsal" if options.rehearse else "check-gpu"
    path = (options.results or ROOT / "build" / f"{name}.jsonl").absolute()
    if not options.device.startswith(("cuda", "npu")):
        parser.error(f"--device must be cuda, npu or one like cuda:1, not {options.device}")
    try:
        journal = Journal(path)
        if not options.no_run:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
    except (OSError, ValueError) as error:
        parser.error(f"--results: {error}")
    if not options.no_run:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            _check(options, journal)
    if not journal.run:
        parser.error(f"{journal.path} has no results")
    print(f"\n{summary.text(journal)}", flush=True)
    if not summary.has_cases(journal, options.only):
        parser.error(f"no case has {options.only!r} in its name")
    if options.record:
        if journal.run["setting"]["code"] != _code():
            print("The code has changed since that run.")
        try:
            summary.record(journal)
        except ValueError as error:
            parser.error(str(error))
    return 0 if summary.is_clean(journal, options.only) else 1
