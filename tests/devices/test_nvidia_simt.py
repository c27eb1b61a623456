"""Maths, loops, gradients and structures of simt functions on CUDA tensors, against the CPU."""

import re
import subprocess
from unittest import mock

import numpy as np
import pytest
import torch

from longtail.backends.triton import cuda
from longtail.runtime import arrays, dispatch
from longtail.simt import structures, tuning
from longtail.workflows.doctor.checks import CHECKS
from longtail.workflows.doctor.inputs import Device
from simt import harness, specimens
from simt.harness import assert_same_bits
from simt.programs import Program, draw_inputs
from simt.specimens import failing_inputs, halvings, wander, wander_inputs

AS_WRITTEN = structures.NAMES[0]


def affordable(gpu):
    """The mock driver compiles each kernel twice, so it takes only the hardest structure."""
    return structures.NAMES if gpu.is_real else ["grouping"]


def test_every_built_in_function_gives_the_cpus_bits(gpu, tmp_path):
    expressions = [*specimens.built_ins(), *specimens.CLAMPS]
    menu = specimens.menu(expressions, tmp_path)
    inputs = specimens.menu_inputs(len(expressions), 1 << (17 if gpu.is_real else 10))
    found, expected = gpu.get(menu(*map(gpu.put, inputs))), menu(*inputs)
    for k, text in enumerate(expressions):
        assert_same_bits(found[inputs[0] == k], expected[inputs[0] == k], text)


@pytest.mark.usefixtures("gpu")  # cuda-core 0.5 needs a driver even to compile.
def test_a_choice_of_zero_stays_a_choice(tmp_path):
    """The mock driver runs g++'s code, so only the machine code can show this without a GPU."""
    tools = pytest.importorskip("triton").knobs.nvidia
    source = specimens.menu(specimens.CLAMPS, tmp_path).emit("cuda")
    (cubin := tmp_path / "menu.cubin").write_bytes(cuda.compile_cubin(source, 90))
    code = subprocess.check_output([tools.nvdisasm.path, "-c", cubin], text=True)
    assert "FSETP" in code
    assert not re.search(r"\.SAT\b|FMNMX.*RZ", code)


@pytest.mark.parametrize("structure", structures.NAMES)
def test_every_structure_writes_the_cpus_bits_and_no_more(gpu, structure):
    function = wander(structure)
    for size in (0, 1, 31, 33, 257, 1024, 1025, 2500, *[3_000_001] * gpu.is_real):
        inputs, out = wander_inputs(size), gpu.put(np.full(size + 2, -7, np.float32))
        function(*map(gpu.put, inputs), out=out[1:-1])
        expected = wander(AS_WRITTEN)(*inputs)
        assert_same_bits(gpu.get(out), np.pad(expected, 1, constant_values=-7))
    x = inputs[0][:99]
    assert_same_bits(gpu.get(function(gpu.put(x), 41, 0.5)), wander(AS_WRITTEN)(x, 41, 0.5))


@pytest.mark.parametrize("structure", structures.NAMES)
def test_a_cap_names_the_first_input_and_its_line(gpu, structure):
    for inputs, words in failing_inputs(3_000_001 if gpu.is_real else 2100):
        with pytest.raises(ValueError, match=words) as on_host:
            wander(AS_WRITTEN)(*inputs)
        with pytest.raises(ValueError, match=words) as on_gpu:
            wander(structure)(*map(gpu.put, inputs))
        assert str(on_gpu.value) == str(on_host.value)


def test_values_may_lie_in_memory_as_bfloat16(gpu):
    x = gpu.put(np.arange(2, 99), torch.bfloat16)
    for structure in affordable(gpu):
        routine = structures.restructured(halvings._signature, structure)
        out = gpu.put(np.zeros(97, np.int32))
        assert gpu.on.compile(routine, arrays.BFLOAT16).run([x], out) is None
        assert gpu.get(out).tolist() == np.ceil(np.log2(range(2, 99))).tolist()


def test_a_capped_loop_refuses_graph_capture(gpu):
    x = gpu.put(np.float32([1, 5]))
    assert gpu.get(halvings(x)).tolist() == [0, 3]
    capturing = mock.patch.object(torch.cuda, "is_current_stream_capturing", return_value=True)
    with torch.cuda.graph(torch.cuda.CUDAGraph()) if gpu.is_real else capturing:
        doubled = x + x  # torch warns of an empty graph.
        with pytest.raises(RuntimeError, match="halvings cannot be captured in a CUDA graph"):
            halvings(doubled)
    assert gpu.get(halvings(x)).tolist() == [0, 3]


def test_gradients_are_the_cpus(gpu):
    x, turns, small = wander_inputs(1500)
    slope = wander(AS_WRITTEN)._plan((x.dtype, turns.dtype, small.dtype)).derivative(0).routine
    expected = np.empty_like(x)
    assert dispatch.host().compile(slope, None).run([x, turns, small], expected) is None
    plain = (x >= -1) & (turns % 2 == 0)
    np.testing.assert_allclose(expected[plain], 1.03125 ** turns[plain], rtol=1e-4)
    for structure in affordable(gpu):
        leaf = gpu.put(x, grad=True)
        wander(structure)(leaf, gpu.put(turns), gpu.put(small)).sum().backward()
        assert_same_bits(gpu.get(leaf.grad), expected, structure)


def test_tune_times_the_structures_on_the_device(gpu, capsys, monkeypatch):
    if not gpu.is_real:
        monkeypatch.setattr(tuning, "_FEWEST_ON_A_DEVICE", 256)
        monkeypatch.setattr(tuning, "_SECONDS", 0)
    function, inputs = wander(AS_WRITTEN), wander_inputs(200)
    tuned = function.tune(*map(gpu.put, inputs))
    table = capsys.readouterr().out
    assert all(words in table for words in (gpu.name, *structures.NAMES))
    assert_same_bits(gpu.get(tuned(*map(gpu.put, inputs))), function(*inputs))


def test_random_programs_in_every_structure(gpu, tmp_path):
    for seed in range(6 if gpu.is_real else 1):
        main, inputs = harness.load_program(Program(seed).text, tmp_path).main, draw_inputs(seed)
        for structure in affordable(gpu):
            found = gpu.get(main._copy(structure)(*map(gpu.put, inputs)))
            assert_same_bits(found, main(*inputs), f"{seed}, {structure}")


def test_many_live_variables_fit_in_shared_memory(gpu, tmp_path):
    names = [f"v{k}" for k in range(40)]
    lines = [
        "import numpy as np",
        "from longtail import simt",
        "@simt.function(structure='grouping')",
    ]
    lines += ["def crowded(n: np.int64):", *(f"    {v} = n + {k}" for k, v in enumerate(names))]
    lines += ["    while n > 0:", "        n -= 1", f"    return {' ^ '.join(names)}\n"]
    crowded = harness.load_program("\n".join(lines), tmp_path).crowded
    assert "int64_39[TILE]" in crowded.emit("cuda")
    n = np.arange(200) * 7 % 90
    expected = np.bitwise_xor.reduce(n[:, None] + np.arange(40), axis=1)
    assert_same_bits(gpu.get(crowded(gpu.put(n))), expected)


def run_emitted(gpu, text, blocks, threads, inputs):
    out, note = gpu.put(harness.poisoned(len(inputs[0]), np.float32)), gpu.put([harness.NO_NOTE])
    program = cuda.Program(gpu.on, text, harness.kernel_name(text))
    program.launch(blocks, threads, [*map(gpu.put, inputs), out, len(out), note])
    harness.check_note(text, gpu.get(note)[0])
    return gpu.get(out)


def test_the_emitted_kernel_takes_any_launch(gpu):
    for structure in affordable(gpu):
        text, inputs = wander(structure).emit("cuda"), wander_inputs(2100)
        for launch in [(1, 1), (2, 45), (5, 1024)]:
            found = run_emitted(gpu, text, *launch, inputs)
            assert_same_bits(found, wander(AS_WRITTEN)(*inputs), f"{structure}, {launch}")
        for inputs, words in failing_inputs(2100):
            with pytest.raises(ValueError, match=words):
                run_emitted(gpu, text, 2, 64, inputs)


def test_the_doctors_check_passes(gpu):
    CHECKS["simt functions"].run(Device(gpu.name))
