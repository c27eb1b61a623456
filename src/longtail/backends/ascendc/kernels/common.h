// What every kernel uses. "UB" is a vector core's Unified Buffer, and "GM" is global memory.
//
// No barrier is left to the compiler. A function that uses the vector unit ends with one, so its
// results can be read, and its inputs overwritten, as soon as it returns.
#include "kernel_operator.h"

// Make the second pipe of an event such as V_S wait for all that the first has been given.
#define LONGTAIL_ORDER(EVENT)                                        \
    do {                                                             \
        TEventID id = GetTPipePtr()->FetchEventID(HardEvent::EVENT); \
        SetFlag<HardEvent::EVENT>(id);                               \
        WaitFlag<HardEvent::EVENT>(id);                              \
    } while (false)

namespace longtail {
using namespace AscendC;

constexpr int32_t kBlockBytes = 32;  // Everything in UB begins on a block.

// Choices are no enums: a kernel's arguments are documented as structs of basic types only.
using IntegerType = int64_t;
constexpr IntegerType kInt32 = 0, kUint32 = 1, kInt64 = 2;

template <typename A, typename B> constexpr bool kIsSame = false;
template <typename A> constexpr bool kIsSame<A, A> = true;

__aicore__ inline int64_t Least(int64_t a, int64_t b) { return a < b ? a : b; }

__aicore__ inline int32_t RoundUp(int32_t n, int32_t step) { return (n + step - 1) / step * step; }

// How many of `size` items a tile that begins at `first` holds.
__aicore__ inline int32_t Held(int64_t first, int64_t size, int64_t tile)
{
    return static_cast<int32_t>(Least(size - first, tile));
}

template <typename T>
__aicore__ inline GlobalTensor<T> Global(GM_ADDR address)
{
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer(reinterpret_cast<__gm__ T*>(address));
    return tensor;
}

// The elements that a row of `width` takes in UB.
template <typename T>
__aicore__ inline int32_t PitchOf(int32_t width)
{
    return RoundUp(width, kBlockBytes / static_cast<int32_t>(sizeof(T)));
}

// Copy `width` elements of rows that lie `gap` elements apart. Zeros fill each row's last block.
template <typename T>
__aicore__ inline void Fetch(const LocalTensor<T>& to, const GlobalTensor<T>& from, int32_t width,
                             int32_t rows = 1, int64_t gap = 0)
{
    DataCopyExtParams copy{static_cast<uint16_t>(rows), static_cast<uint32_t>(width * sizeof(T)),
                           static_cast<uint32_t>(gap * sizeof(T)), 0, 0};
    DataCopyPadExtParams<T> padding;
    padding.isPad = true;
    padding.rightPadding = static_cast<uint8_t>(PitchOf<T>(width) - width);
    DataCopyPad(to, from, copy, padding);
}

// Copy exactly `count` elements out, so that a tail writes nothing beyond its end.
template <typename T>
__aicore__ inline void Store(const GlobalTensor<T>& to, const LocalTensor<T>& from, int32_t count)
{
    DataCopyPad(to, from, DataCopyExtParams{1, static_cast<uint32_t>(count * sizeof(T)), 0, 0, 0});
}

// An array in GM that the scalar unit reads. Without an address, it is 0, 1, 2 and so on.
class Integers {
public:
    __aicore__ inline void Init(GM_ADDR address, IntegerType type)
    {
        exists_ = address != nullptr;
        type_ = type;
        narrow_ = Global<int32_t>(address);
        wide_ = Global<int64_t>(address);
    }

    __aicore__ inline int64_t At(int64_t i) const
    {
        if (!exists_) return i;
        if (type_ == kInt64) return wide_.GetValue(i);
        int64_t value = narrow_.GetValue(i);
        return type_ == kUint32 ? value & 0xFFFFFFFF : value;
    }

private:
    bool exists_;
    IntegerType type_;
    GlobalTensor<int32_t> narrow_;
    GlobalTensor<int64_t> wide_;
};

}  // namespace longtail
