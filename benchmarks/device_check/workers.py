"""Run cases in processes that may fail, hang or die, each case within its own time limit."""

import contextlib
import faulthandler
import json
import multiprocessing
import os
import pkgutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

PASSED, SKIPPED, FAILED = "passed", "skipped", "FAILED"
DIED, TOO_SLOW, CUT_OFF = "DIED", "TIMED OUT", "cut off"  # The last, by the end of the whole run.
FAILURES = (FAILED, DIED, TOO_SLOW)
STARTUP_SECONDS = 45  # More for a process's first case, which loads torch from a cold disk.
_KEPT_CHARACTERS = 6000
_BROKEN = "broken"


class Case(NamedTuple):
    name: str
    function: str  # "module:name" of a generator of findings, which must be JSON.
    arguments: list[Any]
    seconds: float


class Skip(Exception):
    """A case raises it for what the machine lacks."""


class Outcome(NamedTuple):
    status: str
    seconds: float
    detail: str = ""


def _serve(parent: Connection, log: str, probe: str | None) -> None:
    os.setsid()  # So that a compiler that it has started can be stopped with it.
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    errors = os.dup(2)  # pytest redirects the original.
    with contextlib.suppress(EOFError):
        while True:
            case = parent.recv()
            faulthandler.enable(errors)
            # It shows where the case hangs, and ends this process.
            faulthandler.dump_traceback_later(case.seconds, exit=True, file=errors)
            status, detail = _attempt(case, parent)
            is_sound = status != FAILED or not probe or _survives(probe)
            faulthandler.cancel_dump_traceback_later()
            sys.stdout.flush()
            parent.send((status if is_sound else _BROKEN, detail))


def _end_with_parent() -> None:
    multiprocessing.parent_process().join()
    os.killpg(0, signal.SIGKILL)


def _attempt(case: Case, parent: Connection) -> tuple[str, str]:
    try:
        for finding in pkgutil.resolve_name(case.function)(*case.arguments):
            parent.send((None, json.loads(json.dumps(finding))))  # Without classes to import.
    except Skip as reason:
        return SKIPPED, str(reason)
    except Exception:
        return FAILED, traceback.format_exc()
    return PASSED, ""


def _survives(probe: str) -> bool:
    """After a bad address, CUDA fails every later call of that process."""
    try:
        pkgutil.resolve_name(probe)()
    except Exception:
        return False
    return True


class _Worker:
    def __init__(self, probe: str | None) -> None:
        spawn = multiprocessing.get_context("spawn")
        self.connection, theirs = spawn.Pipe()
        self.log = tempfile.NamedTemporaryFile("r", errors="replace")  # noqa: SIM115
        self.process = spawn.Process(target=_serve, args=(theirs, self.log.name, probe))
        self.process.start()
        theirs.close()
        self.case: Case | None = None
        self.allowance: float = STARTUP_SECONDS

    def begin(self, case: Case, end: float) -> None:
        self.case, self.began = case, time.monotonic()
        seconds, self.allowance = case.seconds + self.allowance, 0
        left = max(end - self.began - 1, 0.01)
        seconds, self.overrun = min((seconds, TOO_SLOW), (left, CUT_OFF))
        self.limit = self.began + seconds
        self.deadline = min(self.limit + 2, end)  # It has a moment to say where it hangs.
        self.log.read()
        with contextlib.suppress(BrokenPipeError):  # Then `receive` reports its death.
            self.connection.send(case._replace(seconds=seconds))

    def receive(self, on_finding: Callable[[Case, Any], None]) -> Outcome | None:
        """None while the case goes on."""
        status, detail, has_ended = None, "", False
        try:
            while status is None and self.connection.poll():
                status, message = self.connection.recv()
                if status is None:
                    on_finding(self.case, message)
                else:
                    detail = message
        except (EOFError, ConnectionError):
            has_ended = True
        now = time.monotonic()
        if status is None:
            if not (has_ended or now >= self.deadline or not self.process.is_alive()):
                return None
            status, detail = self.overrun, f"after {now - self.began:.0f} s"
            if now < min(self.limit, self.deadline):
                self.process.join(1)
                status, code = DIED, self.process.exitcode or 0
                detail = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        if status not in (PASSED, SKIPPED):
            detail = f"{self.log.read()}\n{detail}".strip()[-_KEPT_CHARACTERS:]
        self.case = None
        return Outcome(status, now - self.began, detail)

    def stop(self, grace: float = 0) -> None:
        self.connection.close()
        self.process.join(grace)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()  # It may not have its own group yet.
        self.process.join(10)  # A process inside a hung driver call cannot die at once.
        self.log.close()


class Workers:
    """Up to `size` processes, started when needed. `probe` raises if a failure has spoiled one."""

    def __init__(self, size: int, probe: str | None = None) -> None:
        self._size, self._probe, self._workers = size, probe, []

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *error: object) -> None:
        for worker in self._workers:
            worker.connection.close()  # An idle one then leaves by itself, and tidies up.
        while self._workers:
            worker = self._workers.pop()
            worker.stop(grace=0 if worker.case else 2)

    def run(
        self, cases: Iterable[Case], on_finding: Callable[[Case, Any], None], last_start: float,
        end: float,
    ) -> Iterator[tuple[Case, Outcome]]:  # fmt: skip
        """No case starts after `last_start`, and none outlasts `end`: times of `time.monotonic`."""
        waiting = list(cases)
        while True:
            while waiting and time.monotonic() < last_start and (worker := self._idle()):
                worker.begin(waiting.pop(0), end)
            if not (busy := [worker for worker in self._workers if worker.case]):
                return
            signs = [sign for w in busy for sign in (w.connection, w.process.sentinel)]
            wait(signs, max(min(worker.deadline for worker in busy) - time.monotonic(), 0))
            for worker in busy:
                case = worker.case
                if (outcome := worker.receive(on_finding)) is None:
                    continue
                if outcome.status not in (PASSED, SKIPPED, FAILED):
                    self._workers.remove(worker)
                    worker.stop()
                yield (
                    case,
                    outcome._replace(status=FAILED) if outcome.status == _BROKEN else outcome,
                )

    def _idle(self) -> _Worker | None:
        idle = next((worker for worker in self._workers if not worker.case), None)
        if idle is None and len(self._workers) < self._size:
            self._workers.append(idle := _Worker(self._probe))
        return idle
