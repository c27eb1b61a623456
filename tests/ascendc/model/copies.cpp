// Scalar access, and copies between GM and UB.
#include "memory.h"

namespace ascend_model {
namespace {

// Says whether there is anything to copy.
bool issue_copy(Site site, pipe_t pipe, Type type, const WideBlockCopy& blocks) {
    issue(site, "DataCopyPad", pipe);
    if (!core->vector) reject("this kind of core lacks UB");
    check_range("blockCount", blocks.blockCount, 0, 4095);
    check_range("blockLen", blocks.blockLen, 0, 2097151);
    if (on_950()) {
        constexpr int64_t in_gm = (int64_t(1) << 40) - 1, in_ub = 65535;
        bool inward = pipe == PIPE_MTE2;
        int64_t lowest = inward ? -int64_t(blocks.blockLen) : 0;
        check_range("srcStride", blocks.srcStride, lowest, inward ? in_gm : in_ub);
        check_range("dstStride", blocks.dstStride, 0, inward ? in_ub : in_gm);
    }
    check_range("rsv", blocks.rsv, 0, 0);
    if (blocks.blockLen % size_of(type)) reject("blockLen is not whole elements");
    ++launch.counts.copies;
    return blocks.blockCount && blocks.blockLen;
}

}  // namespace

void get_value(Site site, const Local& view, void* value) {
    issue(site, "GetValue", PIPE_S);
    if (!core->vector) reject("this kind of core lacks UB");
    uint64_t width = size_of(view.type);
    memcpy(value, Operand("the element", view, Memory::UB, width).read(0, width), width);
}

void set_value(Site site, const Local& view, const void* value) {
    issue(site, "SetValue", PIPE_S);
    if (!core->vector) reject("this kind of core lacks UB");
    uint64_t width = size_of(view.type);
    memcpy(Operand("the element", view, Memory::UB, width).write(0, width), value, width);
}

void get_value(Site site, const Global& view, void* value) {
    issue(site, "GetValue", PIPE_S);
    memcpy(value, read_global(view, 0, size_of(view.type)), size_of(view.type));
}

void copy_in(Site site, const Local& dst, const Global& src, const WideBlockCopy& blocks,
             const Padding& padding) {
    if (!issue_copy(site, PIPE_MTE2, dst.type, blocks)) return;
    uint64_t width = size_of(dst.type), length = blocks.blockLen;
    check_range("leftPadding", padding.left, 0, BLOCK / width);
    check_range("rightPadding", padding.right, 0, BLOCK / width);
    if (width == 8) check_range("a 64-bit paddingValue", load<int64_t>(padding.value), 0, 0);
    uint64_t left = padding.left * width;
    uint64_t padded = round_up(left + length + padding.right * width, BLOCK);
    // With no padding on either side, the rest of the block is junk whatever isPad says.
    bool filled = padding.filled && (padding.left || padding.right);

    Operand out("dst", dst, Memory::UB);
    if (out.buffer.scratch && !on_950()) reject("the 910B documents no path from GM to VECCALC");
    for (uint64_t block = 0; block < blocks.blockCount; ++block) {
        const uint8_t* from = read_global(src, block * (length + blocks.srcStride), length);
        uint64_t at = block * (padded + blocks.dstStride * BLOCK);
        uint8_t* to = out.clobber(at, padded);
        if (filled) fill(to, padding.value, width, padded / width);
        memcpy(to + left, from, length);
        filled ? out.mark_written(at, padded) : out.mark_written(at + left, length);
    }
}

void copy_out(Site site, const Global& dst, const Local& src, const WideBlockCopy& blocks) {
    if (!issue_copy(site, PIPE_MTE3, src.type, blocks)) return;
    uint64_t length = blocks.blockLen, pitch = round_up(length, BLOCK) + blocks.srcStride * BLOCK;
    Operand in("src", src, Memory::UB);
    if (in.buffer.scratch) reject("no path from VECCALC to GM is documented");
    for (uint64_t block = 0; block < blocks.blockCount; ++block) {
        const uint8_t* from = in.read(block * pitch, length);
        memcpy(write_global(dst, block * (length + blocks.dstStride), length), from, length);
    }
}

}  // namespace ascend_model
