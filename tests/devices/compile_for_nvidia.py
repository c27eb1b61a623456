"""Compile the tour's launches without a GPU, and print what each needs as a line of JSON.

The arguments are a compute capability and, to compile its contenders instead, a launch decision.
A program of its own, since a process that interprets Triton cannot compile it.
"""

import json
import os
import re
import subprocess
import sys
import tempfile

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import make_backend
from triton.runtime.jit import create_function_from_signature

import tour


def compile_launch(launch, capability):
    """What `kernel[grid](...)` would compile: specialised by Triton's own rules."""
    kernel, _, args, named = launch
    target = GPUTarget("cuda", capability, 32)
    backend = make_backend(target)
    bind = create_function_from_signature(kernel.signature, kernel.params, backend)
    options, *source = kernel._pack_args(backend, named, *bind(*args, **named))
    return triton.compile(triton.compiler.ASTSource(kernel, *source), target, vars(options))


def _dump(compiled, what):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, what, cubin.name]
        tools = {"NVDISASM_PATH": os.path.dirname(triton.knobs.nvidia.nvdisasm.path)}
        return subprocess.check_output(command, text=True, env=os.environ | tools)


def rows_in_flight(compiled):
    """The most 128-bit loads that the machine code issues before it first uses one of them."""
    pending, most = [], 0
    for name, operands in re.findall(r"\*/ +(?:@\S+ )?(\S+) ?(.*);", _dump(compiled, "-sass")):
        registers = [int(number) for number in re.findall(r"\bR(\d+)", operands)]
        read = registers if name.startswith("ST") else registers[1:]
        if name == "BRA" or any(0 <= r - first < 4 for r in read for first in pending):
            pending = []
        if name.startswith("LDG") and ".128" in name:
            pending.append(registers[0])
        most = max(most, len(pending))
    return most


def needs(compiled):
    usage = _dump(compiled, "--dump-resource-usage")
    found = {name: int(n) for name, n in re.findall(r"(REG|STACK|LOCAL):(\d+)", usage)}
    ptx = compiled.asm["ptx"]
    return {
        "registers": found["REG"],
        "threads": 32 * compiled.metadata.num_warps,
        "spilled": found["STACK"] + found["LOCAL"],
        "shared": compiled.metadata.shared,
        "atomics": bool(re.search(r"\b(atom|red)\.", ptx)),
        "tensor_cores": "mma" in ptx,
        "vector_loads": bool(re.search(r"ld\.global\S*\.v[24]\.", ptx)),
        # A layer's long code would double the time, and it gathers as the others do.
        "in_flight": None if compiled.name == "fused_layer" else rows_in_flight(compiled),
    }


if __name__ == "__main__":
    capability, *decisions = sys.argv[1:]
    if decisions:
        launches = tour.launches_of_contenders(*decisions)
    else:
        launches = tour.launches()
        assert {launch[0].__name__ for launch in launches.values()} == tour.kernel_names()
    for name, launch in launches.items():
        found = needs(compile_launch(launch, int(capability)))
        print(json.dumps({"kernel": name, **found}), flush=True)
