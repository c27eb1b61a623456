"""The results file: a line of JSON for each event, written as it happens and never rewritten."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.device_check.workers import CUT_OFF, FAILURES, Case, Outcome

NOT_RUN = "not run"
_START = '{"event": "run"'


@dataclass
class Attempt:
    arguments: list[Any] | None = None
    findings: list[Any] = field(default_factory=list)  # Kept even if it did not end well.
    outcome: Outcome = Outcome(NOT_RUN, 0)  # noqa: RUF009


class Journal:
    """The attempts that count are those made in the last run's `setting`."""

    def __init__(self, path: Path) -> None:
        self.path, self.run = path, {}
        self.has_failed: set[str] = set()  # In any run.
        self._attempts: dict[str, Attempt] = {}
        self._by_setting: dict[str, dict[str, Attempt]] = {}
        self._unfinished: set[str] = set()
        text = path.read_text(errors="replace") if path.exists() else ""
        if not _START.startswith(text[: len(_START)]):
            raise ValueError(f"{path} is not the results file of a check; name another")
        for line in text.splitlines():
            try:
                self._take(json.loads(line))
            except json.JSONDecodeError:
                print(f"Left out a line of {path} that was cut short: {line[:60]}")
        self._is_torn = text[-1:] not in ("", "\n")

    def begin_run(self, **run: Any) -> None:
        before = self.run.get("setting")
        self._write({"event": "run", **run})
        if changed := [key for key in before or () if before[key] != self.run["setting"][key]]:
            print(f"The last run's results do not count here: it had other {' and '.join(changed)}")

    def note_finding(self, case: Case, finding: Any) -> None:
        self._write_about(case, "finding", finding=finding)

    def note_outcome(self, case: Case, outcome: Outcome) -> None:
        self._write_about(case, "outcome", **outcome._asdict())

    def last(self, case: Case) -> Attempt:
        """The last attempt at a case of that name."""
        return self._attempts.get(case.name, Attempt())

    def status(self, case: Case) -> str:
        return self.last(case).outcome.status

    def _write_about(self, case: Case, event: str, **facts: Any) -> None:
        self._write({"event": event, "case": case.name, "arguments": case.arguments, **facts})

    def _write(self, event: dict[str, Any]) -> None:
        with self.path.open("a") as file:
            print("\n" * self._is_torn + (line := json.dumps(event)), file=file, flush=True)
            os.fsync(file)
        self._is_torn = False
        self._take(json.loads(line))

    def _take(self, event: dict[str, Any]) -> None:
        if event["event"] == "run":
            self._attempts = self._by_setting.setdefault(json.dumps(event["setting"]), {})
            if event["restart"]:
                self._attempts.clear()
            self.run, self._unfinished = event, set()
            return
        name = event["case"]
        if name not in self._unfinished:
            if event.get("status") == CUT_OFF and name in self._attempts:
                return  # It has nothing to put in the last one's place.
            self._attempts[name] = Attempt(event["arguments"])
            self._unfinished.add(name)
        if event["event"] == "finding":
            self._attempts[name].findings.append(event["finding"])
            return
        self._unfinished.remove(name)
        self._attempts[name].outcome = Outcome(*(event[key] for key in Outcome._fields))
        if event["status"] in FAILURES:
            self.has_failed.add(name)
