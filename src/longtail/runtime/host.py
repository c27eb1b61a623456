"""The processor that kernels are compiled for."""

import os
from pathlib import Path

import llvmlite.binding as llvm


def _target() -> tuple[str, str]:
    # Numba's two variables hold both compilers to the same, possibly older, processor.
    name, features = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        features = "" if name == "generic" else llvm.get_host_cpu_features().flatten()
    return name or llvm.get_host_cpu_name(), features


def _cache_bytes(level: int, usual: int) -> int:
    try:
        for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
            holds_data = (cache / "type").read_text().strip() != "Instruction"
            if holds_data and int((cache / "level").read_text()) == level:
                return int((cache / "size").read_text().strip().removesuffix("K")) << 10 or usual
    except (OSError, ValueError):
        pass  # A wrong size costs speed, never a result.
    return usual


TRIPLE = llvm.get_process_triple()
CPU, FEATURES = _target()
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
