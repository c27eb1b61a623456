// Element types at run time.
#pragma once

#include "core.h"

namespace ascend_model {

// A set of types, as bits.
using Types = unsigned;
template <typename... Ts>
constexpr Types types(Ts... members) {
    return ((1u << int(members)) | ... | 0);
}
inline bool among(Type type, Types set) { return set & types(type); }

constexpr Types INTEGERS_8 = types(Type::I8, Type::U8);
constexpr Types INTEGERS_16 = types(Type::I16, Type::U16);
constexpr Types INTEGERS_32 = types(Type::I32, Type::U32);
constexpr Types INTEGERS_64 = types(Type::I64, Type::U64);
constexpr Types FLOATS = types(Type::Half, Type::BFloat, Type::Float);
constexpr Types WORDS_16_32 = INTEGERS_16 | INTEGERS_32 | FLOATS;

uint64_t size_of(Type);
const char* name_of(Type);
void check_type(Type, Types on_910b, Types added_on_950);

template <typename T>
T load(const void* address) {
    T value;
    __builtin_memcpy(&value, address, sizeof value);
    return value;
}
template <typename T>
void store(void* address, T value) {
    __builtin_memcpy(address, &value, sizeof value);
}

float load_float(const void* address, Type);
void store_float(void* address, Type, float value);
void fill(uint8_t* data, const void* element, uint64_t width, uint64_t count);

// Converts one element, and rejects a value that the new type cannot hold (cast.cpp).
void convert(void* dst, Type to, const void* src, Type from, AscendC::RoundMode);

}  // namespace ascend_model
