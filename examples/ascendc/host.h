// The host's side of both samples: a device, its memory and a timer.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "acl/acl.h"

#define SUCCEED(call)                                                      \
    do {                                                                   \
        if (int status = (call)) {                                         \
            std::fprintf(stderr, "%s failed: error %d\n", #call, status);  \
            std::exit(2);                                                  \
        }                                                                  \
    } while (false)

class Npu {
public:
    aclrtStream stream = nullptr;
    int64_t vectorCores = 0;

    Npu()
    {
        SUCCEED(aclInit(nullptr));
        SUCCEED(aclrtSetDevice(0));
        SUCCEED(aclrtCreateStream(&stream));
        SUCCEED(aclrtGetDeviceInfo(0, ACL_DEV_ATTR_VECTOR_CORE_NUM, &vectorCores));
    }

    ~Npu()
    {
        for (void* memory : owned_) SUCCEED(aclrtFree(memory));
        SUCCEED(aclrtDestroyStream(stream));
        SUCCEED(aclrtResetDevice(0));
        SUCCEED(aclFinalize());
    }

    uint8_t* Allocate(size_t bytes)
    {
        SUCCEED(aclrtMalloc(&owned_.emplace_back(), bytes, ACL_MEM_MALLOC_HUGE_FIRST));
        return static_cast<uint8_t*>(owned_.back());
    }

    template <typename T>
    uint8_t* Upload(const std::vector<T>& values)
    {
        size_t bytes = values.size() * sizeof(T);
        uint8_t* memory = Allocate(bytes);
        SUCCEED(aclrtMemcpy(memory, bytes, values.data(), bytes, ACL_MEMCPY_HOST_TO_DEVICE));
        return memory;
    }

    template <typename T>
    std::vector<T> Download(uint8_t* memory, size_t count)
    {
        std::vector<T> values(count);
        size_t bytes = count * sizeof(T);
        SUCCEED(aclrtMemcpy(values.data(), bytes, memory, bytes, ACL_MEMCPY_DEVICE_TO_HOST));
        return values;
    }

    // The mean of `repeats` runs, by the host's clock, after one that is not timed.
    template <typename Launch>
    double Microseconds(int repeats, Launch launch)
    {
        launch();
        SUCCEED(aclrtSynchronizeStream(stream));
        auto began = std::chrono::steady_clock::now();
        for (int i = 0; i < repeats; ++i) launch();
        SUCCEED(aclrtSynchronizeStream(stream));
        std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - began;
        return took.count() / repeats;
    }

private:
    std::vector<void*> owned_;
};

// A positive whole number from the command line.
inline int64_t Argument(int argc, char** argv, int place, int64_t otherwise)
{
    if (place >= argc) return otherwise;
    char* end = nullptr;
    int64_t value = std::strtoll(argv[place], &end, 10);
    if (*end != '\0' || value <= 0 || value > INT32_MAX) {
        std::fprintf(stderr, "%s is no number from 1 to %d\n", argv[place], INT32_MAX);
        std::exit(2);
    }
    return value;
}

inline int Report(const char* work, int64_t size, int64_t wrong, double microseconds)
{
    std::printf("%s: %lld %s, %lld wrong, %.1f us\n", wrong == 0 ? "PASS" : "FAIL",
                static_cast<long long>(size), work, static_cast<long long>(wrong), microseconds);
    return wrong == 0 ? 0 : 1;
}
