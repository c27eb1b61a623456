// The state of a launch and of the core that is running, and how a fault is reported.
#pragma once

#include <array>
#include <cstring>
#include <vector>

#include "model/entry.h"

namespace ascend_model {

using AscendC::HardEvent;
using AscendC::TPosition;

constexpr uint64_t BLOCK = 32;
constexpr uint64_t FRACTAL = 512;
constexpr int EVENT_IDS = 8;

// A group is what one block runs on: a core, or a cube core and its two vector cores. Nothing
// orders two groups, so a vector clock needs a lane for each pipe of one group only. The lane
// numbered PIPE_ALL counts a core's cross-core waits.
constexpr int GROUP_CORES = 3;
constexpr int CORE_LANES = 8;
using Clock = std::array<uint32_t, GROUP_CORES * CORE_LANES>;

struct Flag {
    bool raised;
    bool reserved;  // By a queue, or by TPipe itself.
    Site site;
    Clock clock;
};

struct Core {
    bool vector;
    int group;
    int member;  // In a mixed kernel the cube core is 0.

    uint32_t issued[CORE_LANES];
    Clock finished[CORE_LANES];  // What is over before each pipe's next instruction starts.
    Flag flags[64][EVENT_IDS];

    Site site;  // Of the call being made.
    const char* call;
    pipe_t pipe;

    int lane(int of_pipe) const { return member * CORE_LANES + of_pipe; }
};

struct Counts {
    uint64_t bytes_in, bytes_out, vector_instructions, vector_elements, copies, cube_multiplies;
};

struct Launch {
    int architecture;
    const Entry* entry;
    uint32_t blocks;
    Site ignored_barrier;
    Counts counts;
    std::vector<Site> barriers;
};

extern Launch launch;
extern Core* core;

inline bool on_950() { return launch.architecture == 3510; }
inline const char* chip_name() { return on_950() ? "950" : "910B"; }
inline uint64_t least(uint64_t a, uint64_t b) { return a < b ? a : b; }
inline uint64_t divide_up(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit; }
inline uint64_t round_up(uint64_t value, uint64_t unit) { return divide_up(value, unit) * unit; }

// core.cpp
[[noreturn]] __attribute__((format(printf, 1, 2))) void reject(const char* format, ...);
void check_range(const char* name, int64_t value, int64_t lowest, int64_t highest);
void enter(Site, const char* call);
const char* pipe_name(int pipe);
void check_pipe(pipe_t);
void join(Clock& into, const Clock& other);
Clock everything_before(pipe_t);  // What a flag set by this pipe now would vouch for.
void issue(Site, const char* call, pipe_t);

// flags.cpp
void hold_back(pipe_t, const Clock& until);
void raise_flag(HardEvent, int id);
void lower_flag(HardEvent, int id);
int free_event_id(HardEvent);
void drain_pipes();
bool barrier_is_live(Site, const char* call);
void check_flags_lowered();

// cross_core.cpp
void check_signals_taken();

// queues.cpp
void check_pipe_closed();

// schedule.cpp
void run(void* const* values);
void yield_to_group();  // Lets the group's other cores run; rejects if none of them can.
void note_progress();

}  // namespace ascend_model
