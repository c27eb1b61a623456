"""CUDA C at run time: NVRTC compiles it, and the driver launches it on torch's current stream."""

import ctypes
import functools
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import torch

from longtail.backends.triton.accelerator import Accelerator


@functools.cache
def _nvrtc() -> Any:
    """The library that came with torch, else one from NVIDIA's wheels or the system."""
    major = (torch.version.cuda or "1[23]").partition(".")[0]
    for folder in sys.path:
        for path in sorted(Path(folder).glob(f"nvidia/*/lib/libnvrtc.so.{major}")):
            for builtins in path.parent.glob("libnvrtc-builtins.so.*"):
                ctypes.CDLL(str(builtins))  # NVRTC will ask for it by name alone.
            return ctypes.CDLL(str(path))
    try:
        return ctypes.CDLL(f"libnvrtc.so.{major}" if torch.version.cuda else "libnvrtc.so")
    except OSError:
        raise ImportError(
            "this function needs NVRTC on a GPU; install a CUDA build of torch, which brings it"
        ) from None


@functools.cache
def _driver() -> Any:
    return ctypes.CDLL("libcuda.so.1")


def compile_cubin(source: str, capability: int) -> bytes:
    nvrtc, program, size = _nvrtc(), c_void_p(), c_size_t()
    # Without contraction the results are the CPU's to the bit.
    options = (c_char_p * 2)(f"--gpu-architecture=sm_{capability}".encode(), b"--fmad=false")
    if status := nvrtc.nvrtcCreateProgram(byref(program), source.encode(), b"lt.cu", 0, None, None):
        raise RuntimeError(f"NVRTC cannot start: error {status}")
    try:
        failed = nvrtc.nvrtcCompileProgram(program, len(options), options)
        part = "ProgramLog" if failed else "CUBIN"
        getattr(nvrtc, f"nvrtcGet{part}Size")(program, byref(size))
        result = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{part}")(program, result)
    finally:
        nvrtc.nvrtcDestroyProgram(byref(program))
    if failed:
        raise RuntimeError(f"NVRTC cannot compile for sm_{capability}:\n{result.value.decode()}")
    return result.raw


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_driver(), name)(*arguments):
        message = c_char_p()
        _driver().cuGetErrorString(status, byref(message))
        raise RuntimeError(f"{name} failed with error {status}: {(message.value or b'').decode()}")


@functools.cache
def _primary_context(index: int) -> c_void_p:
    device, context = c_int(), c_void_p()
    _call("cuDeviceGet", byref(device), index)
    _call("cuDevicePrimaryCtxRetain", byref(context), device)
    return context


class Program:
    """One kernel, loaded for as long as the process lives. Its parameters all have 64 bits."""

    def __init__(self, on: Accelerator, source: str, name: str) -> None:
        self._on, self._function, module = on, c_void_p(), c_void_p()
        cubin = compile_cubin(source, on.capability())
        with self._context():
            _call("cuModuleLoadData", byref(module), cubin)
            _call("cuModuleGetFunction", byref(self._function), module, name.encode())

    @contextmanager
    def _context(self) -> Iterator[None]:
        """torch's context for the device. This thread may have another, or none yet."""
        _call("cuCtxPushCurrent_v2", _primary_context(self._on.device.index or 0))
        try:
            yield
        finally:
            _call("cuCtxPopCurrent_v2", byref(c_void_p()))

    def launch(self, blocks: int, threads: int, arguments: Sequence[torch.Tensor | int]) -> None:
        values = [a if isinstance(a, int) else a.data_ptr() for a in arguments]
        words = (ctypes.c_uint64 * len(values))(*values)
        first = ctypes.addressof(words)
        places = (c_void_p * len(values))(*range(first, first + 8 * len(values), 8))
        shape, stream = (blocks, 1, 1, threads, 1, 1), c_void_p(self._on.stream())
        with self._context():
            _call("cuLaunchKernel", self._function, *shape, 0, stream, places, None)
