#include "memory.h"

namespace ascend_model {

const char* memory_name(Memory memory) {
    static const char* const names[] = {"UB", "L1", "L0A", "L0B", "L0C", "the bias table"};
    return names[int(memory)];
}

Operand::Operand(const char* name, const Local& view, Memory memory, uint64_t alignment)
    : name(name), buffer(buffer_of(view)), start(view.offset) {
    if (buffer.memory != memory) {
        reject("%s is in %s, and must be in %s", name, memory_name(buffer.memory),
               memory_name(memory));
    }
    if ((buffer.address + start) % alignment) {
        reject("%s is misaligned: byte %lu of %s is no multiple of %lu", name,
               buffer.address + start, memory_name(memory), alignment);
    }
}

void Operand::check_bounds(uint64_t offset, uint64_t bytes) const {
    uint64_t first = start + offset, size = buffer.bytes.size;
    if (first > size || bytes > size - first) {
        reject("%s exceeds its buffer: bytes %ld to %ld of %lu", name, first, first + bytes, size);
    }
}

void Operand::check_written(uint64_t offset, uint64_t bytes) const {
    const uint8_t* marks = buffer.written.data;
    if (const void* gap = memchr(marks + start + offset, 0, bytes)) {
        reject("%s reads byte %ld of its buffer, which was never written", name,
               static_cast<const uint8_t*>(gap) - marks);
    }
}

void Operand::mark_written(uint64_t offset, uint64_t bytes) const {
    memset(buffer.written.data + start + offset, 1, bytes);
}

const uint8_t* Operand::touch(uint64_t offset, uint64_t bytes) const {
    check_bounds(offset, bytes);
    buffer.history.read(start + offset, start + offset + bytes);
    return buffer.bytes.data + start + offset;
}

uint8_t* Operand::clobber(uint64_t offset, uint64_t bytes) const {
    check_bounds(offset, bytes);
    buffer.history.write(start + offset, start + offset + bytes);
    memset(buffer.written.data + start + offset, 0, bytes);
    return buffer.bytes.data + start + offset;
}

const uint8_t* Operand::read(uint64_t offset, uint64_t bytes) const {
    const uint8_t* data = touch(offset, bytes);
    check_written(offset, bytes);
    return data;
}

uint8_t* Operand::write(uint64_t offset, uint64_t bytes) const {
    uint8_t* data = clobber(offset, bytes);
    mark_written(offset, bytes);
    return data;
}

void Operand::carry(uint64_t offset, const Operand& from, uint64_t from_offset,
                    uint64_t bytes) const {
    uint64_t to = start + offset, source = from.start + from_offset;
    memcpy(buffer.bytes.data + to, from.buffer.bytes.data + source, bytes);
    memcpy(buffer.written.data + to, from.buffer.written.data + source, bytes);
}

bool Operand::overlaps(uint64_t bytes, const Operand& other, uint64_t other_bytes) const {
    return &buffer == &other.buffer && start < other.start + other_bytes &&
           other.start < start + bytes;
}

}  // namespace ascend_model
