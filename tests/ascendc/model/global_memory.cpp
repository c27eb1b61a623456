#include "memory.h"

namespace ascend_model {
namespace {

// Each allocation sits in the middle of its own slot, above every address of the host's.
constexpr int SLOT_BITS = 40;
constexpr uint64_t FIRST_SLOT = 1 << 17;

std::vector<Allocation*> allocations;

struct Place {
    Allocation& allocation;
    uint64_t first;
};

Place locate(const Global& view, uint64_t offset, uint64_t bytes) {
    if (!view.base) reject("the global tensor is null or was never bound");
    Allocation* allocation = allocation_near(view.base);
    if (!allocation) reject("the global tensor lies outside every allocation");
    uint64_t width = size_of(view.type);
    if (view.base % width) reject("the global tensor is misaligned for %s", name_of(view.type));

    __int128 from_base = __int128(int64_t(view.index)) * width + int64_t(offset);
    __int128 first = from_base + int64_t(view.base - allocation->address);
    if (first < 0 || first + bytes > allocation->bytes.size) {
        reject("GM access outside its allocation: bytes %ld to %ld of %lu", int64_t(first),
               int64_t(first + bytes), allocation->bytes.size);
    }
    if (from_base + bytes > __int128(view.elements) * width) {
        reject("GM access exceeds the %lu elements given to SetGlobalBuffer", view.elements);
    }
    return {*allocation, uint64_t(first)};
}

void check_not_poison(const Allocation& allocation, uint64_t first, uint64_t bytes) {
    int64_t word = first - (allocation.address + first) % 4;
    if (word < 0) word += 4;
    for (uint64_t at = word; at < first + bytes && at + 4 <= allocation.bytes.size; at += 4) {
        if (load<uint32_t>(allocation.bytes.data + at) == POISON) {
            reject("reads byte %lu of a GM allocation, which was never written", at);
        }
    }
}

}  // namespace

Allocation& allocate(uint64_t bytes, uint64_t misalignment) {
    uint64_t middle = (2 * (FIRST_SLOT + allocations.size()) + 1) << (SLOT_BITS - 1);
    allocations.push_back(new Allocation(middle + misalignment, bytes));
    return *allocations.back();
}

Allocation* allocation_near(uint64_t address) {
    uint64_t slot = (address >> SLOT_BITS) - FIRST_SLOT;
    return slot < allocations.size() ? allocations[slot] : nullptr;
}

void release(Allocation& allocation) {
    allocations[(allocation.address >> SLOT_BITS) - FIRST_SLOT] = nullptr;
    delete &allocation;
}

void forget_global_accesses() {
    for (Allocation* allocation : allocations) {
        if (allocation) allocation->history = {};
    }
}

const uint8_t* read_global(const Global& view, uint64_t offset, uint64_t bytes) {
    auto [allocation, first] = locate(view, offset, bytes);
    allocation.history.read(first, first + bytes);
    if (core->pipe == PIPE_S && allocation.history.was_written(first)) {
        reject("this launch wrote the element, and the scalar cache may hold a stale copy");
    }
    check_not_poison(allocation, first, bytes);
    launch.counts.bytes_in += bytes;
    return allocation.bytes.data + first;
}

uint8_t* write_global(const Global& view, uint64_t offset, uint64_t bytes) {
    auto [allocation, first] = locate(view, offset, bytes);
    allocation.history.write(first, first + bytes);
    launch.counts.bytes_out += bytes;
    return allocation.bytes.data + first;
}

}  // namespace ascend_model
