"""A CUDA driver for machines without one, below the real `cuda.core` and `cuda.bindings`.

NVRTC really compiles, and g++'s build of the same source runs, on `host_threads`. torch and Triton
must not take the machine for one with a GPU, so this library is for `cuda.bindings` alone.
"""

import contextlib
import ctypes
import functools
import threading
import traceback
from ctypes import POINTER, c_char_p, c_int, c_uint, c_void_p
from importlib.util import find_spec
from types import SimpleNamespace
from unittest import mock

import torch

from host_threads import HostKernel, build
from longtail.backends.triton import cuda

_ENTRY = """
extern "C" {
void* (*find)(const char*);
int succeed() { return 0; }
int unsupported() { return 801; }
int cuGetProcAddress_v2(const char* name, void** found) { return *found = find(name), 0; }
}
"""
# Those that may be called as the interpreter ends are answered in C.
_HARMLESS = ("cuInit", "cuLibraryUnload", "cuDevicePrimaryCtxRelease")
_LOADER = "cuda.bindings._internal.driver"
_DEVICES, _FIRST_CONTEXT, _FAILURE = 2, 0x1000, 999


class _Shape(ctypes.Structure):
    """The start of `CUlaunchConfig`."""

    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared", c_uint),
        ("stream", c_void_p),
    )


class _Calls:
    """The driver's functions, with their C types. Any other one fails as unsupported."""

    def __init__(self):
        self.on = self.folder = None
        self.thread, self.libraries, self.kernels = threading.local(), [None], [None]

    def cuDriverGetVersion(self, version: POINTER(c_int)):
        version[0] = 13000

    def cuGetErrorName(self, error: c_int, text: POINTER(c_char_p)):
        text[0] = b"the mock driver refused a call"

    cuGetErrorString = cuGetErrorName

    def cuDeviceGetCount(self, count: POINTER(c_int)):
        count[0] = _DEVICES

    def cuDevicePrimaryCtxRetain(self, context: POINTER(c_void_p), device: c_int):
        context[0] = _FIRST_CONTEXT + device

    def cuCtxSetCurrent(self, context: c_void_p):
        self.thread.context = context

    def cuCtxGetCurrent(self, context: POINTER(c_void_p)):
        context[0] = getattr(self.thread, "context", None)

    def cuLibraryLoadData(self, library: POINTER(c_void_p), code: c_void_p):
        source, cubin = self.thread.compiled
        assert ctypes.string_at(code, len(cubin)) == cubin
        self.libraries.append((source, cubin))
        library[0] = len(self.libraries) - 1

    def cuLibraryGetKernel(self, kernel: POINTER(c_void_p), library: c_void_p, name: c_char_p):
        source, cubin = self.libraries[library]
        assert b".text." + name + b"\0" in cubin
        self.kernels.append(HostKernel("cuda", source, name.decode(), self.folder))
        kernel[0] = len(self.kernels) - 1

    def cuLaunchKernelEx(self, launch: POINTER(_Shape), kernel: c_void_p, parameters: c_void_p):
        (blocks, *grid), (threads, *block) = launch[0].grid, launch[0].block
        assert self.thread.context == _FIRST_CONTEXT + self.on.index
        assert (launch[0].stream or 0) == self.on.stream()
        assert (0 < blocks < 2**31, 0 < threads <= 1024, grid + block) == (True, True, [1] * 4)
        self.kernels[kernel].launch(blocks, threads, parameters)


@functools.cache
def _callback(name):
    """An exception cannot cross C, so it is printed and becomes the driver's error."""
    function = getattr(_calls, name)

    def call(*arguments):
        try:
            function(*arguments)
        except Exception:
            traceback.print_exc()
            return _FAILURE
        return 0

    return ctypes.CFUNCTYPE(c_int, *function.__annotations__.values())(call)


def _install(folder):
    """For good: `cuda.bindings` looks its functions up once."""
    from cuda.bindings import driver

    # An early `cuda.bindings` asks for the driver by name, and gets a loaded library of that name.
    # So would torch, which looks only once.
    has_loader = find_spec(_LOADER) is not None
    torch.cuda.is_available()
    library = build(_ENTRY, folder, *([] if has_loader else ["-Wl,-soname,libcuda.so.1"]))

    @ctypes.CFUNCTYPE(c_void_p, c_char_p)
    def find(symbol):
        name = symbol.decode()
        otherwise = library.succeed if name in _HARMLESS else library.unsupported
        return ctypes.cast(_callback(name) if hasattr(_calls, name) else otherwise, c_void_p).value

    c_void_p.in_dll(library, "find").value = ctypes.cast(find, c_void_p).value
    loaded = SimpleNamespace(_handle_uint=library._handle)
    loading = mock.patch(f"{_LOADER}.load_nvidia_dynamic_lib", return_value=loaded)
    with loading if has_loader else contextlib.nullcontext():
        driver.cuInit(0)
    assert _callback.cache_info().currsize, "cuda.bindings has already loaded a real driver"


_calls = _Calls()


@contextlib.contextmanager
def mock_driver(on, folder):
    """Launches must be on the device and the stream of `on`. Host builds go into `folder`."""
    if not _callback.cache_info().currsize:
        _install(folder)
    compile_cubin = cuda.compile_cubin

    def remembering(source, capability):
        _calls.thread.compiled = source, compile_cubin(source, capability)
        return _calls.thread.compiled[1]

    with (
        mock.patch.multiple(_calls, on=on, folder=folder),
        mock.patch.object(cuda, "compile_cubin", remembering),
        mock.patch.object(torch.cuda, "is_current_stream_capturing", return_value=False),
    ):
        yield
