// Parameter structs. Constructors have the real ones' order and widths, so that braces refuse
// the same narrowing.
#pragma once

#include "types.h"

namespace AscendC {

struct DataCopyParams {
    DataCopyParams() {}
    DataCopyParams(uint16_t blocks, uint16_t length, uint16_t fromGap, uint16_t toGap)
        : blockCount(blocks), blockLen(length), srcGap(fromGap), dstGap(toGap) {}
    uint16_t blockCount = 1, blockLen = 0;
    union { uint16_t srcGap = 0, srcStride; };
    union { uint16_t dstGap = 0, dstStride; };
};

template <typename T>
struct DataCopyPadExtParams {
    DataCopyPadExtParams() {}
    DataCopyPadExtParams(bool pad, uint8_t left, uint8_t right, T value)
        : isPad(pad), leftPadding(left), rightPadding(right), paddingValue(value) {}
    bool isPad = false;
    uint8_t leftPadding = 0, rightPadding = 0;
    T paddingValue = 0;
};

struct GatherMaskParams {
    GatherMaskParams() {}
    GatherMaskParams(uint8_t blockStep, uint16_t repeats, uint16_t repeatStep, uint8_t patternStep)
        : src0BlockStride(blockStep), repeatTimes(repeats), src0RepeatStride(repeatStep),
          src1RepeatStride(patternStep) {}
    uint8_t src0BlockStride = 1;
    uint16_t repeatTimes = 0, src0RepeatStride = 8;
    uint8_t src1RepeatStride = 8;
};

struct LoadData2DParams {
    LoadData2DParams() {}
    LoadData2DParams(uint16_t first, uint8_t repeats, uint16_t fromStep, uint8_t reserved,
                     uint16_t toGap, bool transpose, uint8_t direction)
        : startIndex(first), srcStride(fromStep), dstGap(toGap), repeatTimes(repeats),
          sid(reserved), addrMode(direction), ifTranspose(transpose) {}
    uint16_t startIndex = 0, srcStride = 0, dstGap = 0;
    uint8_t repeatTimes = 0, sid = 0, addrMode = 0;
    bool ifTranspose = false;
};

struct LoadData2DParamsV2 {
    LoadData2DParamsV2() {}
    LoadData2DParamsV2(uint32_t firstRow, uint32_t firstColumn, uint16_t rows, uint16_t columns,
                       int32_t fromStep, uint16_t toStep, bool transpose, uint8_t reserved)
        : mStartPosition(firstRow), kStartPosition(firstColumn), mStep(rows), kStep(columns),
          srcStride(fromStep), dstStride(toStep), ifTranspose(transpose), sid(reserved) {}
    uint32_t mStartPosition = 0, kStartPosition = 0;
    uint16_t mStep = 0, kStep = 0;
    int32_t srcStride = 0;
    uint16_t dstStride = 0;
    bool ifTranspose = false;
    uint8_t sid = 0;
};

struct MmadParams {
    MmadParams() {}
    MmadParams(uint16_t rows, uint16_t columns, uint16_t depth, uint8_t unit, bool fromBias,
               bool fromZero)
        : m(rows), n(columns), k(depth), unitFlag(unit), cmatrixSource(fromBias),
          cmatrixInitVal(fromZero) {}
    uint16_t m = 0, n = 0, k = 0;
    uint8_t unitFlag = 0;
    bool cmatrixSource = false, cmatrixInitVal = true;
#if __NPU_ARCH__ == 3510
    bool disableGemv = false;
#endif
};

struct FixpipeParamsV220 {
    FixpipeParamsV220() {}
    FixpipeParamsV220(uint16_t columns, uint16_t rows, uint16_t fromStep, uint32_t toStep,
                      bool relu)
        : nSize(columns), mSize(rows), srcStride(fromStep), dstStride(toStep), reluEn(relu) {}
    uint16_t nSize = 0, mSize = 0, srcStride = 0;
    uint32_t dstStride = 0;
    bool reluEn = false;
    QuantMode_t quantPre = NoQuant;
    uint16_t ndNum = 1, srcNdStride = 0, dstNdStride = 0;
    uint8_t unitFlag = 0;
};

enum class CO2Layout : uint8_t { ROW_MAJOR = 1 };
struct FixpipeConfig {
    CO2Layout format;
};
inline constexpr FixpipeConfig CFG_ROW_MAJOR = {CO2Layout::ROW_MAJOR};

}  // namespace AscendC

// Two structs have wider fields on the 950.
namespace ascend_model {

template <typename Gap>
struct BlockCopy {
    BlockCopy() {}
    BlockCopy(uint16_t blocks, uint32_t bytes, Gap fromGap, Gap toGap, uint32_t reserved)
        : blockCount(blocks), blockLen(bytes), srcStride(fromGap), dstStride(toGap),
          rsv(reserved) {}
    uint16_t blockCount = 1;
    uint32_t blockLen = 0;
    Gap srcStride = 0, dstStride = 0;
    uint32_t rsv = 0;
};
using WideBlockCopy = BlockCopy<int64_t>;

template <typename Size, typename Pitch>
struct MatrixCopy {
    MatrixCopy() {}
    MatrixCopy(uint16_t matrices, uint16_t rows, Size columns, Pitch fromMatrixStep,
               Pitch fromRowStep, uint16_t toColumnStep, uint16_t toRowStep, Size toMatrixStep)
        : ndNum(matrices), nValue(rows), dValue(columns), srcNdMatrixStride(fromMatrixStep),
          srcDValue(fromRowStep), dstNzC0Stride(toColumnStep), dstNzNStride(toRowStep),
          dstNzMatrixStride(toMatrixStep) {}
    uint16_t ndNum = 0, nValue = 0;
    Size dValue = 0;
    Pitch srcNdMatrixStride = 0, srcDValue = 0;
    uint16_t dstNzC0Stride = 0, dstNzNStride = 0;
    Size dstNzMatrixStride = 0;
};
using WideMatrixCopy = MatrixCopy<uint32_t, uint64_t>;

}  // namespace ascend_model

namespace AscendC {
#if __NPU_ARCH__ == 3510
using DataCopyExtParams = ascend_model::WideBlockCopy;
using Nd2NzParams = ascend_model::WideMatrixCopy;
#else
using DataCopyExtParams = ascend_model::BlockCopy<uint32_t>;
using Nd2NzParams = ascend_model::MatrixCopy<uint16_t, uint16_t>;
#endif
}  // namespace AscendC
