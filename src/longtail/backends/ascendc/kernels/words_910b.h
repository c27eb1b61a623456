// 64-bit arithmetic on the 910B, whose vector unit has signed 32-bit lanes and no high multiply.
//
// A word is its low halves, then its high halves. Products are made of five 13-bit limbs: five
// products of 26 bits add up to less than 2^29, so no lane ever overflows.
#include "bits.h"

namespace longtail {

using Word = Lanes;

class Words {
public:
    __aicore__ inline void Init(TPipe& pipe, int32_t capacity)
    {
        pipe.InitBuffer(scratch_, (3 * kLimbs + kHighColumns) * capacity * sizeof(int32_t));
        limbs_ = scratch_.Get<int32_t>();
        products_ = limbs_[kLimbs * capacity];
        limbMask_ = products_[kLimbs * capacity];
        columns_ = limbMask_[kLimbs * capacity];
        Duplicate(limbMask_, kLimbMask, kLimbs * capacity);  // A Load's barrier always follows.
    }

    __aicore__ inline static Word In(TBuf<TPosition::VECCALC>& buffer)
    {
        return buffer.Get<int32_t>();
    }

    // Limbs lie back to back, so that one instruction takes them all. That needs whole blocks.
    __aicore__ inline void SetCount(int32_t count)
    {
        count_ = count;
        n_ = PitchOf<int32_t>(count);
    }

    __aicore__ inline void Load(const Word& w, const Lanes& from, IntegerType type)
    {
        if (count_ < n_ || type == kUint32) Fill(w, 0);
        if (type == kInt64) {
            Pick(w, from, kFirstOfTwo, 2 * count_);
            Pick(w[n_], from, kSecondOfTwo, 2 * count_);
        } else {
            BitsRight(w, from, 0, count_);
            if (type == kInt32) ShiftRight(w[n_], from, 31, count_);
        }
        PipeBarrier<PIPE_V>();
    }

    __aicore__ inline void Fill(const Word& w, uint64_t value)
    {
        Duplicate(w, static_cast<int32_t>(value), n_);
        Duplicate(w[n_], static_cast<int32_t>(value >> 32), n_);
        PipeBarrier<PIPE_V>();
    }

    __aicore__ inline void Xor(const Word& w, const Word& other) { XorLanes(w, other, 2 * n_); }

    // w ^= w >> by
    __aicore__ inline void XorShift(const Word& w, uint32_t by)
    {
        if (by >= 32) {
            BitsRight(columns_, w[n_], by - 32, n_);
        } else {
            BitsRight(columns_, w, by, 2 * n_);
            BitsLeft(products_, w[n_], 32 - by, n_);
            PipeBarrier<PIPE_V>();
            BitOr(columns_, columns_, products_, n_);
        }
        PipeBarrier<PIPE_V>();
        XorLanes(w, columns_, by >= 32 ? n_ : 2 * n_);
    }

    // Leftwards, by less than 32.
    __aicore__ inline void Rotate(const Word& w, uint32_t by)
    {
        BitsLeft(columns_, w, by, 2 * n_);
        BitsRight(products_, w[n_], 32 - by, n_);
        BitsRight(products_[n_], w, 32 - by, n_);
        PipeBarrier<PIPE_V>();
        BitOr(w, columns_, products_, 2 * n_);
        PipeBarrier<PIPE_V>();
    }

    // w = w * factor + addend
    __aicore__ inline void Multiply(const Word& w, uint64_t factor, uint64_t addend = 0)
    {
        for (int32_t k = 0; k < kLimbs; ++k) Duplicate(columns_[k * n_], LimbOf(addend, k), n_);
        MultiplyOntoColumns(w, factor);
    }

    __aicore__ inline void Multiply(const Word& w, uint64_t factor, const Word& addend)
    {
        Split(columns_, addend);
        MultiplyOntoColumns(w, factor);
    }

    __aicore__ inline void Mask(const Word& w, uint64_t bits)
    {
        Fill(columns_, bits);
        BitAnd(w, w, columns_, 2 * n_);
        PipeBarrier<PIPE_V>();
    }

    // Barrett's method, with `reciprocal` = 2^65 / divisor: the product's limbs from 65 bits up are
    // the quotient, or one less. Its three lowest columns are too small to make that worse.
    __aicore__ inline void Remainder(const Word& w, uint64_t divisor, uint64_t reciprocal)
    {
        Duplicate(columns_, 0, kHighColumns * n_);
        Split(limbs_, w);
        AddProduct(columns_, 2 * kLimbs - kHighColumns, 2 * kLimbs, limbs_, kLimbs, reciprocal, 1);
        Carry(columns_, kHighColumns);

        // w - (quotient + 1) * divisor is small, so only its lowest limbs are worked out.
        int32_t used = 1;
        while (used < kLimbs && (divisor >> (used * kLimbBits - 1)) != 0) ++used;
        for (int32_t k = 0; k < used; ++k) {
            Adds(limbs_[k * n_], limbs_[k * n_], -LimbOf(divisor, k), n_);
        }
        AddProduct(limbs_, 0, used, columns_[(kHighColumns - kLimbs) * n_], kLimbs, divisor, -1);
        Carry(limbs_, used);

        // Where that is negative, the quotient was right: add the divisor back.
        BitsRight(columns_, limbs_[(used - 1) * n_], kLimbBits - 1, n_);
        if (used < kLimbs) Duplicate(limbs_[used * n_], 0, (kLimbs - used) * n_);
        PipeBarrier<PIPE_V>();
        AddProduct(limbs_, 0, used, columns_, 1, divisor, 1);
        Carry(limbs_, used);
        Join(w, limbs_);
    }

    __aicore__ inline void StoreLow(const Lanes& to, const Word& w)
    {
        BitsRight(to, w, 0, count_);
        PipeBarrier<PIPE_V>();
    }

    // Element i comes from lane i / 2 of half i % 2.
    __aicore__ inline void StoreWhole(const Lanes& to, const Word& w)
    {
        int32_t size = 2 * count_, halfBytes = 4 * n_;
        LONGTAIL_ORDER(V_S);  // The scalar unit writes the first indices.
        CreateVecIndex(columns_, 0, size);
        PipeBarrier<PIPE_V>();
        BitsRight(products_, columns_, 1, size);
        Muls(limbs_, columns_, halfBytes, size);
        PipeBarrier<PIPE_V>();
        Muls(products_, products_, 2 * halfBytes - 4, size);
        PipeBarrier<PIPE_V>();
        Sub(limbs_, limbs_, products_, size);
        PipeBarrier<PIPE_V>();
        Gather(to, w, limbs_.ReinterpretCast<uint32_t>(), 0, size);
        PipeBarrier<PIPE_V>();
    }

    // The highest 16 bits. `w` is next changed after a barrier of Mask's or Remainder's.
    __aicore__ inline void StoreTop(const LocalTensor<uint16_t>& to, const Word& w)
    {
        Pick(to, w[n_].ReinterpretCast<uint16_t>(), kSecondOfTwo, 2 * count_);
    }

    // For the scalar unit, of a word below 2^63.
    __aicore__ inline int64_t At(const Word& w, int32_t i) const
    {
        int64_t low = w.GetValue(i), high = w.GetValue(n_ + i);
        return (high << 32) | (low & 0xFFFFFFFF);
    }

private:
    static constexpr int32_t kLimbs = 5, kLimbBits = 13, kLimbMask = (1 << kLimbBits) - 1;
    static constexpr int32_t kHighColumns = 7;  // Of the ten that a whole product has.

    __aicore__ inline static int32_t LimbOf(uint64_t value, int32_t k)
    {
        return static_cast<int32_t>((value >> (k * kLimbBits)) & kLimbMask);
    }

    // The bits of a | b are those of a ^ b and those of a & b, so the subtraction never borrows.
    __aicore__ inline void XorLanes(const Lanes& a, const Lanes& b, int32_t count)
    {
        BitOr(limbs_, a, b, count);
        BitAnd(products_, a, b, count);
        PipeBarrier<PIPE_V>();
        Sub(a, limbs_, products_, count);
        PipeBarrier<PIPE_V>();
    }

    __aicore__ inline void MultiplyOntoColumns(const Word& w, uint64_t factor)
    {
        Split(limbs_, w);
        AddProduct(columns_, 0, kLimbs, limbs_, kLimbs, factor, 1);
        Carry(columns_, kLimbs);
        Join(w, columns_);
    }

    // Limb 2 has the last 6 bits of the low half, and the first 7 of the high one.
    __aicore__ inline void Split(const Lanes& limbs, const Word& w)
    {
        BitAnd(limbs, w, limbMask_, n_);
        BitsRight(limbs[n_], w, 13, n_);
        BitsRight(limbs[2 * n_], w, 26, n_);
        BitsLeft(products_, w[n_], 6, n_);
        BitsRight(limbs[3 * n_], w[n_], 7, n_);
        BitsRight(limbs[4 * n_], w[n_], 20, n_);
        PipeBarrier<PIPE_V>();
        BitOr(limbs[2 * n_], limbs[2 * n_], products_, n_);
        PipeBarrier<PIPE_V>();
        BitAnd(limbs[n_], limbs[n_], limbMask_, 3 * n_);
        PipeBarrier<PIPE_V>();
    }

    // It overwrites `limbs`.
    __aicore__ inline void Join(const Word& w, const Lanes& limbs)
    {
        BitsLeft(products_, limbs[n_], 13, n_);
        BitsLeft(products_[n_], limbs[3 * n_], 7, n_);
        BitsLeft(w, limbs[2 * n_], 26, n_);
        BitsLeft(w[n_], limbs[4 * n_], 20, n_);
        PipeBarrier<PIPE_V>();
        BitOr(w, w, products_, 2 * n_);
        BitsRight(limbs[n_], limbs[2 * n_], 6, n_);
        PipeBarrier<PIPE_V>();
        BitOr(w, w, limbs, 2 * n_);
        PipeBarrier<PIPE_V>();
    }

    // Add columns `first` to `last` - 1 of sign * limbs * factor, as in long multiplication.
    __aicore__ inline void AddProduct(const Lanes& columns, int32_t first, int32_t last,
                                      const Lanes& limbs, int32_t numLimbs, uint64_t factor,
                                      int32_t sign)
    {
        for (int32_t j = 0; j < kLimbs; ++j) {
            int32_t from = j < first ? first - j : 0;
            int32_t count = (static_cast<int32_t>(Least(numLimbs, last - j)) - from) * n_;
            if (count <= 0 || LimbOf(factor, j) == 0) continue;
            Lanes sums = columns[(from + j - first) * n_];
            Muls(products_, limbs[from * n_], sign * LimbOf(factor, j), count);
            PipeBarrier<PIPE_V>();
            Add(sums, sums, products_, count);
            PipeBarrier<PIPE_V>();
        }
    }

    // Make limbs of the highest columns, five at most. A negative column borrows from the next.
    __aicore__ inline void Carry(const Lanes& columns, int32_t count)
    {
        for (int32_t k = 1; k < count; ++k) {
            ShiftRight(products_, columns[(k - 1) * n_], kLimbBits, n_);
            PipeBarrier<PIPE_V>();
            Add(columns[k * n_], columns[k * n_], products_, n_);
            PipeBarrier<PIPE_V>();
        }
        int32_t kept = static_cast<int32_t>(Least(count, kLimbs));
        Lanes highest = columns[(count - kept) * n_];
        BitAnd(highest, highest, limbMask_, kept * n_);
        PipeBarrier<PIPE_V>();
    }

    TBuf<TPosition::VECCALC> scratch_;
    Lanes limbs_, products_, columns_, limbMask_;
    int32_t count_, n_;  // Ids, and lanes.
};

}  // namespace longtail
