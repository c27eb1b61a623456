import time
from collections import defaultdict

import psutil

from benchmarks.device_check import workers
from benchmarks.device_check.workers import Case, Workers


def run(cases, size=1, last_start=60, end=60):
    found, now = defaultdict(list), time.monotonic()
    with Workers(size, "toy_check:probe") as pool:
        ended = pool.run(
            cases, lambda case, it: found[case.name].append(it), now + last_start, now + end
        )
        return {case.name: outcome for case, outcome in ended}, found


def behaving(*ways, seconds=30):
    return [Case(f"{i} {how}", "toy_check:behave", [how], seconds) for i, how in enumerate(ways)]


def test_the_run_goes_on_after_a_failure_or_a_death_and_keeps_what_was_found():
    outcomes, found = run(behaving("pass", "fail", "skip", "spoil", "crash", "exit", "pass"))
    statuses = [outcome.status for outcome in outcomes.values()]
    assert statuses == ["passed", "FAILED", "skipped", "FAILED", "DIED", "DIED", "passed"]
    assert "about to fail" in outcomes["1 fail"].detail
    assert "about to pass" not in outcomes["1 fail"].detail
    assert "RuntimeError: an illegal address" in outcomes["1 fail"].detail
    assert outcomes["2 skip"].detail == "no PyG"
    assert "in behave" in outcomes["4 crash"].detail
    assert outcomes["4 crash"].detail.endswith("Segmentation fault")
    assert outcomes["5 exit"].detail.endswith("exit status 3")
    processes = [pid for (pid,) in found.values()]
    assert [processes.index(pid) for pid in processes] == [0, 0, 0, 0, 4, 5, 6]
    assert not any(map(psutil.pid_exists, processes))


def test_each_case_has_its_own_limit():
    cases = behaving("pass", "hang", "pass", "freeze", "pass")
    cases = [case._replace(seconds=30 if "pass" in case.name else 0.5) for case in cases]
    outcomes = list(run(cases)[0].values())
    assert [outcome.status for outcome in outcomes] == ["passed", "TIMED OUT"] * 2 + ["passed"]
    assert "in behave" in outcomes[1].detail


def test_the_end_of_the_run_cuts_a_case_off_and_starts_no_other():
    outcomes, _ = run(behaving("hang", "pass"), last_start=0.5, end=1.5)
    assert {name: outcome.status for name, outcome in outcomes.items()} == {"0 hang": "cut off"}
    assert workers.CUT_OFF not in workers.FAILURES


def test_cases_run_side_by_side(tmp_path):
    cases = [Case(name, "toy_check:meet", [str(tmp_path), 3], 10) for name in "abc"]
    assert [outcome.status for outcome in run(cases, 3)[0].values()] == ["passed"] * 3
