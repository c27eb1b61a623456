"""The Ascend sample, through its stand-in headers. Its STC.md names these tests."""

import re
import runpy
import shutil
import subprocess

import pytest

from longtail.workflows.branches.batches import standard_batches
from longtail.workflows.branches.cases import CASES
from support import ROOT, require_tool

SAMPLE = ROOT / "examples" / "predicate_optimization"


def build(source, folder, platform):
    cmake = require_tool("cmake")
    subprocess.run([cmake, "-S", source, "-B", folder, f"-DPLATFORM={platform}"], check=True)
    subprocess.run([cmake, "--build", folder], check=True)
    return folder / "predicate_optimization"


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    rows = re.findall(r"^(\w+) +(\w+) +(\d) .* (PASS|FAIL) +(\S+) +(\S+) ", done.stdout, re.M)
    return done, rows


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build(SAMPLE, tmp_path_factory.mktemp("host"), "host")


def test_device_functions_are_in_step_with_python():
    script = runpy.run_path(str(ROOT / "scripts" / "sync_sample.py"))
    assert script["SAMPLE"].read_text() == script["synchronised"](), "run scripts/sync_sample.py"


def test_every_case_passes_on_every_batch(program):
    done, rows = run(program)
    assert done.returncode == 0, done.stderr
    assert [row[:4] for row in rows] == [
        (batch.function, batch.name, str(case.number), "PASS")
        for batch in standard_batches()
        for case in CASES
        if case.function == batch.function
    ]
    assert all(float(cycles) > 0 and float(duration) > 0 for *_, cycles, duration in rows)


def test_one_case_can_be_chosen(program):
    assert [row[:3] for row in run(program, "4", "mixed")[1]] == [("j0", "mixed", "4")]
    done, rows = run(program, "0", "low")
    assert (done.returncode, rows, done.stderr[:6]) == (2, [], "usage:")


def test_wrong_results_fail(tmp_path):
    source = shutil.copytree(SAMPLE, tmp_path / "source", ignore=shutil.ignore_patterns("build"))
    file = source / "predicate_optimization.asc"
    text = file.read_text().replace("== 2976.0f", "== 2978.0f", 1)  # in case 0 alone
    file.write_text(text.replace("0.7978846f", "0.797886f"))  # the huge range's amplitude
    done, rows = run(build(source, tmp_path / "build", "host"))
    failed = {(batch, case) for _, batch, case, result, *_ in rows if result == "FAIL"}
    assert done.returncode == 1
    assert {("special", "0"), ("high", "2"), ("high", "3"), ("high", "4")} <= failed
    assert not failed & {("special", "1"), ("low", "2")}


def test_nvcc_builds_it_for_sm_90(tmp_path):
    require_tool("nvcc")
    binary = build(SAMPLE, tmp_path, "cuda").read_bytes()
    assert b"sm_90" in binary
    assert all(f"case{case.number}_kernel".encode() in binary for case in CASES)


def test_every_requirement_is_traced_to_a_test_case():
    required, traced = (
        set(re.findall(r"\bR\d+\b", (SAMPLE / name).read_text())) for name in ("SRS.md", "STC.md")
    )
    assert required
    assert required == traced
