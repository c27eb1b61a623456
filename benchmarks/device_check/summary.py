"""What a journal says: as the end of a run's output, and as a record in the project."""

import json
from collections import Counter

from benchmarks.device_check.journal import Journal
from benchmarks.device_check.stages import OUTDATED, Plan, Target
from benchmarks.device_check.workers import CUT_OFF, FAILURES, PASSED, SKIPPED, Outcome

_MOST_LISTED = 25


def gist(outcome: Outcome) -> str:
    """The line of a failure's detail that most likely names its cause."""
    lines = [line.strip() for line in outcome.detail.splitlines() if line.strip()]
    if pytests := [line[1:].strip() for line in lines if line.startswith("E ")]:
        return " ".join(pytests)[:160]
    causes = [line for line in lines if "Error" in line.partition(":")[0]]
    return (causes or lines or [""])[-1][:160]


def _rows(journal: Journal) -> list[str]:
    return [finding for case in Plan(journal).bars() for finding in journal.last(case).findings]


def _counts(journal: Journal, is_timed: bool | None = None, only: str = "") -> Counter[str]:
    plan = Plan(journal)
    stages = [stage for stage in plan.stages if is_timed in (None, stage.is_timed)]
    return Counter(plan.status(c) for stage in stages for c in stage.cases() if only in c.name)


def is_clean(journal: Journal, only: str) -> bool:
    """Whether each case with that in its name has passed, or cannot run here."""
    return _counts(journal, only=only).keys() <= {PASSED, SKIPPED}


def has_cases(journal: Journal, only: str) -> bool:
    return bool(_counts(journal, only=only))


def text(journal: Journal) -> str:
    plan, lines = (
        Plan(journal),
        [journal.run["setting"]["versions"], journal.run["device"]["model"]],
    )
    if Target(*journal.run["setting"]["target"]).is_rehearsal:
        lines.append("A rehearsal: its times are the interpreter's, and mean nothing.")
    wrong = [
        c for stage in plan.stages for c in stage.cases() if plan.status(c) in (*FAILURES, CUT_OFF)
    ]
    for case in wrong[:_MOST_LISTED]:
        outcome = journal.last(case).outcome
        lines.append(f"{outcome.status}: {case.name}: {gist(outcome)}")
    if len(wrong) > _MOST_LISTED:
        lines.append(f"And {len(wrong) - _MOST_LISTED} more")
    for decision, winner in plan.winners().items():
        times = plan.times(decision)
        cells = [f"{'*' * (shape == winner)}{label} {1e3 * s:.3g}" for s, label, shape in times]
        lines += [f"{decision}, in ms: {', '.join(cells)}"] * bool(times)
    if rows := _rows(journal):
        lines += ["Work, longtail, against, theirs, ratio and bar:", *rows]
    counts = ", ".join(f"{count} {status}" for status, count in _counts(journal).items())
    advice = "" if is_clean(journal, "") else ", from which another run resumes"
    return "\n".join([*lines, f"{counts}. The details are in {journal.path}{advice}"])


def record(journal: Journal) -> None:
    """Write the winners into the package, and the bars that were measured in them into the docs."""
    from benchmarks import report  # These load longtail, which a summary must not need.
    from longtail.backends.triton.shapes import RECORDED

    run, plan = journal.run, Plan(journal)
    target, device = Target(*run["setting"]["target"]), run["device"]
    if target.is_rehearsal:
        raise ValueError(f"{journal.path} is a rehearsal's, whose times mean nothing")
    if not (rows := [row for row in _rows(journal) if row.startswith("|")]):
        raise ValueError(f"{journal.path} has no figures yet; run the check again, to resume it")
    if measured := {name: shape for name, shape in plan.winners().items() if plan.times(name)}:
        table, key = json.loads(RECORDED.read_text()), f"sm_{device['capability']}"
        shapes = table.get(key, {}).get("shapes", {}) | measured
        table[key] = {"measured on": device["model"], "date": run["date"], "shapes": shapes}
        RECORDED.write_text(json.dumps(table, indent=1) + "\n")
    checks = _counts(journal, is_timed=False)
    model = device["model"] + f" in {target.backend}" * target.device.startswith("npu")
    caption = (
        f"Measured on {run['date']}: {model}, with a {device['processor']} host; "
        f"{run['setting']['versions']}. Of {checks.total() - checks[SKIPPED]} checks and tests, "
        f"{checks[PASSED]} passed."
    )
    if _counts(journal)[OUTDATED]:
        caption += " Some rows were measured before the last choice of launch shapes."
    report.write("devices", "\n".join([caption, "", report.HEADER, *rows]), report.PAGE)
