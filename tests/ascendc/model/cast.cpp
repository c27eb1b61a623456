// Conversions between element types.
#include "memory.h"

namespace ascend_model {
namespace {

using AscendC::RoundMode;

// Sets of rounding modes, as bits in the order of RoundMode.
constexpr unsigned NONE = 0b1, ROUNDED = 0b111110, ODD = 0b1000000;

struct Conversion {
    Type from;
    Types to;
    unsigned on_910b, on_950;
};

// int32_t to half is left out: it needs SetDeqScale.
constexpr Conversion CONVERSIONS[] = {
    {Type::I8, types(Type::Half), NONE, NONE},
    {Type::I8, types(Type::I16, Type::I32), 0, NONE},
    {Type::U8, types(Type::Half), NONE, NONE},
    {Type::U8, types(Type::U16, Type::U32), 0, NONE},
    {Type::I16, types(Type::Half), ROUNDED | NONE, ROUNDED},
    {Type::I16, types(Type::Float), NONE, NONE},
    {Type::I16, types(Type::U8, Type::I32, Type::U32), 0, NONE},
    {Type::U16, types(Type::U8, Type::U32), 0, NONE},
    {Type::I32, types(Type::I16, Type::I64), NONE, NONE},
    {Type::I32, types(Type::U8, Type::U16), 0, NONE},
    {Type::I32, types(Type::Float), ROUNDED | NONE, ROUNDED},
    {Type::U32, types(Type::U8, Type::I16, Type::U16), 0, NONE},
    {Type::I64, types(Type::I32), NONE, NONE},
    {Type::I64, types(Type::Float), ROUNDED, ROUNDED},
    {Type::Half, INTEGERS_8, ROUNDED | NONE, ROUNDED},
    {Type::Half, types(Type::I16, Type::I32), ROUNDED, ROUNDED},
    {Type::Half, types(Type::BFloat), 0, ROUNDED},
    {Type::Half, types(Type::Float), NONE, NONE},
    {Type::BFloat, types(Type::Half), 0, ROUNDED},
    {Type::BFloat, types(Type::I32), ROUNDED, ROUNDED},
    {Type::BFloat, types(Type::Float), NONE, NONE},
    {Type::Float, types(Type::Half), ROUNDED | ODD | NONE, ROUNDED | ODD | NONE},
    {Type::Float, types(Type::I16, Type::I32, Type::I64, Type::BFloat, Type::Float), ROUNDED,
     ROUNDED},
};

void check_conversion(Type from, Type to, RoundMode mode) {
    unsigned modes = 0;
    for (const Conversion& known : CONVERSIONS) {
        if (known.from != from || !among(to, known.to)) continue;
        modes = on_950() ? known.on_950 : known.on_910b;
    }
    if (modes >> int(mode) & 1) return;
    reject("the %s lacks it from %s to %s%s", chip_name(), name_of(from), name_of(to),
           modes ? " in this rounding mode" : "");
}

bool is_signed(Type type) { return among(type, types(Type::I8, Type::I16, Type::I32, Type::I64)); }

// A long double holds every value of every type exactly.
long double exact_value(const void* address, Type type) {
    switch (type) {
    case Type::I8: return load<int8_t>(address);
    case Type::U8: return load<uint8_t>(address);
    case Type::I16: return load<int16_t>(address);
    case Type::U16: return load<uint16_t>(address);
    case Type::I32: return load<int32_t>(address);
    case Type::U32: return load<uint32_t>(address);
    case Type::I64: return load<int64_t>(address);
    default: return load_float(address, type);
    }
}

float whole(float value, RoundMode mode) {
    switch (mode) {
    case RoundMode::CAST_FLOOR: return __builtin_floorf(value);
    case RoundMode::CAST_CEIL: return __builtin_ceilf(value);
    case RoundMode::CAST_ROUND: return __builtin_roundf(value);
    case RoundMode::CAST_TRUNC: return __builtin_truncf(value);
    default: return __builtin_rintf(value);
    }
}

[[noreturn]] void reject_saturation(long double value, Type to) {
    reject("%.20Lg would saturate as %s", value, name_of(to));
}

void store_integer(void* dst, Type to, long double value) {
    uint64_t width = size_of(to);
    long double span = uint64_t(1) << (8 * width - 1);
    bool fits = is_signed(to) ? value >= -span && value < span : value >= 0 && value < 2 * span;
    if (!fits) reject_saturation(value, to);
    int64_t integer = value;
    memcpy(dst, &integer, width);
}

void store_rounded(void* dst, Type to, long double value, RoundMode mode) {
    uint32_t bits = 0;
    store_float(&bits, to, value);
    long double nearest = load_float(&bits, to), size = __builtin_fabsl(value);
    if (mode > RoundMode::CAST_RINT && nearest != value && value == value) {
        // Floats of one sign are ordered as their bits are.
        uint32_t inner = bits - (__builtin_fabsl(nearest) > size), outer = inner + 1;
        long double between = ((long double)load_float(&inner, to) + load_float(&outer, to)) / 2;
        bool outward = mode == RoundMode::CAST_FLOOR   ? value < 0
                       : mode == RoundMode::CAST_CEIL  ? value > 0
                       : mode == RoundMode::CAST_ROUND ? size >= __builtin_fabsl(between)
                       : mode == RoundMode::CAST_ODD   ? outer & 1
                                                       : false;
        bits = outward ? outer : inner;
    }
    if (__builtin_isinf(nearest) && !__builtin_isinf(value)) reject_saturation(value, to);
    memcpy(dst, &bits, size_of(to));
}

}  // namespace

void convert(void* dst, Type to, const void* src, Type from, RoundMode mode) {
    long double value = exact_value(src, from);
    bool to_float = among(to, FLOATS);
    // From float to float it rounds to a whole number.
    if (among(from, FLOATS) && (!to_float || from == to)) value = whole(value, mode);
    to_float ? store_rounded(dst, to, value, mode) : store_integer(dst, to, value);
}

void cast(Site site, const Local& dst, const Local& src, RoundMode mode, int64_t count) {
    bool work = issue_vector(site, "Cast", dst.type, ~Types(), 0, count);
    check_conversion(src.type, dst.type, mode);
    if (!work) return;
    uint64_t to_width = size_of(dst.type), from_width = size_of(src.type);
    Operand out("dst", dst, Memory::UB), in("src", src, Memory::UB);
    check_same_or_apart(out, count * to_width, in, count * from_width);
    const uint8_t* from = in.read(0, count * from_width);
    uint8_t* to = out.write(0, count * to_width);
    for (int64_t i = 0; i < count; ++i) {
        convert(to + i * to_width, dst.type, from + i * from_width, src.type, mode);
    }
}

}  // namespace ascend_model
