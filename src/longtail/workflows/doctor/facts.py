"""The software and hardware that longtail finds."""

import contextlib
import platform
import sys
from importlib import metadata
from typing import Any

import longtail
from longtail._limits import cpu_quota
from longtail.runtime import cache, dispatch, get_num_threads, host
from longtail.runtime.capacity import describe_memory

_PACKAGES = (
    "numpy", "numba", "llvmlite", "pyarrow", "scipy", "safetensors",
    "torch", "torch-npu", "triton", "triton-ascend", "cuda-core", "cuda-bindings",
)  # fmt: skip


def facts() -> dict[str, str]:
    versions = [f"longtail {longtail.__version__}", f"Python {platform.python_version()}"]
    for name in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    devices = ["cpu", *map(_describe_device, dispatch.accelerators())]  # Loads torch, if it can.
    if (torch := sys.modules.get("torch")) and torch.version.cuda:
        versions.append(f"torch's CUDA {torch.version.cuda}")
    quota = f", under a CPU quota of {cpu_quota()}" if cpu_quota() else ""
    return {
        "Versions": ", ".join(versions),
        "Vector unit": f"{host.CPU}, {host.VECTOR_REGISTERS} registers of "
        f"{8 * host.VECTOR_BYTES} bits",
        "Threads": f"{get_num_threads()}{quota}",
        "Memory": describe_memory(),
        "CPU caches": f"{host.L2_BYTES >> 10:,} KiB L2, {host.L3_BYTES >> 10:,} KiB L3",
        "Kernel cache": _describe_cache(),
        "Devices": ", ".join(devices),
    }


def _describe_cache() -> str:
    sizes = []
    for path in cache.directory().glob("kernels-*/*.o"):
        with contextlib.suppress(OSError):  # Another process may be tidying up.
            sizes.append(path.stat().st_size)
    return f"{cache.directory()}, {len(sizes):,} kernels, {sum(sizes) / 1e6:.1f} MB"


def _describe_device(name: str) -> str:
    try:
        on: Any = dispatch.backend_named(name)
    except (ImportError, ValueError) as error:
        return f"{name} (unusable: {error})"
    return f"{name} ({on.model})"
