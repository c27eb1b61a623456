"""The stand-alone samples, built against the model."""

import re
import runpy
import subprocess

import pytest

from ascendc.stand_in import build_sample
from support import ROOT

FOLDER = ROOT / "examples" / "ascendc"


def text_of(name):
    own = r'#include "(host\.h|generated/.*)"'
    return re.sub(own, lambda found: (FOLDER / found[1]).read_text(), (FOLDER / name).read_text())


def run(*command):
    return subprocess.run(command, capture_output=True, text=True)


def test_the_kernels_are_the_packages():
    generated = runpy.run_path(str(ROOT / "scripts" / "write_ascendc_samples.py"))["generated"]()
    stored = {path: path.read_text() for path in (FOLDER / "generated").iterdir()}
    assert stored == generated, "run scripts/write_ascendc_samples.py"


@pytest.mark.parametrize("chip", ["910B", "950"])
@pytest.mark.parametrize(("name", "size"), [("hash.asc", "9001"), ("graphsage.asc", "131")])
def test_a_sample_passes_its_own_check(tmp_path, chip, name, size):
    program = build_sample(text_of(name), chip, tmp_path)
    done = run(program, size, "1")
    assert done.returncode == 0, done.stderr
    assert re.fullmatch(r"PASS: \d+ (ids|edges), 0 wrong, [\d.]+ us\n", done.stdout)
    assert "-3 is no number" in run(program, "-3").stderr


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("hash.asc", "Multiply(h, 0xFF", "Multiply(h, 0xFE"),
        ("graphsage.asc", "relu != 0", "relu == 0"),
    ],
)
def test_a_sample_notices_a_wrong_kernel(tmp_path, name, right, wrong):
    done = run(build_sample(text_of(name).replace(right, wrong), "950", tmp_path), "20", "1")
    assert (done.returncode, done.stdout[:4]) == (1, "FAIL")
