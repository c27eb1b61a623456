// Instructions that pick elements within UB.
#include "memory.h"

namespace ascend_model {

void gather(Site site, const Local& dst, const Local& src, const Local& offsets, uint32_t base,
            int64_t count) {
    Types added = INTEGERS_8 | INTEGERS_64;
    if (!issue_vector(site, "Gather", dst.type, WORDS_16_32, added, count)) return;
    uint64_t width = size_of(dst.type), bytes = count * width;
    Operand out("dst", dst, Memory::UB), in("src", src, Memory::UB);
    Operand places("srcOffset", offsets, Memory::UB);
    // The 910B counts whole repeats of 256 bytes in 8 bits.
    if (!on_950()) check_range("the count", count, 0, 256 * 256 / width - 1);
    if (base % width) reject("the base offset %u is misaligned", base);
    if (out.overlaps(bytes, places, count * 4)) reject("dst and srcOffset overlap");
    int64_t farthest = on_950() && width < 4 ? 65536 * width - 1 : UINT32_MAX;

    const uint8_t* listed = places.read(0, count * 4);
    uint8_t* to = out.write(0, bytes);
    uint64_t lowest = UINT64_MAX, highest = 0;
    for (int64_t i = 0; i < count; ++i) {
        uint64_t offset = load<uint32_t>(listed + 4 * i), at = base + offset;
        if (offset % width) reject("offset %lu, at element %ld, is misaligned", offset, i);
        check_range("an offset", offset, 0, farthest);
        in.check_bounds(at, width);
        in.check_written(at, width);
        memmove(to + i * width, in.buffer.bytes.data + in.start + at, width);
        if (at < lowest) lowest = at;
        if (at > highest) highest = at;
    }
    // For order and overlap, it counts as reading everything between its extremes.
    if (out.overlaps(bytes, in, highest + width)) reject("dst and src overlap");
    in.touch(lowest, highest + width - lowest);
}

uint64_t gather_mask(Site site, const Local& dst, const Local& src, int pattern, bool counter,
                     uint32_t mask, const AscendC::GatherMaskParams& steps) {
    uint64_t width = size_of(dst.type), per_repeat = counter ? mask : 256 / width;
    int64_t count = per_repeat * steps.repeatTimes;
    bool work = issue_vector(site, "GatherMask", dst.type, WORDS_16_32, INTEGERS_8, count);
    check_range("the pattern", pattern, 1, 7);
    check_range("the mask", mask, counter, counter ? UINT32_MAX : 0);
    if (!work) return 0;
    uint64_t period = pattern == 7 ? 1 : pattern > 2 ? 4 : 2;
    uint64_t phase = pattern == 7 ? 0 : pattern > 2 ? pattern - 3 : pattern - 1;
    auto place = [&](uint64_t repeat, uint64_t element) {
        uint64_t byte = element * width;
        uint64_t block = repeat * steps.src0RepeatStride + byte / BLOCK * steps.src0BlockStride;
        return block * BLOCK + byte % BLOCK;
    };

    Operand out("dst", dst, Memory::UB), in("src0", src, Memory::UB);
    uint64_t kept = (per_repeat + period - 1 - phase) / period * steps.repeatTimes;
    uint64_t extent = round_up(place(steps.repeatTimes - 1, per_repeat - 1) + width, BLOCK);
    if (out.overlaps(kept * width, in, extent)) reject("dst and src0 overlap");
    in.touch(0, extent);
    out.clobber(0, kept * width);
    uint64_t to = 0;
    for (uint64_t repeat = 0; repeat < steps.repeatTimes; ++repeat) {
        for (uint64_t element = phase; element < per_repeat; element += period, to += width) {
            out.carry(to, in, place(repeat, element), width);
        }
    }
    return kept;
}

}  // namespace ascend_model
