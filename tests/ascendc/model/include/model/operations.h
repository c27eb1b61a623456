// Copies, vector instructions and cube instructions.
#pragma once

#include "tensors.h"

namespace ascend_model {

template <typename Gap>
WideBlockCopy widened(const BlockCopy<Gap>& p) {
    return {p.blockCount, p.blockLen, p.srcStride, p.dstStride, p.rsv};
}

template <typename Params>
Product product_of(const Params& p) {
    bool plain_row = p.m == 1;
#if __NPU_ARCH__ == 3510
    plain_row = plain_row && !p.disableGemv;
#endif
    return {p.m, p.n, p.k, p.unitFlag, p.cmatrixSource, p.cmatrixInitVal, plain_row};
}

}  // namespace ascend_model

namespace AscendC {

template <typename T>
void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src,
                 const DataCopyExtParams& blocks, const DataCopyPadExtParams<T>& pad, MODEL_SITE) {
    ascend_model::copy_in(site, dst.model_view, src.model_view, ascend_model::widened(blocks),
                          {pad.isPad, pad.leftPadding, pad.rightPadding, &pad.paddingValue});
}
template <typename T>
void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src,
                 const DataCopyExtParams& blocks, MODEL_SITE) {
    ascend_model::copy_out(site, dst.model_view, src.model_view, ascend_model::widened(blocks));
}

#define MODEL_OF_TWO_TENSORS(name)                                                             \
    template <typename T>                                                                      \
    void name(const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b,     \
              const int32_t& count, MODEL_SITE) {                                              \
        ascend_model::combine(site, ascend_model::Operation::name, dst.model_view,             \
                              a.model_view, b.model_view, count);                              \
    }
MODEL_OF_TWO_TENSORS(Add)
MODEL_OF_TWO_TENSORS(Sub)
MODEL_OF_TWO_TENSORS(Mul)
MODEL_OF_TWO_TENSORS(Max)
MODEL_OF_TWO_TENSORS(Min)
MODEL_OF_TWO_TENSORS(And)
MODEL_OF_TWO_TENSORS(Or)
#undef MODEL_OF_TWO_TENSORS

#define MODEL_OF_TENSOR_AND_SCALAR(name)                                                       \
    template <typename T>                                                                      \
    void name(const LocalTensor<T>& dst, const LocalTensor<T>& a, const T& scalar,             \
              const int32_t& count, MODEL_SITE) {                                              \
        ascend_model::combine(site, ascend_model::Operation::name, dst.model_view,             \
                              a.model_view, &scalar, count);                                   \
    }
MODEL_OF_TENSOR_AND_SCALAR(Adds)
MODEL_OF_TENSOR_AND_SCALAR(Muls)
MODEL_OF_TENSOR_AND_SCALAR(Maxs)
MODEL_OF_TENSOR_AND_SCALAR(Mins)
MODEL_OF_TENSOR_AND_SCALAR(ShiftLeft)
MODEL_OF_TENSOR_AND_SCALAR(ShiftRight)
#undef MODEL_OF_TENSOR_AND_SCALAR

template <typename T>
void Duplicate(const LocalTensor<T>& dst, const T& scalar, const int32_t& count, MODEL_SITE) {
    ascend_model::duplicate(site, dst.model_view, &scalar, count);
}
template <typename T>
void CreateVecIndex(LocalTensor<T> dst, const T& first, uint32_t count, MODEL_SITE) {
    ascend_model::count_from(site, dst.model_view, &first, count);
}
template <typename T, typename U>
void Cast(const LocalTensor<T>& dst, const LocalTensor<U>& src, const RoundMode& mode,
          uint32_t count, MODEL_SITE) {
    ascend_model::cast(site, dst.model_view, src.model_view, mode, count);
}
template <typename T>
void Gather(const LocalTensor<T>& dst, const LocalTensor<T>& src,
            const LocalTensor<uint32_t>& offsets, uint32_t base, uint32_t count, MODEL_SITE) {
    ascend_model::gather(site, dst.model_view, src.model_view, offsets.model_view, base, count);
}
template <typename T>
void GatherMask(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint8_t pattern,
                bool counter, uint32_t mask, const GatherMaskParams& steps, uint64_t& kept,
                MODEL_SITE) {
    kept = ascend_model::gather_mask(site, dst.model_view, src.model_view, pattern, counter, mask,
                                     steps);
}

template <typename T>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, uint32_t count, MODEL_SITE) {
    ascend_model::copy_to_l1(site, dst.model_view, src.model_view, count);
}
template <typename T>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const Nd2NzParams& p,
              MODEL_SITE) {
    ascend_model::copy_to_l1(site, dst.model_view, src.model_view,
                             {p.ndNum, p.nValue, p.dValue, p.srcNdMatrixStride, p.srcDValue,
                              p.dstNzC0Stride, p.dstNzNStride, p.dstNzMatrixStride});
}
template <typename T>
void DataCopy(const LocalTensor<T>& dst, const LocalTensor<T>& src, const DataCopyParams& blocks,
              MODEL_SITE) {
    ascend_model::copy_bias(site, dst.model_view, src.model_view, blocks);
}
template <typename T>
void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LoadData2DParams& p,
              MODEL_SITE) {
    ascend_model::load_data(site, dst.model_view, src.model_view, p);
}
template <typename T>
void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LoadData2DParamsV2& p,
              MODEL_SITE) {
    ascend_model::load_data(site, dst.model_view, src.model_view, p);
}
template <typename C, typename A, typename B>
void Mmad(const LocalTensor<C>& c, const LocalTensor<A>& a, const LocalTensor<B>& b,
          const MmadParams& p, MODEL_SITE) {
    ascend_model::mmad(site, c.model_view, a.model_view, b.model_view, nullptr,
                       ascend_model::product_of(p));
}
template <typename C, typename A, typename B, typename Bias>
void Mmad(const LocalTensor<C>& c, const LocalTensor<A>& a, const LocalTensor<B>& b,
          const LocalTensor<Bias>& bias, const MmadParams& p, MODEL_SITE) {
    ascend_model::mmad(site, c.model_view, a.model_view, b.model_view, &bias.model_view,
                       ascend_model::product_of(p));
}
template <typename T, typename U, const FixpipeConfig& = CFG_ROW_MAJOR>
void Fixpipe(const GlobalTensor<T>& dst, const LocalTensor<U>& src, const FixpipeParamsV220& p,
             MODEL_SITE) {
    ascend_model::fixpipe(site, dst.model_view, src.model_view, p);
}

}  // namespace AscendC
