// 64-bit arithmetic on the 950, with the methods of the 910B's. Its unsigned lanes have 64 bits and
// wrap round, and its hardware orders one vector instruction after another.
#include "bits.h"

namespace longtail {

using Word = LocalTensor<uint64_t>;

class Words {
public:
    __aicore__ inline void Init(TPipe& pipe, int32_t capacity)
    {
        pipe.InitBuffer(scratch_, 4 * capacity * sizeof(uint64_t));
        a_ = scratch_.Get<uint64_t>();
        b_ = a_[capacity];
        c_ = b_[capacity];
        lowMask_ = c_[capacity];
        Duplicate(lowMask_, kLow, capacity);
    }

    __aicore__ inline static Word In(TBuf<TPosition::VECCALC>& buffer)
    {
        return buffer.Get<uint64_t>();
    }

    __aicore__ inline void SetCount(int32_t count) { n_ = count; }

    __aicore__ inline void Load(const Word& w, const Lanes& from, IntegerType type)
    {
        if (type == kInt64) {
            BitsRight(w.ReinterpretCast<int32_t>(), from, 0, 2 * n_);
            return;
        }
        Cast(w.ReinterpretCast<int64_t>(), from, RoundMode::CAST_NONE, n_);
        if (type == kUint32) And(w, w, lowMask_, n_);
    }

    __aicore__ inline void Fill(const Word& w, uint64_t value) { Duplicate(w, value, n_); }

    __aicore__ inline void Xor(const Word& w, const Word& other)
    {
        And(b_, w, other, n_);
        Or(w, w, other, n_);
        Sub(w, w, b_, n_);
    }

    __aicore__ inline void XorShift(const Word& w, uint64_t by)
    {
        ShiftRight(a_, w, by, n_);
        Xor(w, a_);
    }

    __aicore__ inline void Rotate(const Word& w, uint64_t by)
    {
        ShiftRight(a_, w, 64 - by, n_);
        ShiftLeft(w, w, by, n_);
        Or(w, w, a_, n_);
    }

    __aicore__ inline void Multiply(const Word& w, uint64_t factor, uint64_t addend = 0)
    {
        if (factor != 1) Muls(w, w, factor, n_);
        if (addend != 0) Adds(w, w, addend, n_);
    }

    __aicore__ inline void Multiply(const Word& w, uint64_t factor, const Word& addend)
    {
        Muls(w, w, factor, n_);
        Add(w, w, addend, n_);
    }

    __aicore__ inline void Mask(const Word& w, uint64_t bits)
    {
        Fill(a_, bits);
        And(w, w, a_, n_);
    }

    // Barrett's method on 32-bit halves, with `reciprocal` = 2^65 / divisor. Without the lowest
    // product and the carries, the quotient is at most 3 too small.
    __aicore__ inline void Remainder(const Word& w, uint64_t divisor, uint64_t reciprocal)
    {
        uint64_t high = reciprocal >> 33, low = (reciprocal >> 1) & kLow, half = 32;
        ShiftRight(a_, w, half, n_);
        Muls(b_, a_, low, n_);
        ShiftRight(b_, b_, half, n_);
        And(c_, w, lowMask_, n_);
        Muls(c_, c_, high, n_);
        ShiftRight(c_, c_, half, n_);
        Multiply(a_, high, b_);
        Add(a_, a_, c_, n_);
        Muls(a_, a_, divisor, n_);
        Sub(w, w, a_, n_);
        for (int32_t step = 0; step < 3; ++step) {
            Adds(a_, w, 0 - divisor, n_);  // Below the divisor, this wraps round and is the larger.
            Min(w, w, a_, n_);
        }
    }

    __aicore__ inline void StoreLow(const Lanes& to, const Word& w)
    {
        Pick(to, w.ReinterpretCast<int32_t>(), kFirstOfTwo, 2 * n_);
    }

    __aicore__ inline void StoreWhole(const Lanes& to, const Word& w)
    {
        BitsRight(to, w.ReinterpretCast<int32_t>(), 0, 2 * n_);
    }

    __aicore__ inline void StoreTop(const LocalTensor<uint16_t>& to, const Word& w)
    {
        Pick(to, w.ReinterpretCast<uint16_t>(), kLastOfFour, 4 * n_);
    }

    __aicore__ inline int64_t At(const Word& w, int32_t i) const
    {
        return static_cast<int64_t>(w.GetValue(i));
    }

private:
    static constexpr uint64_t kLow = 0xFFFFFFFF;

    TBuf<TPosition::VECCALC> scratch_;
    Word a_, b_, c_, lowMask_;
    int32_t n_;
};

}  // namespace longtail
