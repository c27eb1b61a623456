"""Compile the tour's launches without a GPU, and print what each needs as a line of JSON.

A program of its own, since a process that interprets Triton cannot compile it.
"""

import json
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


def needs(compiled):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    found = {name: int(n) for name, n in re.findall(r"(REG|STACK|LOCAL):(\d+)", usage)}
    ptx = compiled.asm["ptx"]
    return {
        "registers": found["REG"],
        "spilled": found["STACK"] + found["LOCAL"],
        "shared": compiled.metadata.shared,
        "atomics": bool(re.search(r"\b(atom|red)\.", ptx)),
        "tensor_cores": "mma" in ptx,
        "vector_loads": bool(re.search(r"ld\.global\S*\.v[24]\.", ptx)),
    }


if __name__ == "__main__":
    launches = tour.launches()
    assert {launch[0].__name__ for launch in launches.values()} == tour.kernel_names()
    for capability in map(int, sys.argv[1:]):
        for name, launch in launches.items():
            found = needs(compile_launch(launch, capability))
            print(json.dumps({"kernel": name, "capability": capability, **found}), flush=True)
