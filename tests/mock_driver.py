"""A CUDA driver for machines without one. NVRTC really compiles; g++'s build of the source runs."""

import contextlib
import ctypes
import hashlib
import subprocess
from unittest import mock

from longtail.backends.triton import cuda
from support import require_tool

_PRELUDE = """
#include <math.h>
#include <stdint.h>
#include <string.h>
#define __device__
#define __global__
#define __launch_bounds__(threads)
#define __syncthreads()
#define CAST(name, To, From) static To name(From x) { To y; memcpy(&y, &x, sizeof y); return y; }
typedef _Float16 half;
CAST(__half_as_ushort, uint16_t, half) CAST(__ushort_as_half, half, uint16_t)
CAST(__float_as_int, int32_t, float) CAST(__int_as_float, float, int32_t)
CAST(__float_as_uint, uint32_t, float) CAST(__uint_as_float, float, uint32_t)
static float __half2float(half x) { return x; }
static half __float2half_rn(float x) { return x; }
static struct { unsigned x; } gridDim, blockDim, blockIdx, threadIdx;
static int64_t clock64() { static int64_t now; return ++now; }
"""
_LAUNCHER = """
template <class... T> static void unpack(void (*kernel)(T...), void** at) {
    struct Call { Call(void (*kernel)(T...), T... values) { kernel(values...); } };
    Call{kernel, *(T*)*at++...};
}
extern "C" void launch(unsigned blocks, unsigned threads, void** parameters) {
    gridDim.x = blocks, blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x)
        for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) unpack(run, parameters);
}
"""
_built = {}


class _Driver:
    """Each call returns None, which counts as success."""

    def __init__(self, on, folder):
        self.on, self.folder, self.sources, self.modules, self.depth = on, folder, {}, [None], 0

    def cuDeviceGet(self, device, index):
        device._obj.value = index

    def cuDevicePrimaryCtxRetain(self, context, device):
        context._obj.value = 1

    def cuCtxPushCurrent_v2(self, context):
        assert context.value == 1
        self.depth += 1

    def cuCtxPopCurrent_v2(self, context):
        self.depth -= 1

    def cuModuleLoadData(self, module, cubin):
        assert self.depth == 1
        module._obj.value = len(self.modules)
        self.modules.append((cubin, self._build(self.sources[cubin])))

    def cuModuleGetFunction(self, function, module, name):
        assert b".text." + name + b"\0" in self.modules[module.value][0]
        function._obj.value = module.value

    def cuLaunchKernel(self, function, blocks, by, bz, threads, ty, tz, shared, stream, at, extra):
        assert (self.depth, stream.value) == (1, self.on.stream())
        assert blocks > 0
        assert 0 < threads <= 1024
        self.modules[function.value][1].launch(blocks, threads, at)

    def _build(self, source):
        if source not in _built:
            library = self.folder / f"{hashlib.sha256(source.encode()).hexdigest()}.so"
            flags = ["-x", "c++", "-w", "-ffp-contract=off", "-shared", "-fPIC", "-o"]
            text = _PRELUDE + source.replace("#include <cuda_fp16.h>", "") + _LAUNCHER
            subprocess.run(
                [require_tool("g++"), *flags, library, "-"], input=text.encode(), check=True
            )
            _built[source] = ctypes.CDLL(str(library))
        return _built[source]


@contextlib.contextmanager
def mock_driver(on, folder):
    driver, compile_cubin = _Driver(on, folder), cuda.compile_cubin

    def remembering(source, capability):
        cubin = compile_cubin(source, capability)
        driver.sources[cubin] = source
        return cubin

    with mock.patch.multiple(cuda, _driver=lambda: driver, compile_cubin=remembering):
        yield
    cuda._primary_context.cache_clear()
    assert driver.depth == 0
