// The few AscendCL calls that the sample makes, in terms of CUDA's runtime or of plain C++.
#pragma once

#include <stdlib.h>
#include <string.h>

#include <chrono>

using aclError = int;
constexpr aclError ACL_SUCCESS = 0;
enum aclrtMemMallocPolicy { ACL_MEM_MALLOC_HUGE_FIRST };
enum aclrtMemcpyKind { ACL_MEMCPY_HOST_TO_DEVICE, ACL_MEMCPY_DEVICE_TO_HOST };

inline aclError aclInit(const char*) { return ACL_SUCCESS; }
inline aclError aclFinalize() { return ACL_SUCCESS; }

#ifdef __CUDACC__

using aclrtStream = cudaStream_t;
using aclrtEvent = cudaEvent_t;

inline aclError aclrtSetDevice(int device) { return cudaSetDevice(device); }
inline aclError aclrtResetDevice(int) { return cudaDeviceReset(); }
inline aclError aclrtCreateStream(aclrtStream* stream) { return cudaStreamCreate(stream); }
inline aclError aclrtDestroyStream(aclrtStream stream) { return cudaStreamDestroy(stream); }
inline aclError aclrtSynchronizeStream(aclrtStream stream) {
    const cudaError_t launch = cudaGetLastError();
    return launch ? launch : cudaStreamSynchronize(stream);
}
inline aclError aclrtMalloc(void** memory, size_t size, aclrtMemMallocPolicy) {
    return cudaMalloc(memory, size);
}
inline aclError aclrtFree(void* memory) { return cudaFree(memory); }
inline aclError aclrtMemcpy(void* to, size_t room, const void* from, size_t size, aclrtMemcpyKind) {
    return size > room ? cudaErrorInvalidValue : cudaMemcpy(to, from, size, cudaMemcpyDefault);
}
inline aclError aclrtCreateEvent(aclrtEvent* event) { return cudaEventCreate(event); }
inline aclError aclrtDestroyEvent(aclrtEvent event) { return cudaEventDestroy(event); }
inline aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream) {
    return cudaEventRecord(event, stream);
}
inline aclError aclrtEventElapsedTime(float* milliseconds, aclrtEvent start, aclrtEvent end) {
    return cudaEventElapsedTime(milliseconds, start, end);
}

#else

using aclrtStream = void*;
using aclrtEvent = std::chrono::steady_clock::time_point*;

inline aclError aclrtSetDevice(int) { return ACL_SUCCESS; }
inline aclError aclrtResetDevice(int) { return ACL_SUCCESS; }
inline aclError aclrtCreateStream(aclrtStream*) { return ACL_SUCCESS; }
inline aclError aclrtDestroyStream(aclrtStream) { return ACL_SUCCESS; }
inline aclError aclrtSynchronizeStream(aclrtStream) { return ACL_SUCCESS; }
inline aclError aclrtMalloc(void** memory, size_t size, aclrtMemMallocPolicy) {
    *memory = malloc(size);
    return *memory == nullptr;
}
inline aclError aclrtFree(void* memory) {
    free(memory);
    return ACL_SUCCESS;
}
inline aclError aclrtMemcpy(void* to, size_t room, const void* from, size_t size, aclrtMemcpyKind) {
    if (size > room) return 1;
    memcpy(to, from, size);
    return ACL_SUCCESS;
}
inline aclError aclrtCreateEvent(aclrtEvent* event) {
    *event = new std::chrono::steady_clock::time_point;
    return ACL_SUCCESS;
}
inline aclError aclrtDestroyEvent(aclrtEvent event) {
    delete event;
    return ACL_SUCCESS;
}
inline aclError aclrtRecordEvent(aclrtEvent event, aclrtStream) {
    *event = std::chrono::steady_clock::now();
    return ACL_SUCCESS;
}
inline aclError aclrtEventElapsedTime(float* milliseconds, aclrtEvent start, aclrtEvent end) {
    *milliseconds = std::chrono::duration<float, std::milli>(*end - *start).count();
    return ACL_SUCCESS;
}

#endif
