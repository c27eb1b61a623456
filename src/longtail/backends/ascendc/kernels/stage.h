// Rows of a matrix on their way through UB. There are two buffers, so that one batch of rows
// arrives while the vector unit works on the batch before.
#include "common.h"

namespace longtail {

// Some columns of a row: as many as fit UB beside those of the batch's other rows.
struct Panel {
    int64_t left;
    int32_t width;
};

template <typename T>
struct Matrix {
    GlobalTensor<T> values;
    int64_t width;

    __aicore__ inline void Init(GM_ADDR address, int64_t columns)
    {
        values = Global<T>(address);
        width = columns;
    }

    __aicore__ inline GlobalTensor<T> At(int64_t row, const Panel& panel) const
    {
        return values[row * width + panel.left];
    }
};

// Up to MOST rows to fetch. The fixed bound lets the compiler unroll the loops over them.
template <int32_t MOST>
struct Batch {
    int64_t rows[MOST];
    float weights[MOST];
    int32_t count;
};

// A panel of some rows, in UB.
template <typename T>
struct Staged {
    LocalTensor<T> values;
    int32_t count;
    int32_t pitch;

    __aicore__ inline LocalTensor<T> Row(int32_t i) const { return values[i * pitch]; }
    __aicore__ inline int32_t Size() const { return count * pitch; }
};

// For rows of T, and for fewer rows of a wider type.
template <typename T>
class Stage {
public:
    __aicore__ inline void Init(TPipe& pipe, int64_t elements)
    {
        pipe.InitBuffer(queue_, 2, static_cast<uint32_t>(elements * sizeof(T)));
        if constexpr (sizeof(T) == 2) {
            pipe.InitBuffer(widened_, static_cast<uint32_t>(elements * sizeof(float)));
        }
    }

    template <int32_t MOST>
    __aicore__ inline Staged<T> Scattered(const Matrix<T>& matrix, const Batch<MOST>& batch,
                                          const Panel& panel)
    {
        Staged<T> rows{queue_.template AllocTensor<T>(), batch.count, PitchOf<T>(panel.width)};
        for (int32_t i = 0; i < MOST && i < batch.count; ++i) {
            Fetch(rows.Row(i), matrix.At(batch.rows[i], panel), panel.width);
        }
        return Arrived(rows);
    }

    template <typename S>
    __aicore__ inline Staged<S> Consecutive(const Matrix<S>& matrix, int64_t first, int32_t count,
                                            const Panel& panel)
    {
        Staged<S> rows{queue_.template AllocTensor<S>(), count, PitchOf<S>(panel.width)};
        Fetch(rows.values, matrix.At(first, panel), panel.width, count, matrix.width - panel.width);
        return Arrived(rows);
    }

    // The rows as float, which the caller may change until it releases them.
    __aicore__ inline Staged<float> Widen(const Staged<T>& rows)
    {
        if constexpr (kIsSame<T, float>) {
            return rows;
        } else {
            Staged<float> wide{widened_.template Get<float>(), rows.count, rows.pitch};
            Cast(wide.values, rows.values, RoundMode::CAST_NONE, rows.Size());
            PipeBarrier<PIPE_V>();
            return wide;
        }
    }

    template <typename S>
    __aicore__ inline void Release(Staged<S>& rows) { queue_.FreeTensor(rows.values); }

private:
    template <typename S>
    __aicore__ inline Staged<S> Arrived(Staged<S>& rows)
    {
        queue_.EnQue(rows.values);
        rows.values = queue_.template DeQue<S>();
        return rows;
    }

    TQue<TPosition::VECIN, 1> queue_;
    TBuf<TPosition::VECCALC> widened_;
};

template <int32_t MOST>
__aicore__ inline void Weigh(const Staged<float>& rows, const Batch<MOST>& batch, int32_t width)
{
    for (int32_t i = 0; i < MOST && i < batch.count; ++i) {
        Muls(rows.Row(i), rows.Row(i), batch.weights[i], width);
    }
    PipeBarrier<PIPE_V>();
}

}  // namespace longtail
