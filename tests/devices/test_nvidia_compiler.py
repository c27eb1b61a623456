import json
import os
import re
import subprocess
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest

from longtail.backends.triton.shapes import PREDICTED
from support import ROOT, unavailable

# The least that any GPU from sm_80 on gives a block. sm_80 itself gives 163 KiB.
SHARED_BYTES = 99 << 10
REGISTER_FILE = 1 << 16  # Of one multiprocessor.
GATHER = (
    r"(pool_bags|\w+_runs|add_\w+)\(float32(?!.*first).* WIDTH=(64|100) .*UNROLL=(?P<unroll>\d+)"
)


def compiled(*options):
    if find_spec("triton") is None:
        unavailable("Triton is not installed")
    path = os.pathsep.join([str(ROOT), str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")])
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("compile_for_nvidia.py"), *options],
        env={**os.environ, "TRITON_INTERPRET": "0", "PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def assert_fits(kernel):
    # The shapes were chosen with Triton 3.7. With 3.9, one kernel spills two registers.
    assert kernel["spilled"] <= (0 if version("triton").startswith(("3.6.", "3.7.")) else 16), (
        kernel
    )
    assert not kernel["atomics"], kernel
    assert kernel["shared"] <= SHARED_BYTES, kernel
    assert kernel["registers"] <= 128, kernel
    assert 2 * kernel["threads"] * kernel["registers"] <= REGISTER_FILE, kernel
    assert kernel["tensor_cores"] == ("PRECISION=tf32" in kernel["kernel"]), kernel
    assert kernel["vector_loads"] or "WIDTH=100" not in kernel["kernel"], kernel
    if kernel["kernel"].startswith("hash_integers"):
        assert kernel["in_flight"], kernel
    if gather := re.match(GATHER, kernel["kernel"]):
        # Beyond four, the assembler starts to add the first rows while it asks for the last.
        assert kernel["in_flight"] >= min(int(gather["unroll"]), 4), kernel


@pytest.mark.parametrize("decision", PREDICTED)
@pytest.mark.rehearsal
def test_every_contender_fits(decision):
    kernels = compiled("90", decision)
    assert len(kernels) >= 4
    for kernel in kernels:
        assert_fits(kernel)


@pytest.mark.parametrize("capability", ["80", "90"])
def test_the_machine_code_of_every_kernel(capability):
    kernels = compiled(capability)
    assert len(kernels) > 40
    for kernel in kernels:
        assert_fits(kernel)

    for pattern in (
        r"fused_layer\(float32.*=tf32",
        r"fused_layer\(bfloat16",
        r"pool_bags\(float32",
        r"attend_runs\(float32.*DROPS=True",
    ):
        assert any(re.match(pattern, kernel["kernel"]) for kernel in kernels), pattern
