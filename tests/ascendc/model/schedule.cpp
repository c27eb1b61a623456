// Runs the groups one after another. The three cores of a mixed group are threads that take
// turns, each running until it has to wait, so every run takes the same path.
#include <pthread.h>
#include <semaphore.h>

#include "memory.h"

namespace ascend_model {
namespace {

struct Member {
    Core core;
    sem_t turn;
    pthread_t thread;
    bool done;
};

Member members[GROUP_CORES];
void* const* arguments;
int fruitless_turns;

void run_core(Core& state) {
    core = &state;
    enter({launch.entry->name, 0}, "entry");
    launch.entry->call(arguments);
    check_pipe_closed();
    check_flags_lowered();
}

void pass_turn(int from) {
    for (int step = 1; step <= GROUP_CORES; ++step) {
        Member& next = members[(from + step) % GROUP_CORES];
        if (!next.done) return void(sem_post(&next.turn));
    }
}

void await_turn(Member& member) {
    while (sem_wait(&member.turn)) {}
    core = &member.core;
}

void* run_member(void* address) {
    Member& member = *static_cast<Member*>(address);
    await_turn(member);
    run_core(member.core);
    member.done = true;
    pass_turn(member.core.member);
    return nullptr;
}

Core& fresh_core(int group, int member, bool vector) {
    Core& state = members[member].core;
    memset(&state, 0, sizeof state);
    state.vector = vector;
    state.group = group;
    state.member = member;
    return state;
}

void run_mixed(int group) {
    note_progress();
    for (int i = 0; i < GROUP_CORES; ++i) {
        fresh_core(group, i, i > 0);
        members[i].done = false;
        sem_init(&members[i].turn, 0, 0);
        if (pthread_create(&members[i].thread, nullptr, run_member, &members[i])) {
            reject("the model could not start a thread");
        }
    }
    sem_post(&members[0].turn);
    for (Member& member : members) pthread_join(member.thread, nullptr);
    check_signals_taken();
}

}  // namespace

void note_progress() { fruitless_turns = 0; }

void yield_to_group() {
    if (++fruitless_turns > 2 * GROUP_CORES) reject("deadlock: no core will set this flag");
    Member& member = members[core->member];
    pass_turn(core->member);
    await_turn(member);
}

void run(void* const* values) {
    arguments = values;
    forget_global_accesses();
    Kind kind = launch.entry->kind;
    for (uint32_t group = 0; group < launch.blocks; ++group) {
        if (kind == Kind::Mixed) {
            run_mixed(group);
        } else {
            run_core(fresh_core(group, 0, kind == Kind::Vector));
        }
    }
    core = nullptr;
}

}  // namespace ascend_model
