"""The kernels on other processors than this one, by way of `longtail doctor`'s checks."""

import platform

import pytest

from support import run_python

DOCTOR = """
from longtail.cli.main import main
assert main(["doctor", "--device", "cpu"]) == 0
"""

# Kernels take the other target's vector width and register count. Each still runs here, so that
# the checks go on, and its module is also compiled for that target.
RETARGETED = """
import llvmlite.binding as llvm
from longtail.runtime import host
host.VECTOR_BYTES, host.VECTOR_REGISTERS, host.has = {vector_bytes}, 32, lambda feature: False
host.IS_INTEL_AVX512 = False
from longtail.runtime import native
llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
machine = llvm.Target.from_triple({triple!r}).create_target_machine(cpu={cpu!r})
load = native.load
def load_and_retarget(key, build, keep=True):
    module = build()
    other = module.clone()
    other.triple, other.data_layout = {triple!r}, str(machine.target_data)
    print(machine.emit_assembly(other))
    return load(key, lambda: module, keep=False)
native.load = load_and_retarget
"""


def test_checks_pass_on_a_baseline_processor():
    output = run_python(DOCTOR, env={"NUMBA_CPU_NAME": "generic"}, timeout=600).stdout
    assert "128" in output


@pytest.mark.skipif(platform.machine() != "x86_64", reason="x86's IR is what gets retargeted")
@pytest.mark.parametrize(
    ("triple", "cpu", "vector_bytes", "instruction"),
    [
        ("aarch64-unknown-linux-gnu", "neoverse-n1", 16, "fmla\tv"),
        ("x86_64-unknown-linux-gnu", "skylake-avx512", 64, "vfmadd231ps\t%zmm"),
    ],
)
def test_kernels_compile_for_neon_and_avx512(triple, cpu, vector_bytes, instruction):
    retargeted = RETARGETED.format(triple=triple, cpu=cpu, vector_bytes=vector_bytes)
    assert instruction in run_python(retargeted + DOCTOR, timeout=600).stdout


def test_loops_fill_the_registers_on_intel():
    script = """
import numpy as np
from longtail.backends.cpu import hash_kernels as kernels
state, slots = np.zeros(1, np.uint64), np.zeros(1, np.int32)
print(kernels.finish(64, "unsigned").assembly(state, slots, np.uint64(8), None, None, None))
"""
    if platform.machine() != "x86_64":
        pytest.skip("Numba compiles for this machine's architecture only")
    intel = {"NUMBA_CPU_NAME": "icelake-server", "NUMBA_CPU_FEATURES": "+avx512f"}
    assert "%zmm" in run_python(script, env=intel).stdout
