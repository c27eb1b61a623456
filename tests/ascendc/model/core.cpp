#include "core.h"

#include <unistd.h>

#include <cstdarg>
#include <cstdio>

namespace ascend_model {

Launch launch;
Core* core;

bool on_vector_core() { return core->vector; }
int64_t block_count() { return launch.blocks; }
int64_t sub_block_index() { return core->member == 2; }
int64_t block_index() { return core->member ? 2 * core->group + sub_block_index() : core->group; }

void reject(const char* format, ...) {
    fflush(stdout);
    if (core) fprintf(stderr, "%s:%d: %s: ", core->site.file, core->site.line, core->call);
    va_list values;
    va_start(values, format);
    vfprintf(stderr, format, values);
    va_end(values);
    if (core) {
        fprintf(stderr, " (%s, %s core %ld of the %s)", launch.entry->name,
                core->vector ? "vector" : "cube", block_index(), chip_name());
    }
    fputc('\n', stderr);
    _exit(1);
}

void check_range(const char* name, int64_t value, int64_t lowest, int64_t highest) {
    if (value < lowest || value > highest) {
        reject("%s is %ld, out of range %ld to %ld", name, value, lowest, highest);
    }
}

void enter(Site site, const char* call) {
    core->site = site;
    core->call = call;
}

const char* pipe_name(int pipe) {
    static const char* const names[] = {"S", "V", "M", "MTE1", "MTE2", "MTE3", "FIX", "ALL"};
    return names[pipe];
}

void check_pipe(pipe_t pipe) {
    bool cube_only = pipe == PIPE_M || pipe == PIPE_MTE1 || pipe == PIPE_FIX;
    bool vector_only = pipe == PIPE_V || (pipe == PIPE_MTE3 && on_950());
    if (core->vector ? cube_only : vector_only) {
        reject("this kind of core lacks pipe %s", pipe_name(pipe));
    }
}

void join(Clock& into, const Clock& other) {
    for (size_t lane = 0; lane < into.size(); ++lane) {
        if (other[lane] > into[lane]) into[lane] = other[lane];
    }
}

Clock everything_before(pipe_t pipe) {
    Clock clock = core->finished[pipe];
    clock[core->lane(pipe)] = core->issued[pipe];
    return clock;
}

void issue(Site site, const char* call, pipe_t pipe) {
    enter(site, call);
    check_pipe(pipe);
    core->pipe = pipe;
    ++core->issued[pipe];
}

}  // namespace ascend_model
