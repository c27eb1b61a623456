"""What differs between CUDA C, Ascend C and host C, and the helpers that emitted code calls."""

from collections.abc import Mapping
from dataclasses import dataclass
from string import Template

import numpy as np

from longtail.simt.tree import BOOL, F16, F32, Type

_NVRTC_TYPES = """\
#ifdef __CUDACC_RTC__  // NVRTC comes without headers.
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned int uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;
#else
#include <stdint.h>
#endif
"""
_NVRTC_HALF = """\
#ifdef __CUDACC_RTC__
struct half { uint16_t bits; };
__device__ inline half __ushort_as_half(uint16_t bits) { return half{bits}; }
__device__ inline uint16_t __half_as_ushort(half h) { return h.bits; }
__device__ inline float __half2float(half h) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h.bits));
    return x;
}
__device__ inline half __float2half_rn(float x) {
    half h;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h.bits) : "f"(x));
    return h;
}
#else
#include <cuda_fp16.h>
#endif
"""
_ASCEND_HEADERS = """\
#include <stdint.h>
#include "simt_api/asc_simt.h"
#include "simt_api/device_functions.h"
#include "simt_api/math_functions.h"
"""
_HOST_HEADERS = (
    "#include <math.h>\n#include <stdbool.h>\n#include <stdint.h>\n#include <string.h>\n"
)
_CUDA_ZERO = """\
// NVIDIA's compilers turn a choice of a literal 0 into a minimum, maximum or saturation, whose
// results differ for -0 and NaN. They cannot see through this one.
static __constant__ float {} = 0.0f;
"""
_ASCEND_COPYSIGN = """\
// CANN's copysignf takes -0 for positive.
return __uint_as_float((__float_as_uint(a) & 0x7fffffffu) | (__float_as_uint(b) & 0x80000000u));
"""
# How each target spells what threads do together, and the header that declares it.
_CUDA_INTRINSICS = {
    "all": ("__all_sync(__activemask(), {})", ""),
    "least": ("atomicMin((long long*){}, {})", ""),
    "add": ("atomicAdd({}, {})", ""),
    "barrier": ("__syncthreads()", ""),
    "shared": ("__shared__", ""),
}
_ASCEND_INTRINSICS = {
    "all": ("asc_all({})", '#include "simt_api/device_warp_functions.h"\n'),
    "least": ("asc_atomic_min({}, {})", '#include "simt_api/device_atomic_functions.h"\n'),
    "add": ("asc_atomic_add({}, {})", '#include "simt_api/device_atomic_functions.h"\n'),
    "barrier": ("asc_syncthreads()", '#include "simt_api/device_sync_functions.h"\n'),
    "shared": ("__ubuf__", ""),
}


@dataclass(frozen=True)
class _Target:
    notice: str
    headers: str
    half_headers: str
    function: str  # what goes before a function
    table: str  # and before a table
    kernel: str  # and before the kernel; empty on the host
    intrinsics: Mapping[str, tuple[str, str]]
    zero: str = ""  # the definition of a zero that the compiler cannot read, if it needs one
    copysign: str = ""  # the body of a function to replace `copysignf`, if that is inexact


TARGETS = {
    "cuda": _Target(
        "Compile with --fmad=false to get the CPU's bits.",
        _NVRTC_TYPES,
        _NVRTC_HALF,
        "__device__ inline",
        "static const",
        'extern "C" __global__',
        _CUDA_INTRINSICS,
        zero=_CUDA_ZERO,
    ),
    "ascend": _Target(
        "For dav-3510; not executed on Ascend. Use --cce-use-fast-math=false for exact / and sqrt.",
        _ASCEND_HEADERS,
        '#include "simt_api/asc_fp16.h"\n',
        "__aicore__ inline",
        "static constexpr",
        "__global__ __launch_bounds__(1024)",
        _ASCEND_INTRINSICS,
        copysign=_ASCEND_COPYSIGN,
    ),
    "c": _Target(
        "Compile with -ffp-contract=off to get the SIMD code's bits.",
        _HOST_HEADERS,
        "typedef _Float16 half;\n",
        "static inline",
        "static const",
        "",
        {"least": ("*{} = {}", "")},  # One thread, which goes in order.
    ),
}

# Both devices spell these alike. Keys are (operation, from, to).
DEVICE_CASTS = {
    ("convert", "float16", "float32"): "__half2float",
    ("convert", "float32", "float16"): "__float2half_rn",
    ("view", "float16", "uint16"): "__half_as_ushort",
    ("view", "uint16", "float16"): "__ushort_as_half",
    ("view", "float32", "int32"): "__float_as_int",
    ("view", "int32", "float32"): "__int_as_float",
    ("view", "float32", "uint32"): "__float_as_uint",
    ("view", "uint32", "float32"): "__uint_as_float",
}

# Where C leaves a case undefined, or differs from NumPy. $T is the type and $U its unsigned twin.
_SIGNED = {
    "+": ("add", "return ($T)(($U)a + ($U)b);"),
    "-": ("subtract", "return ($T)(($U)a - ($U)b);"),
    "*": ("multiply", "return ($T)(($U)a * ($U)b);"),
    "neg": ("negate", "return ($T)(0 - ($U)a);"),
    "abs": ("abs", "return a < 0 ? ($T)(0 - ($U)a) : a;"),
    "<<": ("shift_left", "return ($U)b < $BITS ? ($T)(($U)a << b) : 0;"),
    ">>": ("shift_right", "return a >> (($U)b < $BITS ? b : $BITS - 1);"),
    "//": (
        "floor_divide",
        "if (b == 0) return 0;\nif (b == -1) return ($T)(0 - ($U)a);\n"
        "return a / b - (a % b != 0 && (a ^ b) < 0);",
    ),
    "%": (
        "remainder",
        "if (b == 0 || b == -1) return 0;\nreturn a % b + (a % b != 0 && (a ^ b) < 0 ? b : 0);",
    ),
}
_UNSIGNED = {
    "<<": ("shift_left", "return b < $BITS ? a << b : 0;"),
    ">>": ("shift_right", "return b < $BITS ? a >> b : 0;"),
    "//": ("floor_divide", "return b == 0 ? 0 : a / b;"),
    "%": ("remainder", "return b == 0 ? 0 : a % b;"),
}
_ANY = {"min": ("min", "return b < a ? b : a;"), "max": ("max", "return b > a ? b : a;")}


def type_name(type: Type) -> str:
    return {BOOL: "bool", F16: "half", F32: "float"}.get(type, f"{type}_t")


def arithmetic_helper(operation: str, type: Type) -> tuple[str, str] | None:
    """The name and body of the function that stands in for an operator, if one must."""
    helpers = {**_ANY, **{"i": _SIGNED, "u": _UNSIGNED}.get(type.kind, {})}
    if operation not in helpers:
        return None
    name, body = helpers[operation]
    bits = 8 * type.itemsize
    return f"{name}_{type}", Template(body).substitute(
        T=type_name(type), U=f"uint{bits}_t", BITS=bits
    )


def saturating_body(target: Type, lowest: str, highest: str) -> str:
    limits = np.iinfo(target)
    return (
        f"if (isnan(a)) return 0;\nif (a <= {limits.min}.0f) return {lowest};\n"
        f"return a >= {limits.max + 1}.0f ? {highest} : ({type_name(target)})a;"
    )
