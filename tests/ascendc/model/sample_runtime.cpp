// The ACL runtime of a stand-alone sample. Misuse ends the program, so that it shows even where
// the sample ignores a status.
#include "acl/acl.h"
#include "memory.h"

using namespace ascend_model;

namespace {

int architecture, vector_cores, live_allocations;
bool initialised, device_set;

// There is one stream; its handle is this struct's address.
struct {
    bool exists, busy;
} stream;

aclError require(bool condition, const char* call, const char* fault) {
    if (!condition) reject("%s: %s", call, fault);
    return ACL_SUCCESS;
}

void require_device(const char* call) { require(device_set, call, "no device is set"); }

void require_idle(const char* call) {
    require_device(call);
    require(!stream.busy, call, "a kernel may still be running: synchronise the stream first");
}

void require_stream(const char* call, aclrtStream handle) {
    require(stream.exists && handle == &stream, call, "unknown stream");
}

uint8_t* bytes_at(const void* pointer, size_t bytes, bool on_device) {
    uint64_t address = reinterpret_cast<uint64_t>(pointer);
    Allocation* allocation = allocation_near(address);
    require(on_device == (allocation != nullptr), "aclrtMemcpy", "a pointer does not fit the kind");
    if (!allocation) return reinterpret_cast<uint8_t*>(address);
    uint64_t offset = address - allocation->address, size = allocation->bytes.size;
    require(offset <= size && bytes <= size - offset, "aclrtMemcpy", "outside its allocation");
    return allocation->bytes.data + offset;
}

}  // namespace

bool ascend_model::choose_device(int chosen_architecture, int chosen_cores) {
    architecture = chosen_architecture;
    vector_cores = chosen_cores;
    return true;
}

void ascend_model::launch_on_stream(const Entry& entry, uint32_t blocks, void* handle,
                                    void* const* values) {
    require_stream(entry.name, handle);
    uint32_t cores = entry.kind == Kind::Vector ? vector_cores : vector_cores / 2;
    require(blocks >= 1 && blocks <= cores, entry.name, "the blocks do not fit the cores");
    launch = {architecture, &entry, blocks, {"", 0}};
    run(values);
    stream.busy = true;
}

aclError aclInit(const char*) {
    require(!initialised, __func__, "called twice");
    initialised = true;
    return ACL_SUCCESS;
}

aclError aclFinalize() {
    require(initialised && !device_set, __func__, "needs aclInit, and the device reset");
    initialised = false;
    return ACL_SUCCESS;
}

aclError aclrtSetDevice(int32_t device) {
    require(initialised, __func__, "called before aclInit");
    device_set = true;
    return require(device == 0, __func__, "unknown device");
}

aclError aclrtResetDevice(int32_t device) {
    require_idle(__func__);
    require(!stream.exists && !live_allocations, __func__, "a stream or an allocation is left");
    device_set = false;
    return require(device == 0, __func__, "unknown device");
}

aclError aclrtGetDeviceInfo(uint32_t device, aclrtDevAttr attribute, int64_t* value) {
    require(initialised && device == 0, __func__, "unknown device");
    switch (attribute) {
    case ACL_DEV_ATTR_VECTOR_CORE_NUM: *value = vector_cores; break;
    case ACL_DEV_ATTR_UBUF_PER_VECTOR_CORE: *value = architecture == 3510 ? 253952 : 196608; break;
    case ACL_DEV_ATTR_NPU_ARCH: *value = architecture; break;
    default: *value = vector_cores / 2;
    }
    return ACL_SUCCESS;
}

aclError aclrtCreateStream(aclrtStream* handle) {
    require_device(__func__);
    require(!stream.exists, __func__, "only one stream is modelled");
    stream.exists = true;
    *handle = &stream;
    return ACL_SUCCESS;
}

aclError aclrtDestroyStream(aclrtStream handle) {
    require_stream(__func__, handle);
    require_idle(__func__);
    stream.exists = false;
    return ACL_SUCCESS;
}

aclError aclrtSynchronizeStream(aclrtStream handle) {
    require_stream(__func__, handle);
    stream.busy = false;
    return ACL_SUCCESS;
}

aclError aclrtMalloc(void** pointer, size_t bytes, aclrtMemMallocPolicy) {
    require_device(__func__);
    require(bytes, __func__, "the size is 0");
    Allocation& allocation = allocate(bytes, 0);
    fill(allocation.bytes.data, &POISON, 4, bytes / 4);
    memcpy(allocation.bytes.data + bytes / 4 * 4, &POISON, bytes % 4);
    *pointer = reinterpret_cast<void*>(allocation.address);
    ++live_allocations;
    return ACL_SUCCESS;
}

aclError aclrtFree(void* pointer) {
    require_idle(__func__);
    uint64_t address = reinterpret_cast<uint64_t>(pointer);
    Allocation* allocation = allocation_near(address);
    require(allocation && allocation->address == address, __func__, "not from aclrtMalloc");
    release(*allocation);
    --live_allocations;
    return ACL_SUCCESS;
}

aclError aclrtMemcpy(void* dst, size_t room, const void* src, size_t bytes, aclrtMemcpyKind kind) {
    require_idle(__func__);
    require(bytes <= room, __func__, "the count exceeds the destination's size");
    bool both = kind == ACL_MEMCPY_DEVICE_TO_DEVICE;
    memcpy(bytes_at(dst, bytes, both || kind == ACL_MEMCPY_HOST_TO_DEVICE),
           bytes_at(src, bytes, both || kind == ACL_MEMCPY_DEVICE_TO_HOST), bytes);
    return ACL_SUCCESS;
}
