// The way in to the cube: GM to L1, and L1 to L0A, L0B and the bias table.
#include "memory.h"

namespace ascend_model {
namespace {

void issue_l1_copy(Site site, const char* call, pipe_t pipe) {
    issue(site, call, pipe);
    if (core->vector) reject("this kind of core lacks L1");
    ++launch.counts.copies;
}

struct FractalMover {
    FractalMover(const Local& dst, const Local& src, bool transpose, int sid)
        : out("dst", dst, buffer_of(dst).memory == Memory::L0B ? Memory::L0B : Memory::L0A,
              FRACTAL),
          in("src", src, Memory::L1) {
        if (transpose) reject("transposes are not modelled");
        check_range("sid", sid, 0, 0);
    }

    // A fractal's unused rows are junk, so junk is refused only when Mmad would use it.
    void move(int64_t to, int64_t from) const {
        in.touch(from * FRACTAL, FRACTAL);
        out.clobber(to * FRACTAL, FRACTAL);
        out.carry(to * FRACTAL, in, from * FRACTAL, FRACTAL);
    }

    Operand out, in;
};

}  // namespace

void copy_to_l1(Site site, const Local& dst, const Global& src, uint32_t count) {
    issue_l1_copy(site, "DataCopy", PIPE_MTE2);
    uint64_t bytes = count * size_of(dst.type);
    if (bytes % BLOCK) reject("misaligned length: %lu bytes would be rounded down", bytes);
    check_range("the number of 32-byte blocks", bytes / BLOCK, 0, 65535);
    const uint8_t* from = read_global(src, 0, bytes);
    memcpy(Operand("dst", dst, Memory::L1).write(0, bytes), from, bytes);
}

void copy_to_l1(Site site, const Local& dst, const Global& src, const WideMatrixCopy& p) {
    issue_l1_copy(site, "DataCopy", PIPE_MTE2);
    check_type(dst.type, WORDS_16_32 | INTEGERS_8, 0);
    check_range("ndNum", p.ndNum, 0, 4095);
    check_range("nValue", p.nValue, 0, 16384);
    check_range("dValue", p.dValue, 0, 65535);
    check_range("srcNdMatrixStride", p.srcNdMatrixStride, 0, 65535);
    check_range("srcDValue", p.srcDValue, 1, 65535);
    check_range("dstNzC0Stride", p.dstNzC0Stride, 1, 16384);
    check_range("dstNzNStride", p.dstNzNStride, 1, 16384);
    check_range("dstNzMatrixStride", p.dstNzMatrixStride, 0, 16384);

    Operand out("dst", dst, Memory::L1);
    uint64_t width = size_of(dst.type), length = p.dValue * width;
    std::vector<const uint8_t*> rows(p.nValue);
    for (uint64_t matrix = 0; matrix < p.ndNum; ++matrix) {
        for (uint64_t row = 0; row < p.nValue; ++row) {
            uint64_t element = matrix * p.srcNdMatrixStride + row * p.srcDValue;
            rows[row] = read_global(src, element * width, length);
        }
        for (uint64_t byte = 0; byte < length; byte += BLOCK) {
            uint64_t column = matrix * p.dstNzMatrixStride * width + byte * p.dstNzC0Stride;
            for (uint64_t row = 0; row < p.nValue; ++row) {
                uint8_t* to = out.write(column + row * p.dstNzNStride * BLOCK, BLOCK);
                memset(to, 0, BLOCK);
                memcpy(to, rows[row] + byte, least(length - byte, BLOCK));
            }
        }
    }
}

void copy_bias(Site site, const Local& dst, const Local& src, const AscendC::DataCopyParams& p) {
    issue_l1_copy(site, "DataCopy", PIPE_MTE1);
    check_type(dst.type, types(Type::Float, Type::I32), 0);
    // The documents disagree on what a gap of 0 between several blocks means.
    check_range("blockCount", p.blockCount, 1, 1);
    if (on_950() && p.blockLen % 2) reject("blockLen must be even on the 950");
    uint64_t bytes = p.blockLen * (on_950() ? BLOCK : 2 * BLOCK);
    Operand out("dst", dst, Memory::BiasTable, 64), in("src", src, Memory::L1);
    in.touch(0, bytes);
    out.clobber(0, bytes);
    out.carry(0, in, 0, bytes);
}

void load_data(Site site, const Local& dst, const Local& src, const AscendC::LoadData2DParams& p) {
    issue_l1_copy(site, "LoadData", PIPE_MTE1);
    check_type(dst.type, WORDS_16_32 | INTEGERS_8, 0);
    FractalMover mover(dst, src, p.ifTranspose, p.sid);
    check_range("addrMode", p.addrMode, 0, 0);
    if (on_950() && p.dstGap) reject("the 950 lacks dstGap");
    // Huawei's code for the 950 multiplies startIndex by srcStride, which its documents do not.
    if (on_950() && p.startIndex && p.srcStride != 1) reject("startIndex is ambiguous on the 950");
    if (on_950()) check_range("srcStride", p.srcStride, 0, INT16_MAX);
    for (int64_t i = 0; i < p.repeatTimes; ++i) {
        mover.move(i * (1 + p.dstGap), p.startIndex + i * p.srcStride);
    }
}

void load_data(Site site, const Local& dst, const Local& src,
               const AscendC::LoadData2DParamsV2& p) {
    issue_l1_copy(site, "LoadData", PIPE_MTE1);
    if (!on_950()) reject("the 910B lacks LoadData2DParamsV2");
    check_type(dst.type, 0, INTEGERS_8 | INTEGERS_32 | FLOATS);
    FractalMover mover(dst, src, p.ifTranspose, p.sid);
    check_range("mStep", p.mStep, 0, 255);
    check_range("kStep", p.kStep, 0, 255);
    check_range("srcStride", p.srcStride, 0, INT32_MAX);
    for (int64_t k = 0; k < p.kStep; ++k) {
        for (int64_t m = 0; m < p.mStep; ++m) {
            int64_t from = (p.kStartPosition + k) * p.srcStride + p.mStartPosition + m;
            mover.move(k * p.dstStride + m, from);
        }
    }
}

}  // namespace ascend_model
