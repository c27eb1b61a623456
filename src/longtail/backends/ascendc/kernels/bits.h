// Bitwise work on 32-bit lanes. Each function is one instruction, and orders nothing.
#include "common.h"

namespace longtail {

using Lanes = LocalTensor<int32_t>;

// The 910B has And and Or for 16-bit lanes only.
__aicore__ inline void BitAnd(const Lanes& to, const Lanes& a, const Lanes& b, int32_t count)
{
    And(to.ReinterpretCast<uint16_t>(), a.ReinterpretCast<uint16_t>(),
        b.ReinterpretCast<uint16_t>(), 2 * count);
}

__aicore__ inline void BitOr(const Lanes& to, const Lanes& a, const Lanes& b, int32_t count)
{
    Or(to.ReinterpretCast<uint16_t>(), a.ReinterpretCast<uint16_t>(),
       b.ReinterpretCast<uint16_t>(), 2 * count);
}

// Signed shifts would keep the sign bit.
__aicore__ inline void BitsLeft(const Lanes& to, const Lanes& from, uint32_t by, int32_t count)
{
    ShiftLeft(to.ReinterpretCast<uint32_t>(), from.ReinterpretCast<uint32_t>(), by, count);
}

__aicore__ inline void BitsRight(const Lanes& to, const Lanes& from, uint32_t by, int32_t count)
{
    ShiftRight(to.ReinterpretCast<uint32_t>(), from.ReinterpretCast<uint32_t>(), by, count);
}

// GatherMask's patterns.
constexpr uint8_t kFirstOfTwo = 1, kSecondOfTwo = 2, kLastOfFour = 6;

// Keep the elements that a pattern picks among the first `count`.
template <typename T>
__aicore__ inline void Pick(const LocalTensor<T>& to, const LocalTensor<T>& from, uint8_t pattern,
                            int32_t count)
{
    uint64_t kept = 0;
    GatherMask(to, from, pattern, true, static_cast<uint32_t>(count), GatherMaskParams{1, 1, 8, 0},
               kept);
}

}  // namespace longtail
