// The running sum, maximum or minimum of a panel of rows. The order of its steps depends only on
// how many rows there are, so results repeat.
#include "stage.h"

namespace longtail {

using Fold = int64_t;
constexpr Fold kSum = 0, kMax = 1, kMin = 2;

constexpr int32_t kDirectRows = 16;  // More are first halved, with one instruction for each half.

// Value is float, or int32_t for the numbers of edges. It is rounded to Out once, at the end.
template <typename Value, typename Out>
class Total {
public:
    __aicore__ inline void Init(TPipe& pipe, int64_t widestPanel)
    {
        pipe.InitBuffer(buffer_, static_cast<uint32_t>(widestPanel * sizeof(Value)));
        pipe.InitBuffer(queue_, 2, static_cast<uint32_t>(widestPanel * sizeof(Out)));
        total_ = buffer_.template Get<Value>();
    }

    __aicore__ inline void Start(Fold fold, int32_t width)
    {
        fold_ = fold;
        width_ = width;
        isEmpty_ = true;
    }

    // It overwrites `rows`.
    template <int32_t MOST>
    __aicore__ inline void Take(const Staged<Value>& rows)
    {
        int32_t count = rows.count;
        if constexpr (MOST > kDirectRows) {
            while (rows.count > kDirectRows && count > 1) {
                int32_t folded = count / 2;
                count -= folded;
                Combine(rows.values, rows.Row(count), folded * rows.pitch);
            }
        }
        for (int32_t i = 0; i < kDirectRows && i < count; ++i) {
            if (isEmpty_) {
                Begin(rows.Row(i));
            } else {
                Combine(total_, rows.Row(i), width_);
            }
        }
    }

    // Store the total times `scale`. A total of no rows is zeros.
    __aicore__ inline void Finish(const GlobalTensor<Out>& to, Value scale)
    {
        if (isEmpty_) {
            Duplicate(total_, static_cast<Value>(0), width_);
            PipeBarrier<PIPE_V>();
        }
        LocalTensor<Out> out = queue_.template AllocTensor<Out>();
        if constexpr (kIsSame<Value, Out>) {
            Muls(out, total_, scale, width_);
        } else {
            Muls(total_, total_, scale, width_);
            PipeBarrier<PIPE_V>();
            Cast(out, total_, RoundMode::CAST_RINT, width_);
        }
        PipeBarrier<PIPE_V>();
        queue_.EnQue(out);
        out = queue_.template DeQue<Out>();
        Store(to, out, width_);
        queue_.FreeTensor(out);
    }

private:
    __aicore__ inline void Begin(const LocalTensor<Value>& row)
    {
        Muls(total_, row, static_cast<Value>(1), width_);
        PipeBarrier<PIPE_V>();
        isEmpty_ = false;
    }

    __aicore__ inline void Combine(const LocalTensor<Value>& into, const LocalTensor<Value>& other,
                                   int32_t count)
    {
        if (fold_ == kSum) {
            Add(into, into, other, count);
        } else if (fold_ == kMax) {
            Max(into, into, other, count);
        } else {
            Min(into, into, other, count);
        }
        PipeBarrier<PIPE_V>();
    }

    TBuf<TPosition::VECCALC> buffer_;
    TQue<TPosition::VECOUT, 1> queue_;
    LocalTensor<Value> total_;
    Fold fold_;
    int32_t width_;
    bool isEmpty_;
};

__aicore__ inline float ShareOf(int64_t count)
{
    return count > 1 ? 1.0f / static_cast<float>(count) : 1.0f;
}

}  // namespace longtail
