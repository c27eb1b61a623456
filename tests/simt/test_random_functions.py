"""Generated functions: SIMD code against Python on NumPy scalars, and against the host C."""

import subprocess

import numpy as np
import pytest

from longtail.simt.emitting.c_source import Writer
from longtail.simt.emitting.c_targets import TARGETS
from simt.programs import TYPES, Program, draw_inputs, evaluate_scalars
from support import require_tool


@pytest.mark.parametrize("seed", range(24))
def test_three_evaluations_agree(seed, load, run_host_c, assert_same_bits):
    text, inputs = Program(seed).text, draw_inputs(seed)
    main = load(text).main
    result = main(*inputs)
    assert_same_bits(result, evaluate_scalars(text, inputs))
    assert_same_bits(run_host_c(main, inputs, result.dtype), result)


def test_cuda_compiles_for_sm_90(load, tmp_path):
    routines = [load(Program(seed).text).main._routine(*map(np.dtype, TYPES)) for seed in range(8)]
    writer, cuda = Writer("cuda"), TARGETS["cuda"]
    parts = [cuda.headers, cuda.half_headers, writer.functions(routines)]
    source = tmp_path / "random.cu"
    source.write_text("\n".join([*parts, *map(writer.kernel, routines)]))
    command = [require_tool("nvcc"), "-arch=sm_90", "-cubin", "-w", source]
    subprocess.run([*command, "-o", tmp_path / "random.cubin"], check=True)
    assert b"main_8_kernel" in (tmp_path / "random.cubin").read_bytes()
