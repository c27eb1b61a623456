"""A kernel of CUDA C or Ascend C, built by g++ and run on the threads of host_threads.h."""

import ctypes
import hashlib
import re
import subprocess

from support import ROOT, require_tool

_INCLUDES = (ROOT / "tests", ROOT / "examples" / "predicate_optimization" / "stand_in")
_PRELUDES = {
    "cuda": """
#define __device__
#define __constant__
#define __shared__ SHARED
#define __syncthreads() threads::wait(threads::AT_BARRIER, __COUNTER__)
#define __activemask() 0
#define __all_sync(mask, vote) threads::wait(threads::VOTING, __COUNTER__, vote)
#define atomicAdd threads::add
#define atomicMin threads::least
static int64_t clock64() { static int64_t now; return ++now; }
""",
    "ascend": """
#define __ubuf__ SHARED
#define copysignf(x, y) copysignf(x, (y) + 0.0f)  // CANN's takes -0 for positive.
""",
}
# Each name is declared only where CANN declares it, so a forgotten header shows.
_HEADERS = {
    "<cuda_fp16.h>": "",
    '"simt_api/device_sync_functions.h"': (
        "#define asc_syncthreads() threads::wait(threads::AT_BARRIER, __COUNTER__)"
    ),
    '"simt_api/device_warp_functions.h"': (
        "#define asc_all(vote) (int32_t)threads::wait(threads::VOTING, __COUNTER__, vote)"
    ),
    '"simt_api/device_atomic_functions.h"': (
        "#define asc_atomic_add threads::add<int32_t>\n"
        "#define asc_atomic_min threads::least<int64_t>"
    ),
}
_LAUNCHER = """
extern "C" bool launch(unsigned blocks, unsigned count, void** parameters) {{
    return threads::launch<{name}>(blocks, count, parameters, {can_wait});
}}
"""
# A GPU faults on a misaligned vector, which the host would read without a word.
_STRICT = ["-fsanitize=alignment,bounds", "-fsanitize-undefined-trap-on-error", "-ffp-contract=off"]


def build(text, folder, *flags, language="c++"):
    library = folder / f"{hashlib.sha256(text.encode()).hexdigest()}.so"
    if not library.exists():
        command = [require_tool("g++"), "-x", language, "-shared", "-fPIC", *flags]
        subprocess.run([*command, "-o", library, "-"], input=text.encode(), check=True)
    return ctypes.CDLL(str(library))


class HostKernel:
    def __init__(self, target, source, name, folder):
        can_wait = int(bool(re.search(r"syncthreads\(|__all_sync\(|asc_all\(", source)))
        for header, text in _HEADERS.items():
            source = source.replace(f"#include {header}", text)
        launcher = _LAUNCHER.format(name=name, can_wait=can_wait)
        text = f'#include "host_threads.h"\n{_PRELUDES[target]}{source}{launcher}'
        flags = [
            *_STRICT,
            "-std=c++17",
            "-Werror=double-promotion",
            "-fno-gnu-unique",
            *(f"-I{path}" for path in _INCLUDES),
        ]
        self._launch = build(text, folder, *flags).launch
        self._launch.restype = ctypes.c_bool

    def launch(self, blocks, threads, parameters):
        """`parameters` is the address of an array of the arguments' addresses."""
        met = self._launch(blocks, threads, ctypes.c_void_p(parameters))
        assert met, "a block's threads did not all reach the same barrier"
