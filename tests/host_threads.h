// A device's threads on the host, with barriers, votes and shared memory.
//
// Each thread of a block is a fiber, which runs until it ends or waits. The order is shuffled each
// time, so a missing barrier lets a reader run before its writer. Shared memory starts poisoned.
#pragma once

#include <ucontext.h>

#include "stand_in.h"

#define SHARED __attribute__((section("shared"))) static
extern char __start_shared[] __attribute__((weak)), __stop_shared[] __attribute__((weak));

namespace threads {

enum State { READY, VOTING, AT_BARRIER, ENDED };
struct Fiber {
    ucontext_t context;
    State state;
    int site;  // The call at which it waits.
    bool vote;
};
constexpr unsigned MOST = 1024, WARP = 32, STACK_BYTES = 64 << 10;
static Fiber fibers[MOST];
static char stacks[MOST][STACK_BYTES];
static ucontext_t scheduler;
static void (*body)();

inline bool wait(State state, int site, bool vote = false) {
    Fiber& fiber = fibers[threadIdx.x];
    fiber.state = state, fiber.site = site, fiber.vote = vote;
    swapcontext(&fiber.context, &scheduler);
    return fiber.vote;
}

template <class T>
T add(T* at, T value) {
    return (*at += value) - value;
}

template <class T>
void least(T* at, int64_t value) {
    if (value < *at) *at = value;
}

static void resume_ready() {
    static uint32_t random = 1;
    unsigned order[MOST];
    for (unsigned k = 0; k < blockDim.x; ++k) {
        const unsigned other = ((random = random * 1664525 + 1013904223) >> 8) % (k + 1);
        order[k] = k, order[k] = order[other], order[other] = k;
    }
    for (unsigned k = 0; k < blockDim.x; ++k) {
        Fiber& fiber = fibers[threadIdx.x = order[k]];
        if (fiber.state == READY) swapcontext(&scheduler, &fiber.context);
    }
}

// A warp's threads that wait at the same vote are its active ones.
static bool settle_votes() {
    bool any = false;
    for (unsigned k = 0; k < blockDim.x; ++k) {
        if (fibers[k].state != VOTING) continue;
        const unsigned end = k - k % WARP + WARP < blockDim.x ? k - k % WARP + WARP : blockDim.x;
        auto is_active = [&](Fiber& f) { return f.state == VOTING && f.site == fibers[k].site; };
        bool all = any = true;
        for (unsigned j = k; j < end; ++j) all &= !is_active(fibers[j]) || fibers[j].vote;
        for (unsigned j = k; j < end; ++j)
            if (is_active(fibers[j])) fibers[j].state = READY, fibers[j].vote = all;
    }
    return any;
}

// False if the threads do not all meet at the same barriers.
static bool run_block() {
    if (__start_shared) memset(__start_shared, 0x55, __stop_shared - __start_shared);
    for (unsigned k = 0; k < blockDim.x; ++k) {
        ucontext_t& context = fibers[k].context;
        getcontext(&context);
        context.uc_stack.ss_sp = stacks[k], context.uc_stack.ss_size = STACK_BYTES;
        makecontext(&context, [] { body(), wait(ENDED, 0); }, 0);
        fibers[k].state = READY;
    }
    while (true) {
        do resume_ready(); while (settle_votes());
        for (unsigned k = 0; k < blockDim.x; ++k)
            if (fibers[k].state != fibers[0].state || fibers[k].site != fibers[0].site) return false;
        if (fibers[0].state == ENDED) return true;
        for (unsigned k = 0; k < blockDim.x; ++k) fibers[k].state = READY;
    }
}

template <class... T>
void unpack(void (*kernel)(T...), void** at) {
    struct Call {
        Call(void (*kernel)(T...), T... values) { kernel(values...); }
    };
    Call{kernel, *(T*)*at++...};  // Braces fix the order.
}

// Blocks go from the last to the first: a device promises no order, and this is the least usual.
template <auto kernel>
bool launch(unsigned blocks, unsigned count, void** parameters, bool can_wait) {
    static void** given;
    given = parameters, body = [] { unpack(kernel, given); };
    gridDim.x = blocks, blockDim.x = count;
    for (blockIdx.x = blocks; blockIdx.x--;) {
        if (can_wait && !run_block()) return false;
        for (threadIdx.x = 0; !can_wait && threadIdx.x < count; ++threadIdx.x) body();
    }
    return true;
}

}  // namespace threads
