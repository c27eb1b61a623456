// Local buffers and global allocations, and checked access to them.
#pragma once

#include "history.h"
#include "numbers.h"

namespace ascend_model {

constexpr uint32_t POISON = 0xFFA5FFA5;

enum class Memory { UB, L1, L0A, L0B, L0C, BiasTable };
const char* memory_name(Memory);

// An array on the heap. Unlike a vector of bytes, it is filled in one call under sanitizers.
class Bytes {
public:
    explicit Bytes(uint64_t size) : data(new uint8_t[size]), size(size) {}
    Bytes(const Bytes&) = delete;
    ~Bytes() { delete[] data; }
    uint8_t* const data;
    const uint64_t size;
};

struct Buffer {
    enum class State { Free, Held, Queued };

    Buffer(Memory memory, uint64_t address, uint64_t size)
        : memory(memory), address(address), bytes(size), written(size) {
        forget_contents();
    }
    void forget_contents() { memset(written.data, 0, written.size); }

    Memory memory;
    uint64_t address;
    Bytes bytes, written;
    History history;

    bool scratch = false;  // A TBuf, at VECCALC.
    State state = State::Held;
    int lease = 0;
    Site site{};     // Of the last queue call.
    int event = -1;  // The id of the flag that the last EnQue or FreeTensor set.
};

Buffer& buffer_of(const Local&);  // queues.cpp

// A local tensor as an operand of the instruction being issued. Offsets are in bytes.
class Operand {
public:
    Operand(const char* name, const Local&, Memory, uint64_t alignment = BLOCK);

    const uint8_t* read(uint64_t offset, uint64_t bytes) const;
    uint8_t* write(uint64_t offset, uint64_t bytes) const;

    // For instructions that carry junk along: these check bounds and order, but not contents.
    const uint8_t* touch(uint64_t offset, uint64_t bytes) const;
    uint8_t* clobber(uint64_t offset, uint64_t bytes) const;
    void check_written(uint64_t offset, uint64_t bytes) const;
    void mark_written(uint64_t offset, uint64_t bytes) const;
    // Copies bytes already touched to bytes already clobbered; junk stays junk.
    void carry(uint64_t offset, const Operand& from, uint64_t from_offset, uint64_t bytes) const;

    void check_bounds(uint64_t offset, uint64_t bytes) const;
    bool overlaps(uint64_t bytes, const Operand& other, uint64_t other_bytes) const;

    const char* name;
    Buffer& buffer;
    uint64_t start;
};

// Kernels get addresses that the host cannot follow, far apart, so that no stray index lands in
// another allocation and no access goes round the checks.
struct Allocation {
    Allocation(uint64_t address, uint64_t size) : address(address), bytes(size) {}
    uint64_t address;
    Bytes bytes;
    History history;
};

Allocation& allocate(uint64_t bytes, uint64_t misalignment);
Allocation* allocation_near(uint64_t address);
void release(Allocation&);
void forget_global_accesses();

// Offsets are in bytes from the tensor's start.
const uint8_t* read_global(const Global&, uint64_t offset, uint64_t bytes);
uint8_t* write_global(const Global&, uint64_t offset, uint64_t bytes);

// What every instruction of the vector unit does first; says whether there is work (vector.cpp).
bool issue_vector(Site, const char* call, Type, Types on_910b, Types added_on_950, int64_t count);
void check_same_or_apart(const Operand& dst, uint64_t dst_bytes, const Operand& src,
                         uint64_t src_bytes);

}  // namespace ascend_model
