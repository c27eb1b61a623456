// The untyped calls behind the API, the same for both chips.
#pragma once

#include "parameters.h"

namespace ascend_model {

// As a default argument, here() names the caller's line.
struct Site {
    static Site here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
        return {file, line};
    }
    const char* file;
    int line;
};
#define MODEL_SITE ::ascend_model::Site site = ::ascend_model::Site::here()

struct Local {
    Type type;
    int buffer = -1;
    int lease = 0;  // Which AllocTensor of the buffer this came from.
    uint64_t offset = 0;
};

struct Global {
    Type type;
    uint64_t base = 0;  // The pointer that it was bound to.
    uint64_t elements = UINT64_MAX;
    uint64_t index = 0;
};

struct Padding {
    bool filled;
    uint8_t left, right;
    const void* value;
};

struct Product {
    uint16_t m, n, k;
    uint8_t unit_flag;
    bool from_bias, from_zero, plain_row;
};

enum class Operation {
    Add, Sub, Mul, Max, Min, And, Or, Adds, Muls, Maxs, Mins, ShiftLeft, ShiftRight
};

bool on_vector_core();
int64_t block_index();
int64_t block_count();
int64_t sub_block_index();

void open_pipe(Site, void* pipe);
void close_pipe(Site);
void* current_pipe(Site);
void init_queue(Site, int& queue, AscendC::TPosition, int depth, int buffers, uint32_t bytes);
void init_scratch(Site, int& buffer, uint32_t bytes);
Local get_scratch(Site, int buffer, Type, uint64_t elements);
Local alloc_tensor(Site, int queue, Type);
void enqueue(Site, int queue, const Local&);
Local dequeue(Site, int queue, Type);
void free_tensor(Site, int queue, const Local&);
int fetch_event_id(Site, AscendC::HardEvent);

void pipe_barrier(Site, pipe_t);
void set_flag(Site, AscendC::HardEvent, int id);
void wait_flag(Site, AscendC::HardEvent, int id);
void cross_core_set(Site, int mode, pipe_t, int id);
void cross_core_wait(Site, int mode, pipe_t, int id);

void get_value(Site, const Local&, void* value);
void set_value(Site, const Local&, const void* value);
void get_value(Site, const Global&, void* value);
void copy_in(Site, const Local&, const Global&, const WideBlockCopy&, const Padding&);
void copy_out(Site, const Global&, const Local&, const WideBlockCopy&);

void duplicate(Site, const Local& dst, const void* scalar, int64_t count);
void combine(Site, Operation, const Local& dst, const Local& a, const Local& b, int64_t count);
void combine(Site, Operation, const Local& dst, const Local& a, const void* scalar, int64_t count);
void count_from(Site, const Local& dst, const void* first, int64_t count);
void cast(Site, const Local& dst, const Local& src, AscendC::RoundMode, int64_t count);
void gather(Site, const Local& dst, const Local& src, const Local& offsets, uint32_t base,
            int64_t count);
uint64_t gather_mask(Site, const Local& dst, const Local& src, int pattern, bool counter,
                     uint32_t mask, const AscendC::GatherMaskParams&);

void copy_to_l1(Site, const Local&, const Global&, uint32_t count);
void copy_to_l1(Site, const Local&, const Global&, const WideMatrixCopy&);
void copy_bias(Site, const Local& dst, const Local& src, const AscendC::DataCopyParams&);
void load_data(Site, const Local& dst, const Local& src, const AscendC::LoadData2DParams&);
void load_data(Site, const Local& dst, const Local& src, const AscendC::LoadData2DParamsV2&);
void mmad(Site, const Local& c, const Local& a, const Local& b, const Local* bias, const Product&);
void fixpipe(Site, const Global&, const Local&, const AscendC::FixpipeParamsV220&);

}  // namespace ascend_model
