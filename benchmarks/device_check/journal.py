"""The results file: a line of JSON for each event, written as it happens and never rewritten."""

import json
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

from benchmarks.device_check.workers import FAILURES, PASSED, Case, Outcome


def _key(name: str, arguments: list[Any]) -> str:
    return json.dumps([name, arguments], sort_keys=True)


class Journal:
    """A result counts for as long as the runs after it have the same `setting`."""

    def __init__(self, path: Path) -> None:
        self.path, self.run = path, {}
        self.has_failed: set[str] = set()  # In any run.
        self._outcomes: dict[str, Outcome] = {}
        self._findings: dict[str, list[Any]] = defaultdict(list)
        for line in path.read_text().splitlines() if path.exists() else ():
            try:
                self._take(json.loads(line))
            except json.JSONDecodeError:
                print(f"Left out a line of {path} that was cut short: {line[:60]}")

    def begin_run(self, **run: Any) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if self.path.exists() and self.path.read_bytes()[-1:] not in (b"", b"\n"):
            self._append("")
        self._write({"event": "run", **run})

    def note_finding(self, case: Case, finding: Any) -> None:
        self._write({"event": "finding", **self._identity(case), "finding": finding})

    def note_outcome(self, case: Case, outcome: Outcome) -> None:
        self._write({"event": "outcome", **self._identity(case), **outcome._asdict()})

    def outcome(self, case: Case) -> Outcome | None:
        return self._outcomes.get(_key(case.name, case.arguments))

    def has_passed(self, case: Case) -> bool:
        return (outcome := self.outcome(case)) is not None and outcome.status == PASSED

    def has_gone_wrong(self, case: Case) -> bool:
        return (outcome := self.outcome(case)) is not None and outcome.status in FAILURES

    def findings(self, case: Case) -> list[Any]:
        """Those of its last attempt, even if that did not end well."""
        return self._findings.get(_key(case.name, case.arguments), [])

    def _identity(self, case: Case) -> dict[str, Any]:
        return {"case": case.name, "arguments": case.arguments}

    def _write(self, event: dict[str, Any]) -> None:
        self._append(line := json.dumps(event))
        self._take(json.loads(line))

    def _append(self, line: str) -> None:
        with self.path.open("a") as file:
            print(line, file=file, flush=True)
            os.fsync(file)

    def _take(self, event: dict[str, Any]) -> None:
        if event["event"] == "run":
            if event["restart"] or event["setting"] != self.run.get("setting"):
                self._outcomes.clear()
                self._findings.clear()
            self.run, self._reporting = event, set()
            return
        key = _key(event["case"], event["arguments"])
        if key not in self._reporting:  # A new attempt replaces the last.
            self._findings.pop(key, None)
            self._outcomes.pop(key, None)
        if event["event"] == "finding":
            self._reporting.add(key)
            self._findings[key].append(event["finding"])
            return
        self._reporting.discard(key)
        self._outcomes[key] = Outcome(*(event[field] for field in Outcome._fields))
        if event["status"] in FAILURES:
            self.has_failed.add(event["case"])
