// Element-wise instructions of the vector unit.
#include <type_traits>

#include "memory.h"

namespace ascend_model {
namespace {

constexpr Types ARITHMETIC = types(Type::I16, Type::I32, Type::Half, Type::Float);
constexpr Types WIDE = INTEGERS_64 | types(Type::BFloat);
constexpr Types WIDE_AND_UNSIGNED = WIDE | types(Type::U16, Type::U32);

struct Rule {
    const char* name;
    Types on_910b, added_on_950;
};

// In the order of Operation.
constexpr Rule RULES[] = {
    {"Add", ARITHMETIC, WIDE_AND_UNSIGNED | INTEGERS_8},
    {"Sub", ARITHMETIC, WIDE_AND_UNSIGNED | INTEGERS_8},
    {"Mul", ARITHMETIC, WIDE_AND_UNSIGNED},
    {"Max", ARITHMETIC, WIDE_AND_UNSIGNED | INTEGERS_8},
    {"Min", ARITHMETIC, WIDE_AND_UNSIGNED | INTEGERS_8},
    {"And", INTEGERS_16, INTEGERS_8 | INTEGERS_32 | INTEGERS_64},
    {"Or", INTEGERS_16, INTEGERS_8 | INTEGERS_32 | INTEGERS_64},
    {"Adds", ARITHMETIC, WIDE | INTEGERS_8},
    {"Muls", ARITHMETIC, WIDE},
    {"Maxs", ARITHMETIC, WIDE | INTEGERS_8},
    {"Mins", ARITHMETIC, WIDE | INTEGERS_8},
    {"ShiftLeft", INTEGERS_16 | INTEGERS_32, INTEGERS_8 | INTEGERS_64},
    {"ShiftRight", INTEGERS_16 | INTEGERS_32, INTEGERS_8 | INTEGERS_64},
};

template <typename T>
T integer_result(Operation operation, T a, T b, bool& overflow) {
    constexpr int width = 8 * sizeof(T);
    T result = 0;
    switch (operation) {
    case Operation::Add:
    case Operation::Adds: overflow = __builtin_add_overflow(a, b, &result); break;
    case Operation::Sub: overflow = __builtin_sub_overflow(a, b, &result); break;
    case Operation::Mul:
    case Operation::Muls: overflow = __builtin_mul_overflow(a, b, &result); break;
    case Operation::Max:
    case Operation::Maxs: return a > b ? a : b;
    case Operation::Min:
    case Operation::Mins: return a < b ? a : b;
    case Operation::And: return a & b;
    case Operation::Or: return a | b;
    case Operation::ShiftRight: return b == width ? a >> (width - 1) >> 1 : a >> b;
    case Operation::ShiftLeft:
        result = b == width ? 0 : T(uint64_t(a) << b);
        overflow = b == width ? a != 0 : result >> b != a;
    }
    return result;
}

float float_result(Operation operation, float a, float b) {
    switch (operation) {
    case Operation::Add:
    case Operation::Adds: return a + b;
    case Operation::Sub: return a - b;
    case Operation::Mul:
    case Operation::Muls: return a * b;
    case Operation::Max:
    case Operation::Maxs: return a != a || a > b ? a : b;
    default: return a != a || a < b ? a : b;
    }
}

// A scalar is a second source with a step of 0.
struct Arrays {
    uint8_t* dst;
    const uint8_t *a, *b;
    int64_t b_step, count;
};

template <typename T>
void apply_to_integers(Operation operation, Arrays arrays) {
    auto [dst, a, b, b_step, count] = arrays;
    if (operation >= Operation::ShiftLeft) check_range("the shift", load<T>(b), 0, 8 * sizeof(T));
    for (int64_t i = 0; i < count; ++i) {
        T x = load<T>(a + i * sizeof(T)), y = load<T>(b + i * b_step * sizeof(T));
        bool overflow = false;
        store(dst + i * sizeof(T), integer_result(operation, x, y, overflow));
        // Unsigned results wrap. The 910B has none but shifts.
        if (overflow && std::is_signed_v<T>) {
            reject("integer overflow at element %ld, of %ld and %ld", i, int64_t(x), int64_t(y));
        }
    }
}

void apply_to_floats(Operation operation, Type type, Arrays arrays) {
    auto [dst, a, b, b_step, count] = arrays;
    for (int64_t at = 0, width = size_of(type); at < count * width; at += width) {
        float x = load_float(a + at, type), y = load_float(b + at * b_step, type);
        store_float(dst + at, type, float_result(operation, x, y));
    }
}

void apply(Operation operation, Type type, Arrays arrays) {
    switch (type) {
    case Type::I8: return apply_to_integers<int8_t>(operation, arrays);
    case Type::U8: return apply_to_integers<uint8_t>(operation, arrays);
    case Type::I16: return apply_to_integers<int16_t>(operation, arrays);
    case Type::U16: return apply_to_integers<uint16_t>(operation, arrays);
    case Type::I32: return apply_to_integers<int32_t>(operation, arrays);
    case Type::U32: return apply_to_integers<uint32_t>(operation, arrays);
    case Type::I64: return apply_to_integers<int64_t>(operation, arrays);
    case Type::U64: return apply_to_integers<uint64_t>(operation, arrays);
    default: return apply_to_floats(operation, type, arrays);
    }
}

void combine_either(Site site, Operation operation, const Local& dst, const Local& a,
                    const Local* b, const void* scalar, int64_t count) {
    const Rule& rule = RULES[int(operation)];
    if (!issue_vector(site, rule.name, dst.type, rule.on_910b, rule.added_on_950, count)) return;
    uint64_t bytes = count * size_of(dst.type);
    Operand out("dst", dst, Memory::UB);
    auto source = [&](const char* name, const Local& view) {
        Operand in(name, view, Memory::UB);
        check_same_or_apart(out, bytes, in, bytes);
        return in.read(0, bytes);
    };
    const uint8_t* first = source("src0", a);
    const uint8_t* second = b ? source("src1", *b) : static_cast<const uint8_t*>(scalar);
    apply(operation, dst.type, {out.write(0, bytes), first, second, b != nullptr, count});
}

}  // namespace

bool issue_vector(Site site, const char* call, Type type, Types on_910b, Types added_on_950,
                  int64_t count) {
    issue(site, call, PIPE_V);
    check_type(type, on_910b, added_on_950);
    check_range("the count", count, 0, INT32_MAX);
    if (!count && on_950()) reject("a count of 0 is not promised to do nothing on the 950");
    ++launch.counts.vector_instructions;
    launch.counts.vector_elements += count;
    return count;
}

void check_same_or_apart(const Operand& dst, uint64_t dst_bytes, const Operand& src,
                         uint64_t src_bytes) {
    bool same = dst.start == src.start && dst_bytes == src_bytes;
    if (!same && dst.overlaps(dst_bytes, src, src_bytes)) {
        reject("dst and %s overlap in part", src.name);
    }
}

void combine(Site site, Operation operation, const Local& dst, const Local& a, const Local& b,
             int64_t count) {
    combine_either(site, operation, dst, a, &b, nullptr, count);
}

void combine(Site site, Operation operation, const Local& dst, const Local& a, const void* scalar,
             int64_t count) {
    combine_either(site, operation, dst, a, nullptr, scalar, count);
}

void duplicate(Site site, const Local& dst, const void* scalar, int64_t count) {
    Types added = INTEGERS_8 | INTEGERS_64;
    if (!issue_vector(site, "Duplicate", dst.type, WORDS_16_32, added, count)) return;
    uint64_t width = size_of(dst.type);
    fill(Operand("dst", dst, Memory::UB).write(0, count * width), scalar, width, count);
}

void count_from(Site site, const Local& dst, const void* first, int64_t count) {
    uint64_t width = size_of(dst.type);
    if (!on_950()) {
        // The 910B writes the first block from the scalar pipe, and then makes V wait for it.
        issue(site, "CreateVecIndex", PIPE_S);
        Operand("dst", dst, Memory::UB).write(0, least(count * width, BLOCK));
        int id = free_event_id(HardEvent::S_V);
        raise_flag(HardEvent::S_V, id);
        lower_flag(HardEvent::S_V, id);
    }
    Types added = types(Type::I8, Type::I64);
    if (!issue_vector(site, "CreateVecIndex", dst.type, ARITHMETIC, added, count)) return;
    uint8_t* data = Operand("dst", dst, Memory::UB).write(0, count * width);
    for (int64_t i = 0; i < count; ++i) {
        convert(data + i * width, dst.type, &i, Type::I64, AscendC::RoundMode::CAST_RINT);
    }
    apply(Operation::Adds, dst.type, {data, data, static_cast<const uint8_t*>(first), 0, count});
}

}  // namespace ascend_model
