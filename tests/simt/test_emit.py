"""The emitted C. Random functions have their own file."""

import subprocess

import numpy as np
import pytest

from host_threads import HostKernel
from longtail import simt
from longtail.simt import structures
from longtail.special import bessel, logarithm
from simt import harness, specimens
from simt.specimens import failing_inputs, halvings, line_with, wander, wander_inputs
from support import ROOT, require_tool

ODD = np.array([1.5, np.inf, np.nan], np.float32)
HALVES = np.array([0.1, -2], np.float16)


@simt.function
def awkward(float: np.float16, out: np.int32):
    """Its names are C's own, and this text ends a line with \\
    a backslash."""
    if out > 2:
        half = ODD[out - 3]
    elif out:
        half = np.float32(HALVES[out])
    else:
        return float
    sqrtf = np.sqrt(half)
    π = -(-sqrtf)  # noqa: B002
    return np.float16(π) + float


def test_the_text_reads_like_the_source():
    @simt.function
    def clip(x: np.float32, limit: np.float32):
        """Keep x within the limit."""
        if x > limit and limit > 0:
            y = limit
        elif x * (x + 1) < 2:
            y = x - (limit - 1)
        else:
            return 0
        return y

    assert (
        "// Keep x within the limit.\n"
        "__aicore__ inline float lt_clip(float x, float limit) {\n"
        "    float y;\n"
        "    if (x > limit && limit > 0.0f) {\n"
        "        y = limit;\n"
        "    } else if (x * (x + 1.0f) < 2.0f) {\n"
        "        y = x - (limit - 1.0f);\n"
        "    } else {\n"
        "        return 0.0f;\n"
        "    }\n"
        "    return y;\n"
        "}\n"
    ) in clip.emit("ascend")


@pytest.mark.parametrize("function", [bessel.j0, bessel.j1, logarithm.log10])
def test_host_c_matches_the_simd_code(function, run_host_c, assert_same_bits):
    x = np.arange(0, 2**32, 20011).astype(np.uint32).view(np.float32)
    assert_same_bits(run_host_c(function, [x], x.dtype), function(x))


def test_awkward_names_and_tables(run_host_c, assert_same_bits):
    inputs = [np.float16(range(9)), np.int32(range(-1, 8))]
    assert_same_bits(run_host_c(awkward, inputs, np.float16), awkward(*inputs))


def test_names_that_c_or_its_headers_have(run_host_c):
    @simt.function
    def _2d(static_assert: np.float32, SIZE_MAX: np.float32, exp: np.float32):
        y0, gamma, math_errhandling = np.exp(exp), static_assert, SIZE_MAX
        return y0 + gamma * math_errhandling

    x = np.float32([0, 1, 2])
    harness.assert_same_bits(run_host_c(_2d, [x, x, x], np.float32), _2d(x, x, x))


def test_a_test_for_infinity_is_a_plain_bool(run_host_c):
    """glibc's `isinf` gives -1 for a negative one."""

    @simt.function
    def agree(x: np.float32, y: np.float32):
        return (np.isinf(x) if y < 0 else np.isnan(x)) == np.isinf(y) and not np.isinf(x) ^ (y < 0)

    inputs = [np.float32([-np.inf, -np.inf, np.inf, 1]), np.float32([-np.inf, -1, -np.inf, 1])]
    assert run_host_c(agree, inputs, np.bool_).tolist() == [True, False, True, True]


def test_a_loop_reads_like_the_source():
    assert (
        "static inline int32_t lt_halvings(float x, int32_t* capped) {\n"
        "    int32_t count = 0;\n"
        "    int32_t turns_left = *capped ? 0 : 300;\n"
        "    while (x > 1.0f) {\n"
        "        if (turns_left-- == 0) {\n"
        f"            if (!*capped) *capped = 1;  // specimens.py:{line_with('Infinity never')}\n"
        "            return 0;\n"
        "        }\n"
        "        x = x * 0.5f;\n"
    ) in halvings.emit("c")


@pytest.mark.parametrize("structure", structures.NAMES)
def test_host_c_reports_the_first_input_at_a_cap(structure, run_host_c):
    for inputs, words in failing_inputs(200):
        with pytest.raises(ValueError, match=words):
            run_host_c(wander(structure), inputs, np.float32)


@pytest.mark.parametrize("structure", ["early return", "grouping"])
def test_a_loop_ends_once_its_callee_has_reached_a_cap(structure, run_host_c):
    @simt.function(max_iterations=10**18, structure=structure)
    def patient(x: np.float32):
        while halvings(x) == 0:  # It gives 0 at its cap.
            x *= 2
        return x

    with pytest.raises(ValueError, match=rf"py:{line_with('Infinity never')}: .* at \[1\]"):
        run_host_c(patient, [np.float32([1, np.inf])], np.float32)


def run_ascend(function, inputs, result_type, folder, **options):
    text = function.emit("ascend", *(values.dtype for values in inputs), **options)
    out, note = harness.poisoned(len(inputs[0]), result_type), np.int64([harness.NO_NOTE])
    words = np.int64([*(a.ctypes.data for a in (*inputs, out)), len(out), note.ctypes.data])
    addresses = words.ctypes.data + 8 * np.arange(len(words))
    HostKernel("ascend", text, harness.kernel_name(text), folder).launch(
        2, 96, addresses.ctypes.data
    )
    harness.check_note(text, note[0])
    return out


@pytest.mark.parametrize(
    ("structure", "call"), [("warp test", "asc_all("), ("grouping", "asc_syncthreads(")]
)
def test_ascend_c_runs_on_stand_in_threads(structure, call, tmp_path):
    function, inputs = wander(structure), wander_inputs(2100)
    assert call in function.emit("ascend")
    found = run_ascend(function, inputs, np.float32, tmp_path)
    harness.assert_same_bits(found, wander(structures.NAMES[0])(*inputs))
    for inputs, words in failing_inputs(2100):
        with pytest.raises(ValueError, match=words):
            run_ascend(function, inputs, np.float32, tmp_path)


def test_ascend_c_has_every_built_in_function(tmp_path):
    expressions = specimens.built_ins()
    menu, inputs = (
        specimens.menu(expressions, tmp_path),
        specimens.menu_inputs(len(expressions), 99),
    )
    harness.assert_same_bits(run_ascend(menu, inputs, np.float32, tmp_path), menu(*inputs))


def test_ascend_c_has_predicated_derivatives(run_host_c, tmp_path):
    inputs = wander_inputs(300)
    found = run_ascend(wander("predication"), inputs, np.float32, tmp_path, derivative="x")
    expected = run_host_c(wander("grouping"), inputs, np.float32, derivative="x")
    harness.assert_same_bits(found, expected)
    plain = (inputs[0] >= -1) & (inputs[1] % 2 == 0)
    np.testing.assert_allclose(found[plain], 1.03125 ** inputs[1][plain], rtol=1e-4)


def test_names_that_a_loop_or_a_kernel_needs(run_host_c, tmp_path):
    @simt.function(structure="grouping", max_iterations=2**40)
    def queues(capped: np.int32, TILE: np.int32, asc_atomic_add: np.int32):
        next = turns_left = result = np.int32(0)
        while True:
            next += capped
            turns_left += 1
            if turns_left >= TILE:
                return next + asc_atomic_add + result

    inputs = list(np.int32([range(99), range(1, 100), range(99)]))
    expected = inputs[0] * inputs[1] + inputs[2]
    harness.assert_same_bits(run_host_c(queues, inputs, np.int32), expected)
    harness.assert_same_bits(run_ascend(queues, inputs, np.int32, tmp_path), expected)


@pytest.mark.parametrize("function", [bessel.j0, wander("grouping"), "built-ins"])
def test_cuda_compiles_for_sm_90_without_float64_or_local_memory(function, tmp_path):
    if function == "built-ins":
        function = specimens.menu(specimens.built_ins(), tmp_path)._copy("warp test")
    source = tmp_path / "kernel.cu"
    source.write_text(function.emit("cuda"))
    command = [require_tool("nvcc"), "-arch=sm_90", "-cubin", "--keep", "-Werror=all-warnings"]
    subprocess.run(
        [*command, "-Xptxas=--warn-on-local-memory-usage", source], check=True, cwd=tmp_path
    )
    assembly = (tmp_path / "kernel.ptx").read_text()
    assert f".entry {function.__name__.lstrip('_')}_kernel" in assembly
    assert ".f64" not in assembly


def test_ascend_c_compiles_against_the_stand_in_headers(tmp_path):
    source = tmp_path / "kernel.cpp"
    source.write_text(awkward.emit("ascend"))
    headers = ROOT / "examples" / "predicate_optimization" / "stand_in"
    command = [require_tool("g++"), "-std=c++17", "-fsyntax-only", "-Wall", "-Werror"]
    assert subprocess.run([*command, "-I", headers, source]).returncode == 0


def test_bad_requests():
    @simt.function
    def same(x):
        return x

    assert "int64_t lt_same(int64_t x)" in same.emit("c", np.int64)
    with pytest.raises(TypeError, match="one NumPy type for each of x"):
        same.emit("c")
    with pytest.raises(TypeError, match="float64 is not supported"):
        same.emit("c", np.float64)
    with pytest.raises(TypeError, match="x is declared float32"):
        bessel.j0.emit("c", np.int32)
    with pytest.raises(ValueError, match="one of cuda, ascend, c, not 'metal'"):
        bessel.j0.emit("metal")
