"""The host model of Ascend C rejects each kind of fault, passes its mended twin, and computes."""

import functools
import re
from dataclasses import dataclass

import numpy as np
import pytest

from ascendc.model.client import AclError, Client, unwritten

CHIPS = ("910B", "950")

PRELUDE = """
#include "kernel_operator.h"
using namespace AscendC;
using Mode = RoundMode;
#define ORDER(event) { auto id = GetTPipePtr()->FetchEventID(HardEvent::event); \\
    SetFlag<HardEvent::event>(id); WaitFlag<HardEvent::event>(id); }
#define DRAIN PipeBarrier<PIPE_ALL>()
#define QUEUE(name, position, buffers, bytes) \\
    TQue<TPosition::position, 1> name; pipe.InitBuffer(name, buffers, bytes)

template <typename T> __aicore__ GlobalTensor<T> global(GM_ADDR address) {
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer((__gm__ T*)address);
    return tensor;
}
template <typename T> __aicore__ LocalTensor<T> scratch(uint32_t bytes = 1024) {
    TBuf<TPosition::VECCALC> buffer;
    GetTPipePtr()->InitBuffer(buffer, bytes);
    return buffer.Get<T>();
}
template <typename T> __aicore__ LocalTensor<T> filled(T value, LocalTensor<T> tensor) {
    Duplicate(tensor, value, 1024 / sizeof(T));
    DRAIN;
    return tensor;
}
template <typename T> __aicore__ LocalTensor<T> filled(T value) {
    return filled(value, scratch<T>());
}
__aicore__ DataCopyExtParams bytes(uint32_t count) { return {1, count, 0, 0, 0}; }
template <TPosition position, typename T = float> struct Held {
    __aicore__ Held(uint32_t bytes = 16384) {
        GetTPipePtr()->InitBuffer(queue, 1, bytes);
        t = queue.template AllocTensor<T>();
    }
    __aicore__ ~Held() { queue.FreeTensor(t); }
    TQue<position, 1> queue;
    LocalTensor<T> t;
};
// 16 fractals of input in L1, L0A and L0B.
struct Cube {
    __aicore__ Cube(GlobalTensor<float> in) {
        DataCopy(l1.t, in, 2048);
        DRAIN;
        LoadData(a.t, l1.t, LoadData2DParams(0, 16, 1, 0, 0, false, 0));
        LoadData(b.t, l1.t, LoadData2DParams(0, 16, 1, 0, 0, false, 0));
        DRAIN;
    }
    Held<TPosition::A1> l1;
    Held<TPosition::A2> a;
    Held<TPosition::B2> b;
    Held<TPosition::CO1> c;
};
__aicore__ MmadParams shape(int m, int n, int k, bool fresh = true) {
    return MmadParams(m, n, k, 0, false, fresh);
}
"""
MARKS = {"vector": "__vector__", "cube": "__cube__", "mixed": "__mix__(1, 2)"}


@dataclass
class Fault:
    """A kernel that is faulty when `bad`. The last line of `code` is the one to blame."""

    message: str
    code: str
    kind: str = "vector"
    chips: tuple[str, ...] = CHIPS
    blocks: int = 1
    after: str = ""


def on_910b(*arguments, **options):
    return Fault(*arguments, chips=("910B",), **options)


def on_950(*arguments, **options):
    return Fault(*arguments, chips=("950",), **options)


def on_cube(message, code, **options):
    return Fault(message, f"Cube u(in);\n{code}", "cube", **options)


X = """Held<TPosition::VECIN> one(1024), two(1024);
auto x = filled(1.f, one.t), y = filled(2.f, two.t);
"""
Q = "QUEUE(q, VECIN, 2, 64); auto t = q.AllocTensor<float>();\n"
FREE = "q.FreeTensor(t);"
MMAD = "Mmad(u.c.t, u.a.t, u.b.t, shape(16, 16, 8));\n"
FIXPIPE = "Fixpipe(out, u.c.t, FixpipeParamsV220(16, 16, 16, 16, false));"
WRITE_HALVES = "if ASCEND_IS_AIV {" + X + "DataCopyPad(out[GetSubBlockIdx() * 8], x, bytes(32));"
READ_HALVES = "Held<TPosition::A1> l1; DataCopy(l1.t, out, 16); }"

FAULTS = {
    # Alignment, types and ranges
    "misaligned_operand": Fault("src0 is misaligned", X + "Adds(x, y[bad ? 4 : 8], 1.f, 8);"),
    "misaligned_pointer": Fault("misaligned", "global<float>(input + (bad ? 2 : 4)).GetValue(0);"),
    "split_element": Fault("whole elements", X + "DataCopyPad(out, x, bytes(bad ? 6 : 8));"),
    "misaligned_offset": Fault("misaligned", X + "Gather(x, y, filled(bad ? 2u : 4u), 0, 8);"),
    "unsigned_product": on_910b(
        "910B lacks it for uint32_t", X + "auto z = filled(1u); if (bad) Mul(z, z, z, 8);"
    ),
    "wide_and": on_910b("lacks it for int32_t", "auto z = filled(1); if (bad) And(z, z, z, 8);"),
    "unsigned_scalar": Fault("for uint32_t", "auto z = filled(1u); if (bad) Muls(z, z, 2u, 8);"),
    "rounding_mode": Fault(
        "in this rounding mode",
        X + "Cast(scratch<bfloat16_t>(), x, bad ? Mode::CAST_NONE : Mode::CAST_RINT, 8);",
    ),
    "cube_on_vector": Fault("lacks L1", "QUEUE(q, A1, 1, 32); if (bad) q.AllocTensor<float>();"),
    "vector_on_cube": Fault(
        "lacks pipe V", "if (bad) Duplicate(scratch<float>(), 0.f, 8);", "cube"
    ),
    "pipe_pair": Fault("lacks pipe M", "if (bad) SetFlag<HardEvent::M_FIX>(0);"),
    "copy_to_scratch": on_910b(
        "to VECCALC", X + "DataCopyPad(bad ? filled(0.f) : x, in, bytes(4), {});"
    ),
    "copy_from_scratch": Fault(
        "from VECCALC", X + "DataCopyPad(out, bad ? filled(0.f) : x, bytes(4));"
    ),
    "long_gather": on_910b(
        "the count is 16384",
        X + "auto at = scratch<uint32_t>(1 << 16); Duplicate(at, 0u, 16384); DRAIN;\n"
        "Gather(scratch<float>(1 << 16), x, at, 0, 16383 + bad);",
    ),
    "long_shift": Fault("out of range", "auto z = filled(1u); ShiftRight(z, z, 32u + bad, 8);"),
    "many_blocks": Fault(
        "blockCount is 4096",
        "Held<TPosition::VECIN> big(1 << 17);\n"
        "DataCopyPad(big.t, in, {uint16_t(4095 + bad), 4, 0, 0, 0}, {});",
    ),
    "no_count": on_950("count of 0", X + "Add(x, x, y, !bad);"),
    "overlap": Fault("overlap in part", X + "Add(x, x[bad ? 8 : 16], y, 16);"),
    "gather_in_place": Fault("overlap", X + "Gather(x, bad ? x : y, filled(0u), 0, 8);"),
    # Limits
    "past_buffer": Fault("dst exceeds its buffer", X + "Duplicate(x, 0.f, 256 + bad);"),
    "gather_past_buffer": Fault("exceeds", X + "Gather(x, y, filled(1020u), 4 * bad, 8);"),
    "past_ub": Fault(
        "exceeds UB",
        "TBuf<> b; pipe.InitBuffer(b, (__NPU_ARCH__ == 2201 ? 188160 : 253952) + bad);",
    ),
    "past_l0a": Fault("exceeds L0A", "QUEUE(q, A2, 2, 32768 + bad);", "cube"),
    "many_buffers": Fault(
        "more than 64", "for (int i = 0; i < 64 + bad; ++i) { TBuf<> b; pipe.InitBuffer(b, 1); }"
    ),
    "crowded_position": Fault("more than 8", "QUEUE(p, VECIN, 4, 8); QUEUE(q, VECIN, 4 + bad, 8);"),
    "event_id": Fault(
        "event id is 8", "SetFlag<HardEvent::V_S>(7 + bad); WaitFlag<HardEvent::V_S>(7);"
    ),
    "events_run_out": Fault(
        "event ids of M_MTE1 are taken",
        "QUEUE(a, A2, 4, 512); QUEUE(b, B2, 5, 512);\n"
        "for (int i = 0; i < 4; ++i) { auto t = a.AllocTensor<half>(); a.FreeTensor(t); }\n"
        "for (int i = 0; i <= 4 * bad; ++i) { auto t = b.AllocTensor<half>(); b.FreeTensor(t); }",
        "cube",
    ),
    "past_allocation": Fault(
        "outside its allocation", X + "DataCopyPad(out[4095 + bad], x, bytes(4));"
    ),
    "before_allocation": Fault("outside its allocation", "in.GetValue(-bad);"),
    "past_bound_size": Fault(
        "SetGlobalBuffer", "in.SetGlobalBuffer((__gm__ float*)input, 4); in[2].GetValue(1 + bad);"
    ),
    # Integers
    "sum_overflow": Fault("overflow", "auto z = filled(INT32_MAX - 1); Adds(z, z, 1 + bad, 8);"),
    "product_overflow": Fault("overflow", "auto z = filled(46340 + bad); Mul(z, z, z, 8);"),
    "wide_overflow": on_950(
        "overflow", "auto z = filled<int64_t>(INT64_MIN); Adds(z, z, int64_t(-bad), 8);"
    ),
    "shift_overflow": Fault("overflow", "auto z = filled(1); ShiftLeft(z, z, 30 + bad, 8);"),
    "saturating_cast": Fault(
        "65520 would saturate",
        "Cast(scratch<half>(), filled(65519.f + bad), Mode::CAST_RINT, 8);",
    ),
    "saturating_integer": Fault(
        "32768 would saturate",
        "Cast(scratch<int16_t>(), filled(32767 + bad), Mode::CAST_NONE, 8);",
    ),
    # Contents
    "unwritten_scratch": Fault("never written", X + "Add(x, y, bad ? scratch<float>() : y, 8);"),
    "unwritten_global": Fault("never written", "(bad ? out : in).GetValue(0);"),
    "junk_padding": Fault(
        "never written",
        X + "DataCopyPad(x, in, bytes(12), {!bad, 0, 5, 0}); DRAIN; Adds(y, x, 1.f, 8);",
    ),
    "reallocated": Fault(
        "never written",
        "QUEUE(q, VECOUT, 1, 64); auto t = q.AllocTensor<float>(); Duplicate(t, 0.f, 8); DRAIN;\n"
        "if (bad) { q.FreeTensor(t); t = q.AllocTensor<float>(); } t.GetValue(0);",
        after=FREE,
    ),
    "junk_gathered": Fault(
        "never written",
        "auto x = scratch<int>(), y = scratch<int>(); Duplicate(x, 1, 10); DRAIN; uint64_t kept;\n"
        "GatherMask(y, x, 1, false, 0, {1, 1, 8, 0}, kept); DRAIN; y.GetValue(4 + bad);",
    ),
    # Flags and queues
    "unset_flag": Fault(
        "not set", "if (!bad) SetFlag<HardEvent::V_S>(0);\nWaitFlag<HardEvent::V_S>(0);"
    ),
    "doubled_flag": Fault(
        "set twice",
        "SetFlag<HardEvent::V_S>(0);\nif (bad) SetFlag<HardEvent::V_S>(0);",
        after="WaitFlag<HardEvent::V_S>(0);",
    ),
    "leftover_flag": Fault(
        "never waited",
        "SetFlag<HardEvent::V_S>(0);",
        after="if (!bad) WaitFlag<HardEvent::V_S>(0);",
    ),
    "queue_flag_taken": Fault(
        "set twice",
        Q + FREE + "\nSetFlag<HardEvent::V_MTE2>(!bad);",
        after="WaitFlag<HardEvent::V_MTE2>(1);",
    ),
    "empty_queue": Fault("is empty", Q + "if (!bad) q.EnQue(t); q.DeQue<float>();", after=FREE),
    "deep_queue": Fault(
        "depth",
        Q + "auto s = q.AllocTensor<float>(); q.EnQue(t); if (bad) q.EnQue(s);",
        after="q.DeQue<float>(); q.FreeTensor(s);" + FREE,
    ),
    "no_free_buffer": Fault(
        "no free buffer",
        Q + "auto s = q.AllocTensor<float>(); if (bad) q.AllocTensor<float>();",
        after="q.FreeTensor(s);" + FREE,
    ),
    "used_in_queue": Fault(
        "between EnQue and DeQue",
        Q + "q.EnQue(t); if (!bad) q.DeQue<float>(); Duplicate(t, 0.f, 8);",
        after=FREE,
    ),
    "used_after_free": Fault("after FreeTensor", Q + FREE + "if (bad) Duplicate(t, 0.f, 8);"),
    "wrong_queue": Fault(
        "not from this", Q + "QUEUE(p, VECIN, 1, 64); (bad ? p : q).FreeTensor(t);"
    ),
    "never_freed": Fault("never freed", Q.strip(), after="if (!bad) " + FREE),
    "second_pipe": Fault("TPipe already", "if (bad) { TPipe other; }"),
    # Order within a core
    "copy_then_vector": Fault(
        "V reads bytes that MTE2 wrote",
        X + "DataCopyPad(x, in, bytes(32), {}); if (!bad) ORDER(MTE2_V);\nAdds(y, x, 1.f, 8);",
    ),
    "vector_then_copy": Fault(
        "MTE2 writes bytes that V read",
        X + "Adds(y, x, 1.f, 8); if (!bad) ORDER(V_MTE2);\nDataCopyPad(x, in, bytes(32), {});",
    ),
    "vector_then_scalar": Fault(
        "S reads bytes that V wrote",
        X + "Duplicate(x, 0.f, 8); if (!bad) ORDER(V_S);\nx.GetValue(7);",
    ),
    "scalar_then_vector": Fault(
        "V writes bytes that S read",
        X + "x.GetValue(7); if (!bad) ORDER(S_V);\nDuplicate(x, 0.f, 8);",
    ),
    "flag_too_early": Fault(
        "race",
        X + "if (bad) SetFlag<HardEvent::V_MTE3>(0); Duplicate(x, 0.f, 8);\n"
        "if (!bad) SetFlag<HardEvent::V_MTE3>(0); WaitFlag<HardEvent::V_MTE3>(0);\n"
        "DataCopyPad(out, x, bytes(32));",
    ),
    "broken_chain": Fault(
        "MTE3 reads bytes that MTE2 wrote",
        X + "DataCopyPad(x, in, bytes(32), {}); if (!bad) ORDER(MTE2_V); ORDER(V_MTE3);\n"
        "DataCopyPad(out, x, bytes(32));",
    ),
    "wrong_position": Fault(
        "MTE3 reads bytes that MTE2 wrote",
        Q + "DataCopyPad(t, in, bytes(32), {}); q.EnQue(t); t = q.DeQue<float>();\n"
        "if (!bad) ORDER(MTE2_MTE3); DataCopyPad(out, t, bytes(32));",
        after=FREE,
    ),
    "vector_then_vector": on_910b(
        "V reads bytes that V wrote",
        X + "Duplicate(x, 0.f, 8); if (!bad) PipeBarrier<PIPE_V>();\nAdds(y, x, 1.f, 8);",
    ),
    "copies_in": Fault(
        "MTE2 writes bytes that MTE2 wrote",
        X + "DataCopyPad(x, in, bytes(4), {}); if (!bad) PipeBarrier<PIPE_MTE2>();\n"
        "DataCopyPad(x, in, bytes(4), {});",
    ),
    "copies_out": Fault(
        "MTE3 writes bytes that MTE3 wrote",
        X + "DataCopyPad(out, x, bytes(8));\nDataCopyPad(out[2 - bad], y, bytes(8));",
    ),
    "through_global": Fault(
        "MTE2 reads bytes that MTE3 wrote",
        X + "DataCopyPad(out, x, bytes(8)); if (!bad) ORDER(MTE3_MTE2);\n"
        "DataCopyPad(y, out, bytes(8), {});",
    ),
    "index_over_vector": on_910b(
        "S writes bytes that V read",
        X + "Adds(y, x, 1.f, 8); PipeBarrier<PIPE_V>(); if (!bad) ORDER(V_S);\n"
        "CreateVecIndex(x, 0.f, 64);",
    ),
    "stale_cache": Fault(
        "scalar cache", X + "DataCopyPad(in, x, bytes(4)); DRAIN; in.GetValue(!bad);"
    ),
    # The cube
    "overlapping_strips": on_cube(
        "own destinations overlap",
        "DataCopy(u.l1.t, in, Nd2NzParams(1, 16, 16, 0, 16, 16 - bad, 1, 0));",
    ),
    "load_start": on_cube(
        "startIndex is ambiguous",
        "LoadData(u.a.t, u.l1.t, LoadData2DParams(bad, 2, 2, 0, 0, false, 0));",
        chips=("950",),
    ),
    "misaligned_fractal": on_cube(
        "misaligned",
        "LoadData(u.a.t[bad ? 64 : 128], u.l1.t, LoadData2DParams(0, 1, 1, 0, 0, 0, 0));",
    ),
    "load_v2": on_cube(
        "lacks LoadData2DParamsV2",
        "if (bad) LoadData(u.a.t, u.l1.t, LoadData2DParamsV2());",
        chips=("910B",),
    ),
    "load_gap": on_cube(
        "lacks dstGap",
        "LoadData(u.a.t, u.l1.t, LoadData2DParams(0, 2, 1, 0, bad, false, 0));",
        chips=("950",),
    ),
    "swapped_operands": on_cube(
        "must be in L0A", "Mmad(u.c.t, bad ? u.b.t : u.a.t, u.b.t, shape(16, 16, 8));"
    ),
    "unloaded_fractal": on_cube(
        "never written", "Mmad(u.c.t, u.a.t, u.b.t, shape(16, 16, 128 + bad));"
    ),
    "accumulating_junk": on_cube(
        "never written", "Mmad(u.c.t, u.a.t, u.b.t, shape(16, 16, 8, !bad));"
    ),
    "small_accumulation": on_cube(
        "M reads bytes that M wrote",
        "Mmad(u.c.t, u.a.t, u.b.t, shape(bad ? 48 : 64, 48, 8));\n"
        "Mmad(u.c.t, u.a.t, u.b.t, shape(bad ? 48 : 64, 48, 8, false));",
    ),
    "product_then_fixpipe": on_cube(
        "FIX reads bytes that M wrote", MMAD + "if (!bad) ORDER(M_FIX);" + FIXPIPE
    ),
    "two_fixpipes": on_cube(
        "FIX writes bytes that FIX wrote",
        f"{MMAD}DRAIN; {FIXPIPE}\nif (!bad) PipeBarrier<PIPE_FIX>(); {FIXPIPE}",
    ),
    "ragged_fixpipe": on_cube(
        "no multiple of 16",
        MMAD + "DRAIN; Fixpipe(out, u.c.t, FixpipeParamsV220(16 - bad, 16, 16, 16, false));",
    ),
    "junk_columns": on_cube(
        "never written", "Mmad(u.c.t, u.a.t, u.b.t, shape(16, 16 - bad, 8)); DRAIN;" + FIXPIPE
    ),
    # Order between cores
    "cores_write": Fault(
        "MTE3 of another core wrote",
        X + "DataCopyPad(out[GetBlockIdx() * (2 - bad)], x, bytes(8));",
        blocks=2,
    ),
    "cores_read_and_write": Fault(
        "S of another core read",
        X + "in.GetValue(!bad); DRAIN;\nif (GetBlockIdx()) DataCopyPad(in, x, bytes(4));",
        blocks=2,
    ),
    "signal_from_wrong_pipe": Fault(
        "MTE3 of another core wrote",
        WRITE_HALVES
        + "bad ? CrossCoreSetFlag<2, PIPE_V>(3) : CrossCoreSetFlag<2, PIPE_MTE3>(3); }\n"
        "else { CrossCoreWaitFlag<2, PIPE_MTE2>(3);" + READ_HALVES,
        "mixed",
    ),
    "wait_on_wrong_pipe": on_950(
        "MTE3 of another core wrote",
        WRITE_HALVES + "CrossCoreSetFlag<2, PIPE_MTE3>(3); }\n"
        "else { bad ? CrossCoreWaitFlag<2, PIPE_M>(3) : CrossCoreWaitFlag<2, PIPE_MTE2>(3);"
        + READ_HALVES,
        "mixed",
    ),
    "idle_partner": Fault(
        "deadlock",
        "if ASCEND_IS_AIV { if (!bad || GetSubBlockIdx()) CrossCoreSetFlag<2, PIPE_MTE3>(0); }\n"
        "else CrossCoreWaitFlag<2, PIPE_MTE2>(0);",
        "mixed",
        blocks=2,
    ),
    "leftover_signal": Fault(
        "never waited",
        "if ASCEND_IS_AIC CrossCoreSetFlag<2, PIPE_FIX>(0);",
        "mixed",
        after="else if (!bad || GetSubBlockIdx()) CrossCoreWaitFlag<2, PIPE_MTE2>(0);",
    ),
    "signal_overflow": Fault(
        "count past 15",
        "for (int i = 0; i < 40; ++i)\n"
        "if ASCEND_IS_AIV { CrossCoreWaitFlag<2, PIPE_MTE3>(0);\n"
        "  if (!bad) CrossCoreSetFlag<2, PIPE_MTE3>(1); }\n"
        "else { CrossCoreSetFlag<2, PIPE_FIX>(0); if (!bad) CrossCoreWaitFlag<2, PIPE_FIX>(1); }",
        "mixed",
    ),
    "signal_unmixed": Fault("need a __mix__", "if (bad) CrossCoreSetFlag<2, PIPE_MTE3>(0);"),
}

COMPUTATIONS = """
// Twice the product of a (m x k) and b (n x k) transposed; with a bias, ReLU too.
template <typename T, typename Out>
__aicore__ void multiply(GM_ADDR a, GM_ADDR b, GM_ADDR bias, GM_ADDR out, int m, int n, int k) {
    TPipe pipe;
    Held<TPosition::A1, T> a1; Held<TPosition::A2, T> a2;
    Held<TPosition::B1, T> b1; Held<TPosition::B2, T> b2;
    Held<TPosition::C1> c1; Held<TPosition::C2> c2(256); Held<TPosition::CO1> c;
    const int rows = (m + 15) / 16, columns = n / 16, depth = (k * sizeof(T) + 31) / 32;
    const int fractal = 512 / sizeof(T);
    DataCopy(a1.t, global<T>(a), Nd2NzParams(1, m, k, 0, k, m == 1 ? 1 : rows * 16, 1, 0));
    DataCopy(b1.t, global<T>(b), Nd2NzParams(1, n, k, 0, k, n, 1, 0));
    if (bias) DataCopy(c1.t, global<float>(bias), n);
    ORDER(MTE2_MTE1);
#if __NPU_ARCH__ == 3510
    LoadData(a2.t, a1.t, LoadData2DParamsV2(0, 0, rows, depth, rows, rows, false, 0));
    LoadData(b2.t, b1.t, LoadData2DParamsV2(0, 0, columns, depth, columns, columns, false, 0));
#else
    for (int i = 0; i < rows; ++i)
        LoadData(a2.t[i * depth * fractal], a1.t, LoadData2DParams(i, depth, rows, 0, 0, false, 0));
    LoadData(b2.t, b1.t, LoadData2DParams(0, columns * depth, 1, 0, 0, false, 0));
#endif
    if (bias) DataCopy(c2.t, c1.t, DataCopyParams(1, n / (__NPU_ARCH__ == 3510 ? 8 : 16), 0, 0));
    ORDER(MTE1_M);
    if (bias) Mmad(c.t, a2.t, b2.t, c2.t, shape(m, n, k, false));
    else Mmad(c.t, a2.t, b2.t, shape(m, n, k));
    PipeBarrier<PIPE_M>();
    Mmad(c.t, a2.t, b2.t, shape(m, n, k, false));
    ORDER(M_FIX);
    FixpipeParamsV220 way_out(n, m, rows * 16, n, bias != nullptr);
    way_out.quantPre = sizeof(Out) == 2 ? QuantMode_t::F322F16 : QuantMode_t::NoQuant;
    Fixpipe(global<Out>(out), c.t, way_out);
}
#define MULTIPLY(name, T) extern "C" __global__ __cube__ void name( \\
    GM_ADDR a, GM_ADDR b, GM_ADDR bias, GM_ADDR out, int m, int n, int k) { \\
    multiply<T, T>(a, b, bias, out, m, n, k); }
MULTIPLY(multiply_float32, float)
MULTIPLY(multiply_float16, half)

// L0A and L0B get the input's bytes as they are, to show the layouts that Mmad reads.
extern "C" __global__ __cube__ void multiply_raw(GM_ADDR input, GM_ADDR output) {
    TPipe pipe;
    Cube u(global<float>(input));
    Mmad(u.c.t, u.a.t, u.b.t, shape(32, 48, 24));
    DRAIN;
    Fixpipe(global<float>(output), u.c.t, FixpipeParamsV220(48, 32, 32, 48, false));
}

// x holds the input, and y becomes the output.
#define MAP(name, From, To, ...) extern "C" __global__ __vector__ void name( \\
    GM_ADDR input, GM_ADDR output, int n, int outputs, int option) { \\
    TPipe pipe; \\
    Held<TPosition::VECIN, From> source(32768); Held<TPosition::VECOUT, To> result(32768); \\
    auto x = source.t; auto y = result.t; uint64_t kept; \\
    DataCopyPad(x, global<From>(input), bytes(n * sizeof(From)), {}); DRAIN; \\
    __VA_ARGS__; DRAIN; \\
    DataCopyPad(global<To>(output), y, bytes(outputs * sizeof(To))); }
MAP(to_half, float, half, Cast(y, x, Mode(option), n))
MAP(from_half, half, float, Cast(y, x, Mode::CAST_NONE, n))
MAP(to_bfloat, float, bfloat16_t, Cast(y, x, Mode::CAST_RINT, n))
MAP(to_integer, float, int64_t, Cast(y, x, Mode(option), n))
MAP(extremes, float, float, Max(y, x, x[8], 8); Min(y[8], x, x[8], 8))
MAP(shift_signed, int32_t, int32_t, ShiftRight(y, x, option, n))
MAP(shift_unsigned, uint32_t, uint32_t, ShiftLeft(y, x, uint32_t(option), n))
MAP(square, uint64_t, uint64_t, Mul(y, x, x, n))
MAP(pick, int32_t, int32_t, GatherMask(y, x, option, false, 0, GatherMaskParams(1, 2, 8, 0), kept))
MAP(pick_counted, int32_t, int32_t, GatherMask(y, x, option, true, n, {1, 1, 8, 0}, kept))
MAP(reverse, int32_t, int32_t, auto at = scratch<int32_t>(); CreateVecIndex(at, 1 - n, n); DRAIN;
    Muls(at, at, -4, n); DRAIN; Gather(y, x, at.ReinterpretCast<uint32_t>(), 0, n))
MAP(pad_rows, int32_t, int32_t,
    DataCopyPad(y, global<int32_t>(input), {2, 12, 4, 0, 0}, {true, 1, 2, -1}))
"""


def source_of(name, fault):
    return f"""
extern "C" __global__ {MARKS[fault.kind]} void {name}(GM_ADDR input, GM_ADDR output, int bad) {{
    TPipe pipe;
    auto in = global<float>(input), out = global<float>(output);
#line 1 "{name}.h"
{fault.code}
{fault.after}
}}
"""


@functools.cache
def loaded(chip):
    client = Client(chip)
    source = PRELUDE + COMPUTATIONS + "".join(source_of(*item) for item in FAULTS.items())
    return client, client.load(client.build(source))


def launch(chip, name, *values, blocks=1):
    client, binary = loaded(chip)
    client.launch(binary, name, *values, blocks=blocks)
    return client.model.launches()[-1]


def run_fault(chip, name, bad):
    values = np.ones(4096, np.float32), unwritten(4096), np.int32(bad)
    return launch(chip, name, *values, blocks=FAULTS[name].blocks)


def mapped(chip, name, values, dtype, option=0, outputs=None):
    out = np.zeros(outputs or len(values), dtype)
    launch(chip, name, values, out, *np.int32([len(values), len(out), option]))
    return out


@pytest.mark.parametrize(
    ("name", "chip"), [(name, chip) for name, fault in FAULTS.items() for chip in fault.chips]
)
def test_a_fault_is_rejected_at_its_line_and_its_twin_passes(name, chip):
    fault = FAULTS[name]
    line = len(fault.code.splitlines())
    with pytest.raises(AclError, match=rf": {name}\.h:{line}: .*{re.escape(fault.message)}"):
        run_fault(chip, name, bad=True)
    assert run_fault(chip, name, bad=False).kernel == name


@pytest.mark.parametrize(
    ("name", "chip"),
    [
        ("unsigned_product", "950"),
        ("wide_and", "950"),
        ("vector_then_vector", "950"),
        ("copy_to_scratch", "950"),
        ("index_over_vector", "950"),
        ("no_count", "910B"),
        ("load_gap", "910B"),
        ("wait_on_wrong_pipe", "910B"),
    ],
)
def test_one_chips_fault_is_allowed_on_the_other(name, chip):
    assert run_fault(chip, name, bad=True).kernel == name


@pytest.mark.parametrize("chip", CHIPS)
class TestResults:
    @pytest.mark.parametrize("dtype", ["float32", "float16"])
    @pytest.mark.parametrize("biased", [False, True])
    @pytest.mark.parametrize(("m", "n", "k"), [(1, 32, 37), (2, 16, 1), (35, 48, 41)])
    def test_products_match_numpy(self, chip, dtype, biased, m, n, k):
        rng = np.random.default_rng(0)
        a, b = (rng.integers(-3, 4, (rows, k)).astype(dtype) for rows in (m, n))
        bias, out = rng.integers(-9, 9, n).astype(np.float32), np.zeros((m, n), dtype)
        values = a, b, bias if biased else np.uint64(0), out, *np.int32([m, n, k])
        counts = launch(chip, f"multiply_{dtype}", *values)
        twice = 2 * a @ b.T
        np.testing.assert_array_equal(out, np.maximum(twice + bias, 0) if biased else twice)
        assert counts.cube_multiplies == 2 * m * n * k
        assert counts.bytes_in == a.nbytes + b.nbytes + biased * bias.nbytes

    def test_mmad_reads_each_chips_fractal_layout(self, chip):
        raw = np.random.default_rng(0).integers(-9, 9, 2048).astype(np.float32)
        out = unwritten(32 * 48).reshape(32, 48)
        launch(chip, "multiply_raw", raw, out)
        zz = raw[: 32 * 24].reshape(2, 3, 16, 8).transpose(0, 2, 1, 3).reshape(32, 24)
        nz = raw[: 32 * 24].reshape(3, 32, 8).transpose(1, 0, 2).reshape(32, 24)
        zn = raw[: 24 * 48].reshape(3, 48, 8).transpose(0, 2, 1).reshape(24, 48)
        np.testing.assert_array_equal(out, (zz if chip == "910B" else nz) @ zn)

    def test_half_converts_as_in_numpy(self, chip):
        halves = np.arange(0, 1 << 16, 9, dtype=np.uint16).view(np.float16)
        np.testing.assert_array_equal(mapped(chip, "from_half", halves, np.float32), halves)
        finite = halves[np.abs(halves) < 65504]
        ties = (finite.astype(np.float32) + np.nextafter(finite, np.float16(np.inf))) / 2
        for floats in (ties, np.nextafter(ties, 0), np.float32([np.inf, np.nan, -0.0, 1e-9])):
            rounded = mapped(chip, "to_half", floats, np.float16, option=1)
            np.testing.assert_array_equal(rounded, floats.astype(np.float16))

    @pytest.mark.parametrize(
        ("mode", "expected"),
        [(1, [2, -2, 3]), (2, [2, -3, 2]), (3, [3, -2, 3]), (4, [3, -3, 3]), (5, [2, -2, 2])],
        ids=["rint", "floor", "ceil", "round", "trunc"],
    )
    def test_rounding_modes(self, chip, mode, expected):
        values = np.float32([2.5, -2.5, 2.75])
        assert mapped(chip, "to_integer", values, np.int64, mode).tolist() == expected
        # Halves from 1024 up are one apart.
        offsets = np.float32([1024, -1024, 1024])
        halves = mapped(chip, "to_half", values + offsets, np.float16, mode)
        assert (halves - offsets).tolist() == expected

    def test_bfloat16_ties_go_to_even(self, chip):
        floats = np.uint32([0x3F808000, 0x3F818000, 0xBF808001]).view(np.float32)
        assert mapped(chip, "to_bfloat", floats, np.uint16).tolist() == [0x3F80, 0x3F82, 0xBF81]

    def test_max_and_min_keep_nan(self, chip):
        a, b = np.float32([[np.nan, 1, 2, -np.inf] * 2, [1, np.nan, 3, 0] * 2])
        out = mapped(chip, "extremes", np.r_[a, b], np.float32)
        np.testing.assert_array_equal(out, np.r_[np.maximum(a, b), np.minimum(a, b)])

    @pytest.mark.parametrize("shift", [0, 5, 32])
    def test_shifts(self, chip, shift):
        values = np.int32([-77, 77, -(2**31)])
        right = mapped(chip, "shift_signed", values, np.int32, shift)
        left = mapped(chip, "shift_unsigned", values, np.uint32, shift)
        assert right.tolist() == [value >> shift for value in values.tolist()]
        assert left.tolist() == [(value << shift) % 2**32 for value in values.tolist()]

    @pytest.mark.parametrize(
        ("pattern", "kept"), [(1, np.s_[::2]), (2, np.s_[1::2]), (5, np.s_[2::4]), (7, np.s_[:])]
    )
    def test_gather_mask(self, chip, pattern, kept):
        for name, count in (("pick", 128), ("pick_counted", 151)):
            values = np.arange(count, dtype=np.int32)
            out = mapped(chip, name, values, np.int32, pattern, len(values[kept]))
            np.testing.assert_array_equal(out, values[kept])

    def test_gather_and_padding(self, chip):
        values = np.arange(21, dtype=np.int32)
        np.testing.assert_array_equal(mapped(chip, "reverse", values, np.int32), values[::-1])
        rows = mapped(chip, "pad_rows", values, np.int32, outputs=16).reshape(2, 8)
        assert rows.tolist() == [[-1, 0, 1, 2, -1, -1, -1, -1], [-1, 4, 5, 6, -1, -1, -1, -1]]


def test_unsigned_products_wrap_on_the_950():
    values = np.uint64([3, 2**63 + 5, 2**40 + 1])
    np.testing.assert_array_equal(mapped("950", "square", values, np.uint64), values * values)
