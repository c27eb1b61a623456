"""The processor that kernels are compiled for."""

import os
from pathlib import Path

import llvmlite.binding as llvm

_V2 = ("sse", "sse2", "sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "cx16")
_V3 = (*_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
# Targets that many processors meet. Any of those can use a cache that another has filled.
_PORTABLE = {"generic": (), "x86-64-v2": _V2, "x86-64-v3": _V3, "x86-64-v4": _V4}

# Numba's two variables hold both compilers to the same, possibly older, processor.
_NAME, _FEATURES = os.environ.get("NUMBA_CPU_NAME", ""), os.environ.get("NUMBA_CPU_FEATURES")
IS_PORTABLE = _NAME in _PORTABLE and _FEATURES is None


def _features() -> str:
    if _FEATURES is not None:
        return _FEATURES
    present = llvm.get_host_cpu_features()
    if not IS_PORTABLE:
        return str(present.flatten())
    if lacking := [feature for feature in _PORTABLE[_NAME] if not present.get(feature)]:
        raise ValueError(
            f"NUMBA_CPU_NAME is {_NAME}, but this processor lacks {lacking[0]}; "
            "name a lower level, or generic"
        )
    return ",".join(f"+{feature}" for feature in _PORTABLE[_NAME])


def _cache_bytes(level: int, usual: int) -> int:
    if IS_PORTABLE:  # The sizes decide which kernels run.
        return usual
    try:
        for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
            holds_data = (cache / "type").read_text().strip() != "Instruction"
            if holds_data and int((cache / "level").read_text()) == level:
                return int((cache / "size").read_text().strip().removesuffix("K")) << 10 or usual
    except (OSError, ValueError):
        pass  # A wrong size costs speed, never a result.
    return usual


TRIPLE = llvm.get_process_triple()
CPU, FEATURES = _NAME or llvm.get_host_cpu_name(), _features()
IS_ARM = TRIPLE.startswith(("aarch64", "arm64"))


def has(feature: str) -> bool:
    """Whether the target has a feature, by LLVM's name for it."""
    return f"+{feature}" in FEATURES.split(",")


VECTOR_BYTES = 64 if has("avx512f") else 32 if has("avx") else 16
VECTOR_REGISTERS = 32 if has("avx512f") or IS_ARM else 16
IS_AVX2 = has("avx2") and not has("avx512f")  # Wide vectors, but no 64-bit product in them.
IS_INTEL_AVX512 = has("avx512f") and not CPU.startswith("znver")
LINE_BYTES = 64
L2_BYTES = _cache_bytes(2, 512 << 10)
L3_BYTES = _cache_bytes(3, 16 << 20)

# On Zen 4 a prefetch into L2 needs none of L1's few miss buffers, so hundreds can be under way.
# On Zen 3 it holds one, and too many stall the loads around them. Others are taken to be like it.
PREFETCHES_DEEPLY = CPU in ("znver4", "znver5")
# On Zen 5 a bare gather measures a tenth to a fifth quicker with prefetches straight into L1.
GATHERS_INTO_L1 = CPU == "znver5"
# On Ice Lake a prefetch into L2 gains a fifth on rows in memory, and loses as much on rows in L3.
HAS_FAR_PREFETCH = IS_INTEL_AVX512
