// Flags between a cube core and its two vector cores (mode 2).
#include "core.h"

namespace ascend_model {
namespace {

constexpr int IDS = 16;
constexpr size_t COUNTER_LIMIT = 15;

struct Signal {
    Site site;
    Clock clock;
};

// The signals of one id from one core to another, and the receiver's tick at each wait.
struct Channel {
    std::vector<Signal> sent;
    std::vector<uint32_t> taken;
};

Channel channels[GROUP_CORES][GROUP_CORES][IDS];

bool is_partner(int member) { return (member == 0) != (core->member == 0); }

void check_flag(int id) {
    if (launch.entry->kind != Kind::Mixed) reject("cross-core flags need a __mix__ kernel");
    check_range("the flag id", id, 0, IDS - 1);
}

void check_mode_and_pipe(int mode, pipe_t pipe) {
    check_range("the mode", mode, 2, 2);
    check_pipe(pipe);
    if (pipe == PIPE_S || pipe == PIPE_ALL) reject("mode 2 lacks pipe %s", pipe_name(pipe));
}

}  // namespace

void cross_core_set(Site site, int mode, pipe_t pipe, int id) {
    if (!barrier_is_live(site, "CrossCoreSetFlag")) return;
    check_flag(id);
    check_mode_and_pipe(mode, pipe);
    Clock clock = everything_before(pipe);
    for (int to = 0; to < GROUP_CORES; ++to) {
        if (!is_partner(to)) continue;
        Channel& channel = channels[core->member][to][id];
        if (channel.sent.size() >= COUNTER_LIMIT) {
            size_t needed = channel.sent.size() - COUNTER_LIMIT;
            if (needed >= channel.taken.size() ||
                clock[to * CORE_LANES + PIPE_ALL] < channel.taken[needed]) {
                reject("cross-core flag %d may count past %zu", id, COUNTER_LIMIT);
            }
        }
        channel.sent.push_back({site, clock});
    }
    note_progress();
}

void cross_core_wait(Site site, int mode, pipe_t pipe, int id) {
    if (!barrier_is_live(site, "CrossCoreWaitFlag")) return;
    check_flag(id);
    // The 910B ignores the template arguments and stops every pipe.
    if (on_950()) check_mode_and_pipe(mode, pipe);
    uint32_t tick = ++core->issued[PIPE_ALL];
    for (int from = 0; from < GROUP_CORES; ++from) {
        if (!is_partner(from)) continue;
        Channel& channel = channels[from][core->member][id];
        while (channel.taken.size() == channel.sent.size()) yield_to_group();
        Clock clock = channel.sent[channel.taken.size()].clock;
        clock[core->lane(PIPE_ALL)] = tick;
        channel.taken.push_back(tick);
        hold_back(on_950() ? pipe : PIPE_S, clock);
        note_progress();
    }
}

void check_signals_taken() {
    core = nullptr;
    for (auto& from : channels) {
        for (auto& to : from) {
            for (int id = 0; id < IDS; ++id) {
                if (to[id].taken.size() < to[id].sent.size()) {
                    Site site = to[id].sent.back().site;
                    reject("%s:%d: CrossCoreSetFlag: cross-core flag %d is never waited for (%s)",
                           site.file, site.line, id, launch.entry->name);
                }
                to[id] = {};
            }
        }
    }
}

}  // namespace ascend_model
