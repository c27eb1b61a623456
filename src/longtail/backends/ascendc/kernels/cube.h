// relu(rows @ weights.T + bias) on the Cube unit, in float32, rounded to Out once.
//
// Operands go from GM to L1, and from there to L0A and L0B, as "fractals" of 16 rows by 8 floats.
// Each step has two buffers, and its queue orders it with the next.
#include "common.h"

namespace longtail {

struct CubeTiling {
    int64_t numRows;
    int64_t depth;    // Columns of `rows`, and of `weights`.
    int64_t outputs;  // A multiple of 16, as each tile's sizes are.
    int64_t tileRows;
    int64_t tileDepth;
    int64_t tileOutputs;
    int64_t relu;
};

template <typename Out>
class Linear {
public:
    __aicore__ inline void Init(TPipe& pipe, GM_ADDR weights, GM_ADDR bias, GM_ADDR out,
                                const CubeTiling& tiling)
    {
        tiling_ = tiling;
        weights_ = Global<float>(weights);
        bias_ = Global<float>(bias);
        out_ = Global<Out>(out);
        pipe.InitBuffer(rowsL1_, 2, Bytes(tiling.tileRows * tiling.tileDepth));
        pipe.InitBuffer(rowsL0_, 2, Bytes(tiling.tileRows * tiling.tileDepth));
        pipe.InitBuffer(weightsL1_, 2, Bytes(tiling.tileOutputs * tiling.tileDepth));
        pipe.InitBuffer(weightsL0_, 2, Bytes(tiling.tileOutputs * tiling.tileDepth));
        pipe.InitBuffer(biasL1_, 2, Bytes(tiling.tileOutputs));
        // One only: the queues that Mmad reads have five flags between them.
        pipe.InitBuffer(biasTable_, 1, Bytes(tiling.tileOutputs));
        pipe.InitBuffer(sums_, 2, Bytes(tiling.tileRows * tiling.tileOutputs));
    }

    // One tile of the output's rows. `rows` must hold numbers up to the next multiple of 16 rows:
    // whole fractals are multiplied, which also keeps one row from being taken for a vector.
    __aicore__ inline void Multiply(const GlobalTensor<float>& rows, int64_t firstRow)
    {
        int32_t count = Held(firstRow, tiling_.numRows, tiling_.tileRows);
        int32_t m = RoundUp(count, kFractalRows);
        for (int64_t left = 0; left < tiling_.outputs; left += tiling_.tileOutputs) {
            int32_t n = Held(left, tiling_.outputs, tiling_.tileOutputs);
            LocalTensor<float> sums = sums_.template AllocTensor<float>();
            for (int64_t done = 0; done < tiling_.depth; done += tiling_.tileDepth) {
                Accumulate(sums, rows, left, done, m, n);
            }
            sums_.EnQue(sums);
            sums = sums_.template DeQue<float>();
            CopyOut(out_[firstRow * tiling_.outputs + left], sums, count, m, n);
            sums_.FreeTensor(sums);
        }
    }

private:
    static constexpr int32_t kFractalRows = 16, kFractalDepth = 8;
    static constexpr int32_t kFractal = kFractalRows * kFractalDepth;
    static constexpr int64_t kWidestPitch = 65535;  // That one copy into L1 can step over.
#if __NPU_ARCH__ == 3510
    static constexpr uint32_t kBiasUnitBytes = 32;
#else
    static constexpr uint32_t kBiasUnitBytes = 64;
#endif

    __aicore__ inline static uint32_t Bytes(int64_t floats)
    {
        return static_cast<uint32_t>(floats * sizeof(float));
    }

    __aicore__ inline void Accumulate(const LocalTensor<float>& sums,
                                      const GlobalTensor<float>& rows, int64_t left, int64_t done,
                                      int32_t m, int32_t n)
    {
        int32_t k = Held(done, tiling_.depth, tiling_.tileDepth);
        LocalTensor<float> a = Load(rowsL1_, rowsL0_, rows[done], m, k, true);
        LocalTensor<float> b =
            Load(weightsL1_, weightsL0_, weights_[left * tiling_.depth + done], n, k, false);
        MmadParams shape;
        shape.m = static_cast<uint16_t>(m);
        shape.n = static_cast<uint16_t>(n);
        shape.k = static_cast<uint16_t>(RoundUp(k, kFractalDepth));
        shape.cmatrixInitVal = false;
        if (done == 0) {
            LocalTensor<float> bias = LoadBias(left, n);
            Mmad(sums, a, b, bias, shape);
            biasTable_.FreeTensor(bias);
        } else {
            // The hardware orders larger products by itself.
            if ((m / kFractalRows) * (n / kFractalRows) < 10) {
                PipeBarrier<PIPE_M>();
            }
            Mmad(sums, a, b, shape);
        }
        rowsL0_.FreeTensor(a);
        weightsL0_.FreeTensor(b);
    }

    template <typename L1, typename L0>
    __aicore__ inline LocalTensor<float> Load(L1& l1, L0& l0, const GlobalTensor<float>& from,
                                              int32_t count, int32_t k, bool isLeft)
    {
        LocalTensor<float> staged = l1.template AllocTensor<float>();
        CopyIn(staged, from, count, k);
        l1.EnQue(staged);
        staged = l1.template DeQue<float>();
        LocalTensor<float> operand = l0.template AllocTensor<float>();
        Arrange(operand, staged, count / kFractalRows, RoundUp(k, kFractalDepth) / kFractalDepth,
                isLeft);
        l1.FreeTensor(staged);
        l0.EnQue(operand);
        return l0.template DeQue<float>();
    }

    // In L1 the fractals lie column by column. The copy fills the last column up with zeros.
    __aicore__ inline void CopyIn(const LocalTensor<float>& to, const GlobalTensor<float>& from,
                                  int32_t count, int32_t k)
    {
        int32_t atOnce = tiling_.depth <= kWidestPitch ? count : 1;
        Nd2NzParams copy;
        copy.ndNum = 1;
        copy.nValue = static_cast<uint16_t>(atOnce);
        copy.dValue = static_cast<uint16_t>(k);
        copy.srcNdMatrixStride = 0;
        copy.srcDValue = static_cast<uint16_t>(Least(tiling_.depth, kWidestPitch));
        copy.dstNzC0Stride = static_cast<uint16_t>(count);
        copy.dstNzNStride = 1;
        copy.dstNzMatrixStride = 0;
        for (int32_t row = 0; row < count; row += atOnce) {
            DataCopy(to[row * kFractalDepth], from[row * tiling_.depth], copy);
        }
    }

    // L0 takes the fractals as L1 has them, but for the 910B's left operand: that is row by row.
    __aicore__ inline void Arrange(const LocalTensor<float>& to, const LocalTensor<float>& from,
                                   int32_t down, int32_t across, [[maybe_unused]] bool isLeft)
    {
#if __NPU_ARCH__ == 3510
        LoadData2DParamsV2 load;
        load.mStep = static_cast<uint16_t>(down);
        load.kStep = static_cast<uint16_t>(across);
        load.srcStride = down;
        load.dstStride = static_cast<uint16_t>(down);
        LoadData(to, from, load);
#else
        LoadData2DParams load;
        load.repeatTimes = static_cast<uint8_t>(isLeft ? across : down * across);
        load.srcStride = static_cast<uint16_t>(isLeft ? down : 1);
        for (int32_t i = 0; i < (isLeft ? down : 1); ++i) {
            LoadData(to[i * across * kFractal], from[i * kFractal], load);
        }
#endif
    }

    __aicore__ inline LocalTensor<float> LoadBias(int64_t left, int32_t n)
    {
        LocalTensor<float> staged = biasL1_.template AllocTensor<float>();
        DataCopy(staged, bias_[left], n);
        biasL1_.EnQue(staged);
        staged = biasL1_.template DeQue<float>();
        LocalTensor<float> bias = biasTable_.template AllocTensor<float>();
        uint16_t units = static_cast<uint16_t>(Bytes(n) / kBiasUnitBytes);
        DataCopy(bias, staged, DataCopyParams{1, units, 0, 0});
        biasL1_.FreeTensor(staged);
        biasTable_.EnQue(bias);
        return biasTable_.template DeQue<float>();
    }

    __aicore__ inline void CopyOut(const GlobalTensor<Out>& to, const LocalTensor<float>& sums,
                                   int32_t count, int32_t m, int32_t n)
    {
        FixpipeParamsV220 copy;
        copy.nSize = static_cast<uint16_t>(n);
        copy.mSize = static_cast<uint16_t>(count);
        copy.srcStride = static_cast<uint16_t>(m);
        copy.dstStride = static_cast<uint32_t>(tiling_.outputs);
        copy.reluEn = tiling_.relu != 0;
        if constexpr (kIsSame<Out, half>) copy.quantPre = QuantMode_t::F322F16;
        if constexpr (kIsSame<Out, bfloat16_t>) copy.quantPre = QuantMode_t::F322BF16;
        Fixpipe(to, sums, copy);
    }

    CubeTiling tiling_;
    GlobalTensor<float> weights_, bias_;
    GlobalTensor<Out> out_;
    TQue<TPosition::A1, 1> rowsL1_;
    TQue<TPosition::A2, 1> rowsL0_;
    TQue<TPosition::B1, 1> weightsL1_;
    TQue<TPosition::B2, 1> weightsL0_;
    TQue<TPosition::C1, 1> biasL1_;
    TQue<TPosition::C2, 1> biasTable_;
    TQue<TPosition::CO1, 1> sums_;
};

}  // namespace longtail
