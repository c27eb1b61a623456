// Barriers and flags within a core.
#include "core.h"

namespace ascend_model {
namespace {

pipe_t setter(HardEvent event) { return pipe_t(int(event) / 8); }
pipe_t waiter(HardEvent event) { return pipe_t(int(event) % 8); }

Flag& flag_of(HardEvent event, int id) {
    check_pipe(setter(event));
    check_pipe(waiter(event));
    check_range("the event id", id, 0, EVENT_IDS - 1);
    return core->flags[int(event)][id];
}

[[noreturn]] void reject_flag(HardEvent event, int id, const char* fault) {
    reject("flag %s_%s %d %s", pipe_name(setter(event)), pipe_name(waiter(event)), id, fault);
}

bool same(Site a, Site b) { return a.line == b.line && !strcmp(a.file, b.file); }

}  // namespace

void hold_back(pipe_t pipe, const Clock& until) {
    // The scalar pipe issues every instruction, so when it waits they all do.
    for (int other = 0; other < PIPE_ALL; ++other) {
        if (other == pipe || pipe == PIPE_S) join(core->finished[other], until);
    }
}

void raise_flag(HardEvent event, int id) {
    Flag& flag = flag_of(event, id);
    if (flag.raised) reject_flag(event, id, "is set twice with no wait between");
    flag.raised = true;
    flag.site = core->site;
    flag.clock = everything_before(setter(event));
}

void lower_flag(HardEvent event, int id) {
    Flag& flag = flag_of(event, id);
    if (!flag.raised) reject_flag(event, id, "is waited for but not set: deadlock");
    flag.raised = false;
    hold_back(waiter(event), flag.clock);
}

int free_event_id(HardEvent event) {
    for (int id = 0; id < EVENT_IDS; ++id) {
        if (!flag_of(event, id).reserved) return id;
    }
    reject("all %d event ids of %s_%s are taken", EVENT_IDS, pipe_name(setter(event)),
           pipe_name(waiter(event)));
}

void drain_pipes() {
    Clock all{};
    for (int pipe = 0; pipe < PIPE_ALL; ++pipe) join(all, everything_before(pipe_t(pipe)));
    hold_back(PIPE_S, all);
}

void check_flags_lowered() {
    for (int event = 0; event < 64; ++event) {
        for (int id = 0; id < EVENT_IDS; ++id) {
            const Flag& flag = core->flags[event][id];
            if (!flag.raised) continue;
            enter(flag.site, "SetFlag");
            reject_flag(HardEvent(event), id, "is never waited for");
        }
    }
}

bool barrier_is_live(Site site, const char* call) {
    enter(site, call);
    if (same(site, launch.ignored_barrier)) return false;
    for (Site seen : launch.barriers) {
        if (same(site, seen)) return true;
    }
    launch.barriers.push_back(site);
    return true;
}

void pipe_barrier(Site site, pipe_t pipe) {
    if (!barrier_is_live(site, "PipeBarrier")) return;
    if (pipe == PIPE_ALL) return drain_pipes();
    check_pipe(pipe);
    core->finished[pipe][core->lane(pipe)] = core->issued[pipe];
}

void set_flag(Site site, HardEvent event, int id) {
    if (barrier_is_live(site, "SetFlag")) raise_flag(event, id);
}

void wait_flag(Site site, HardEvent event, int id) {
    if (!barrier_is_live(site, "WaitFlag")) return;
    if (flag_of(event, id).reserved) reject_flag(event, id, "belongs to the TPipe or a queue");
    lower_flag(event, id);
}

int fetch_event_id(Site site, HardEvent event) {
    enter(site, "FetchEventID");
    return free_event_id(event);
}

}  // namespace ascend_model
