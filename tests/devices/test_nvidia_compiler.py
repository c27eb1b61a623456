import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from support import ROOT, unavailable

# The least that any GPU from sm_80 on gives a block. sm_80 itself gives 163 KiB.
SHARED_BYTES = 99 << 10


def test_every_kernel_compiles_without_spills_or_atomics():
    if find_spec("triton") is None:
        unavailable("Triton is not installed")
    path = os.pathsep.join([str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")])
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("compile_for_nvidia.py"), "80", "90"],
        env={**os.environ, "TRITON_INTERPRET": "0", "PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    kernels = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(kernels) > 50
    assert [k for k in kernels if k["spilled"] or k["atomics"] or k["shared"] > SHARED_BYTES] == []
    for kernel in kernels:
        assert kernel["tensor_cores"] == ("PRECISION=tf32" in kernel["kernel"]), kernel
        assert kernel["vector_loads"] or "WIDTH=100" not in kernel["kernel"], kernel
