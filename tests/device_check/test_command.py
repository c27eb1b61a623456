"""The whole command, on toy cases."""

import json
import os
import re
import signal
from unittest import mock

import pytest

from benchmarks import report
from benchmarks.device_check import command, stages, summary, workers
from benchmarks.device_check.journal import Journal
from longtail.backends.triton import shapes


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    real = stages.Target.case

    def toy(*arguments):
        case = real(*arguments)
        return case._replace(function=re.sub(".*:", "toy_check:", case.function))

    monkeypatch.setattr(stages.Target, "case", toy)
    monkeypatch.setattr(command, "_PROBE", None)
    monkeypatch.setattr(command, "_driver", lambda: "a driver")
    monkeypatch.setattr(signal, "signal", mock.Mock())
    monkeypatch.setattr(report, "PAGE", tmp_path / "page.md")
    monkeypatch.setattr(shapes, "RECORDED", tmp_path / "shapes.json")
    monkeypatch.chdir(tmp_path)
    report.PAGE.write_text("<!-- devices -->\nnot measured\n<!-- end of devices -->\n")
    shapes.RECORDED.write_text("{}")

    def check(*options):
        status = command.main(["--results", str(check.path), "--jobs", "1", *options])
        printed = capsys.readouterr().out
        return status, re.findall(r"^ *\d+  \S+ +(.+) \([\d.]+ s\)$", printed, re.M), printed

    check.path = tmp_path / "new" / "results.jsonl"
    with mock.patch.dict(os.environ):
        yield check


def test_one_run_checks_then_chooses_then_measures_and_the_next_resumes(check):
    status, ran, printed = check()
    assert status == 1
    assert printed.startswith("Python 3.")
    kinds = [name.partition(":")[0] for name in ran]
    assert list(dict.fromkeys(kinds))[1:] == ["doctor", "trial", "test", "sweep", "bar"]
    assert kinds[-7:] == ["sweep"] * 5 + ["bar"] * 2
    assert "sweep: wide layer, 64-8-2-64" not in ran
    end = printed.partition("\n\n")[2]
    assert "DIED: doctor: fragile: Aborted" in end
    assert "FAILED: trial: wide layer, 64-8-2-64: AssertionError: row 3: off by 1" in end
    assert "hash, in ms: 512-4 990, *1024-4 1e+03" in end  # A gain of 1% is noise.
    assert "| layer in None |" in end
    assert "| peerless in None |" in end
    assert "16 passed, 1 DIED, 2 FAILED" in end

    with check.path.open("a") as file:
        file.write('{"event": "outco')
    os.environ["MENDED"] = "1"
    status, ran, printed = check()
    assert status == 0
    assert ran == [
        "doctor: fragile", "trial: wide layer, 64-8-2-64", "trial: peerless",
        "sweep: wide layer, 64-8-2-64", "bar: peerless", "bar: layer",
    ]  # fmt: skip
    assert "| layer in [64, 8, 2, 64] |" in printed
    assert check()[:2] == (0, [])
    assert "row 3: off by 1" in check.path.read_text()


def test_new_code_starts_afresh_with_what_failed(check):
    assert check("--only", "doctor")[0] == 1
    assert check("--only", "doctor: right")[:2] == (0, [])
    with pytest.raises(SystemExit):
        check("--only", "nothing")
    assert "doctor: right" in check("--only", "doctor: right", "--restart")[1]
    with mock.patch.object(command, "_code", return_value="other"):
        _, ran, printed = check("--only", "doctor")
    assert ran == ["doctor: fragile", "collecting the tests", "doctor: right"]
    assert "it had other code" in printed
    assert check("--only", "doctor: right")[:2] == (0, [])


@pytest.mark.parametrize("content", [b"my notes", b'{"mine": 1}\n', b"\x89PNG"])
def test_another_file_is_refused_and_left_alone(check, content):
    check.path.parent.mkdir()
    check.path.write_bytes(content)
    with pytest.raises(SystemExit):
        check()
    assert check.path.read_bytes() == content


def test_a_stage_that_is_out_of_time_yields_to_the_bars_and_goes_on_after_them(check, monkeypatch):
    monkeypatch.setattr(
        stages, "Stage", lambda *fields, real=stages.Stage: real(*fields[:3], fields[3] == 1)
    )
    os.environ["MENDED"] = "1"
    status, ran, _ = check()
    assert status == 0
    assert ran[:3] == ["bar: layer", "bar: peerless", "collecting the tests"]
    assert ran[-2:] == ran[:2]  # Again, in the shapes that have won since.


def test_a_stopped_run_has_lost_nothing(check):
    def stop(self, case, *rest):
        if case.name == "bar: layer":
            raise KeyboardInterrupt

    with mock.patch.object(command.Run, "_report", stop):
        status, _, printed = check()
    assert status == 1
    assert "| layer in None |" in printed
    assert "1 not run" in printed
    assert check("--no-run")[2].strip() == printed.partition("\n\n")[2].strip()


def test_a_record_is_what_the_package_then_launches(check):
    with pytest.raises(SystemExit):
        check("--no-run", "--record")
    check()
    check("--no-run", "--record")
    chosen = shapes.shapes_for(90)
    assert (chosen["hash"], chosen["wide layer"]) == (shapes.Launch(1024, 4), None)
    assert json.loads(shapes.RECORDED.read_text())["sm_90"]["measured on"] == "Toy"
    page = report.PAGE.read_text()
    assert "Of 12 checks and tests, 10 passed" in page
    assert "| layer in None |" in page
    assert "not measured" not in page


def test_a_rehearsal_is_never_recorded(check):
    check("--rehearse", "--only", "bar: layer")
    with pytest.raises(ValueError, match="rehearsal"):
        summary.record(Journal(check.path))
    assert shapes.RECORDED.read_text() == "{}"


def test_bars_outlast_a_new_winner_and_an_attempt_that_is_cut_off(check):
    check()
    os.environ["MENDED"] = "1"
    check("--only", "wide layer")
    journal = Journal(check.path)
    journal.note_outcome(stages.Plan(journal).bars()[0], workers.Outcome(workers.CUT_OFF, 1))
    status, _, printed = check("--no-run", "--record")
    assert status == 1
    assert "1 measured in earlier shapes" in printed
    assert "| layer in None |" in report.PAGE.read_text()
    assert "before the last choice of launch shapes" in report.PAGE.read_text()


def test_a_trial_that_timed_out_is_still_timed(check):
    check("--only", "doctor: right")
    journal = Journal(check.path)
    (checks, _, _, layers, bars) = stages.Plan(journal).stages
    for case in checks.cases():
        journal.note_outcome(case, workers.Outcome(workers.TOO_SLOW, 60))
    assert (len(layers.cases()), len(bars.cases())) == (4, 2)
