// Element types and enumerations.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ascend_model {

enum class Type { I8, U8, I16, U16, I32, U32, I64, U64, Half, BFloat, Float };

uint16_t narrow(float value, Type type);
float widen(uint16_t bits, Type type);

// Storage only: it can be made from a constant, and has no scalar arithmetic.
template <Type type>
struct Float16 {
    Float16() = default;
    Float16(float value) : bits(narrow(value, type)) {}
    uint16_t bits;
};

template <typename T>
struct TypeOf;
template <Type type>
struct Is {
    static constexpr Type value = type;
};
template <> struct TypeOf<int8_t> : Is<Type::I8> {};
template <> struct TypeOf<uint8_t> : Is<Type::U8> {};
template <> struct TypeOf<int16_t> : Is<Type::I16> {};
template <> struct TypeOf<uint16_t> : Is<Type::U16> {};
template <> struct TypeOf<int32_t> : Is<Type::I32> {};
template <> struct TypeOf<uint32_t> : Is<Type::U32> {};
template <> struct TypeOf<int64_t> : Is<Type::I64> {};
template <> struct TypeOf<uint64_t> : Is<Type::U64> {};
template <> struct TypeOf<float> : Is<Type::Float> {};
template <Type type> struct TypeOf<Float16<type>> : Is<type> {};

}  // namespace ascend_model

using half = ascend_model::Float16<ascend_model::Type::Half>;
using bfloat16_t = ascend_model::Float16<ascend_model::Type::BFloat>;

// Huawei's compiler declares these three outside the namespace.
enum pipe_t { PIPE_S, PIPE_V, PIPE_M, PIPE_MTE1, PIPE_MTE2, PIPE_MTE3, PIPE_FIX, PIPE_ALL };
enum event_t {
    EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7
};
enum QuantMode_t { NoQuant, F322F16, F322BF16 };

namespace AscendC {

using TEventID = int8_t;

enum class TPosition { VECIN, VECOUT, VECCALC, A1, B1, C1, A2, B2, C2, CO1 };
using QuePosition = TPosition;

enum class RoundMode : uint8_t {
    CAST_NONE, CAST_RINT, CAST_FLOOR, CAST_CEIL, CAST_ROUND, CAST_TRUNC, CAST_ODD
};

// An event's value spells its two pipes, one octal digit each.
#define MODEL_EVENT(from, to) from##_##to = PIPE_##from * 8 + PIPE_##to
enum class HardEvent : uint8_t {
    MODEL_EVENT(S, V), MODEL_EVENT(S, MTE2), MODEL_EVENT(S, MTE3),
    MODEL_EVENT(V, S), MODEL_EVENT(V, V), MODEL_EVENT(V, M), MODEL_EVENT(V, MTE1),
    MODEL_EVENT(V, MTE2), MODEL_EVENT(V, MTE3),
    MODEL_EVENT(M, S), MODEL_EVENT(M, V), MODEL_EVENT(M, MTE1), MODEL_EVENT(M, MTE2),
    MODEL_EVENT(M, FIX),
    MODEL_EVENT(MTE1, V), MODEL_EVENT(MTE1, M), MODEL_EVENT(MTE1, MTE2), MODEL_EVENT(MTE1, MTE3),
    MODEL_EVENT(MTE1, FIX),
    MODEL_EVENT(MTE2, S), MODEL_EVENT(MTE2, V), MODEL_EVENT(MTE2, M), MODEL_EVENT(MTE2, MTE1),
    MODEL_EVENT(MTE2, MTE3), MODEL_EVENT(MTE2, FIX),
    MODEL_EVENT(MTE3, S), MODEL_EVENT(MTE3, V), MODEL_EVENT(MTE3, MTE1), MODEL_EVENT(MTE3, MTE2),
    MODEL_EVENT(FIX, S), MODEL_EVENT(FIX, M), MODEL_EVENT(FIX, MTE1), MODEL_EVENT(FIX, MTE2),
    MODEL_EVENT(FIX, MTE3), MODEL_EVENT(FIX, FIX),
};
#undef MODEL_EVENT

}  // namespace AscendC
