#include "numbers.h"

namespace ascend_model {

uint64_t size_of(Type type) {
    static const uint8_t sizes[] = {1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4};
    return sizes[int(type)];
}

const char* name_of(Type type) {
    static const char* const names[] = {"int8_t",   "uint8_t", "int16_t",  "uint16_t",
                                        "int32_t",  "uint32_t", "int64_t", "uint64_t",
                                        "half",     "bfloat16_t", "float"};
    return names[int(type)];
}

void check_type(Type type, Types on_910b, Types added_on_950) {
    if (!among(type, on_910b | (on_950() ? added_on_950 : 0))) {
        reject("the %s lacks it for %s", chip_name(), name_of(type));
    }
}

// To the nearest, and ties to even.
uint16_t narrow(float value, Type type) {
    uint32_t bits = load<uint32_t>(&value), sign = bits >> 16 & 0x8000, size = bits & 0x7FFFFFFF;
    if (value != value) return sign | 0x7FFF;
    if (type == Type::BFloat) return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    float magnitude = __builtin_fabsf(value);
    if (magnitude >= 65520.0f) return sign | 0x7C00;
    if (magnitude < 0x1p-14f) return sign | uint32_t(__builtin_rintf(magnitude * 0x1p24f));
    return sign | (size - (112u << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
}

float widen(uint16_t bits, Type type) {
    uint32_t wide = uint32_t(bits) << 16, size = bits & 0x7FFF;
    if (type == Type::BFloat) return load<float>(&wide);
    uint32_t rebiased = (size << 13) + ((size >= 0x7C00 ? 224u : 112u) << 23);
    float magnitude = size < 0x400 ? size * 0x1p-24f : load<float>(&rebiased);
    return bits >> 15 ? -magnitude : magnitude;
}

float load_float(const void* address, Type type) {
    return type == Type::Float ? load<float>(address) : widen(load<uint16_t>(address), type);
}

void store_float(void* address, Type type, float value) {
    type == Type::Float ? store(address, value) : store(address, narrow(value, type));
}

void fill(uint8_t* data, const void* element, uint64_t width, uint64_t count) {
    if (!count) return;
    memcpy(data, element, width);
    for (uint64_t done = width, all = width * count; done < all; done *= 2) {
        memcpy(data + done, data, least(done, all - done));
    }
}

}  // namespace ascend_model
