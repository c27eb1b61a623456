import json
import sys

import numpy as np
import pytest

from longtail.workflows.branches import study, values


def test_table_and_plot(longtail, tmp_path):
    text = longtail("branches --rounds 5 --plot", tmp_path / "study.png").out
    assert text.count(" correct ") == 21
    assert "1 slightly ahead of 0" in text
    assert "counter" in text
    assert (tmp_path / "study.png").read_bytes()[:4] == b"\x89PNG"


def test_json(longtail):
    report = json.loads(longtail("branches --rounds 5 --json").out)
    assert (report["version"], report["inputs"], len(report["measurements"])) == (1, 8192, 21)
    for row in report["measurements"]:
        lower, upper = row["microseconds_quartiles"]
        assert 0 < lower <= row["microseconds"] <= upper
    verdicts = [finding["verdict"] for finding in report["findings"]]
    assert verdicts.pop() is None  # nothing was expected of the sorted batch
    assert len(verdicts) == 7
    assert set(verdicts) <= {"confirmed", "refuted", "within noise"}


def test_a_users_table(longtail, tmp_path):
    path = tmp_path / "values.csv"
    path.write_text("id;Radius\na;1,5\nb;\nc;-inf\nd;nan\ne;1e20\nf;-3\ng;0\n", "utf-8-sig")
    done = longtail("branches --rounds 5 --json --decimal-comma --column radius --input", path)
    report = json.loads(done.out)
    assert (report["inputs"], len(report["measurements"])) == (7, 10)
    assert {finding["expected"] for finding in report["findings"]} == {None}
    assert "1 missing value" in done.err
    assert "the first is 1e+20" in done.err


def test_a_users_array(longtail, tmp_path):
    np.save(tmp_path / "values.npy", np.linspace(0, 100, 1000))
    plot = tmp_path / "study.svg"
    text = longtail("branches --rounds 5 --input", tmp_path / "values.npy", "--plot", plot).out
    assert "1,000 inputs" in text
    assert "Verdict" not in text
    assert "<svg" in plot.read_text()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n", "choose one with --column"),
        ("value\n1\n2\nthree\n", "line 4"),
        ("value\n", "no values"),
        ("1\n" * 11, "over 10 values"),
    ],
)
def test_bad_input(content, message, longtail, tmp_path, monkeypatch):
    monkeypatch.setattr(values, "_MOST_VALUES", 10)
    (tmp_path / "values.csv").write_text(content)
    assert message in longtail("branches --input", tmp_path / "values.csv", status=1).err


def test_bad_flags(longtail, tmp_path, monkeypatch):
    assert "--input" in longtail("branches --column x", status=1).err
    assert "end its name with" in longtail("branches --plot", tmp_path / "a.txt", status=1).err
    assert "does not exist" in longtail("branches --plot", tmp_path / "no/a.png", status=1).err
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "'.[plot]'" in longtail("branches --plot", tmp_path / "a.png", status=1).err


def test_a_wrong_result_fails_the_command(longtail, monkeypatch):
    monkeypatch.setattr(study, "count_wrong", lambda *_: 1)
    assert "1 WRONG" in longtail("branches --rounds 5", status=1).out
