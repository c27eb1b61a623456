// Ascend C's SIMT keywords and device functions, in terms of CUDA or of plain C++.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

#ifdef __CUDACC__

#include <cuda_fp16.h>

#define PLATFORM "CUDA, through stand-in headers"
#define COUNTER "clock64(), the multiprocessor's cycle counter"
#define __aicore__ __device__
#define clock() ((uint64_t)clock64())

#else

#define PLATFORM "the host, through stand-in headers: threads run one by one, with no warps"
#define __aicore__
#define __global__
#define __launch_bounds__(threads)

#ifdef __aarch64__
#define COUNTER "CNTVCT_EL0, Arm's virtual counter"
inline uint64_t read_counter() {
    uint64_t ticks;
    asm volatile("mrs %0, cntvct_el0" : "=r"(ticks) : : "memory");
    return ticks;
}
#else
#define COUNTER "RDTSC, the x86 time-stamp counter"
inline uint64_t read_counter() {
    uint32_t low, high;
    asm volatile("rdtsc" : "=a"(low), "=d"(high) : : "memory");
    return (uint64_t)high << 32 | low;
}
#endif
#define clock() read_counter()

struct Index {
    uint32_t x;
};
inline Index gridDim, blockDim, blockIdx, threadIdx;

#define LAUNCH(kernel, blocks, threads, stream, ...)                           \
    for (gridDim.x = blocks, blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) \
        for (blockDim.x = threads, threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) \
            kernel(__VA_ARGS__)

using half = _Float16;

template <typename To, typename From>
To same_bits(From value) {
    To result;
    memcpy(&result, &value, sizeof result);
    return result;
}

inline float __half2float(half x) { return (float)x; }
inline half __float2half_rn(float x) { return (half)x; }
inline uint16_t __half_as_ushort(half x) { return same_bits<uint16_t>(x); }
inline half __ushort_as_half(uint16_t x) { return same_bits<half>(x); }
inline int32_t __float_as_int(float x) { return same_bits<int32_t>(x); }
inline uint32_t __float_as_uint(float x) { return same_bits<uint32_t>(x); }
inline float __int_as_float(int32_t x) { return same_bits<float>(x); }
inline float __uint_as_float(uint32_t x) { return same_bits<float>(x); }

#endif
