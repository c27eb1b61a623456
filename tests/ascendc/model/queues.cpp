// TPipe, its buffers and its queues.
#include "memory.h"

namespace ascend_model {
namespace {

using State = Buffer::State;

constexpr uint64_t KB = 1024;
constexpr size_t BUFFER_LIMIT = 64;
constexpr int POSITION_LIMIT = 8;

struct Route {
    Memory memory;
    HardEvent filled, emptied;
};

Route route_of(TPosition position) {
    switch (position) {
    case TPosition::VECIN: return {Memory::UB, HardEvent::MTE2_V, HardEvent::V_MTE2};
    case TPosition::VECOUT: return {Memory::UB, HardEvent::V_MTE3, HardEvent::MTE3_V};
    case TPosition::A2: return {Memory::L0A, HardEvent::MTE1_M, HardEvent::M_MTE1};
    case TPosition::B2: return {Memory::L0B, HardEvent::MTE1_M, HardEvent::M_MTE1};
    case TPosition::C2: return {Memory::BiasTable, HardEvent::MTE1_M, HardEvent::M_MTE1};
    case TPosition::CO1: return {Memory::L0C, HardEvent::M_FIX, HardEvent::FIX_M};
    default: return {Memory::L1, HardEvent::MTE2_MTE1, HardEvent::MTE1_MTE2};
    }
}

uint64_t capacity_of(Memory memory) {
    switch (memory) {
    case Memory::UB: return on_950() ? 248 * KB : 184 * KB - 256;
    case Memory::L1: return on_950() ? 512 * KB : 512 * KB - 256;
    case Memory::L0C: return on_950() ? 256 * KB : 128 * KB;
    case Memory::BiasTable: return on_950() ? 4 * KB : KB;
    default: return 64 * KB;
    }
}

struct Queue {
    Route route;
    size_t depth;
    int first, count, cursor;
    std::vector<int> waiting;
};

// Buffers and queues are numbered across all of a core's TPipes, so a stale number shows.
struct Pipe {
    void* object;
    Site site;
    int first_buffer, first_queue;
    std::vector<Buffer*> buffers;
    std::vector<Queue> queues;
    uint64_t used[6];
    int at_position[10];
};

Pipe pipes[GROUP_CORES];

Pipe& pipe() {
    Pipe& mine = pipes[core->member];
    if (!mine.object) reject("there is no TPipe");
    return mine;
}

Buffer& buffer_numbered(int number) {
    size_t index = number - pipe().first_buffer;
    if (index >= pipe().buffers.size()) reject("the tensor or TBuf has no buffer");
    return *pipe().buffers[index];
}

Queue& queue_for(Site site, const char* call, int number) {
    enter(site, call);
    size_t index = number - pipe().first_queue;
    if (index >= pipe().queues.size()) reject("the queue was never given to InitBuffer");
    Queue& queue = pipe().queues[index];
    if ((queue.route.memory == Memory::UB) != core->vector) {
        reject("this kind of core lacks %s", memory_name(queue.route.memory));
    }
    return queue;
}

Buffer& held_from(const Queue& queue, const Local& view) {
    if (view.buffer < queue.first || view.buffer >= queue.first + queue.count) {
        reject("the tensor is not from this queue");
    }
    return buffer_of(view);
}

int add_buffer(Memory memory, uint32_t bytes) {
    Pipe& mine = pipe();
    check_range("the buffer's length", bytes, 1, UINT32_MAX);
    if (mine.buffers.size() == BUFFER_LIMIT) reject("more than %zu buffers", BUFFER_LIMIT);
    uint64_t& used = mine.used[int(memory)];
    uint64_t size = round_up(bytes, BLOCK);
    if (used + size > capacity_of(memory)) {
        reject("exceeds %s: %lu bytes of %lu", memory_name(memory), used + size,
               capacity_of(memory));
    }
    mine.buffers.push_back(new Buffer(memory, used, size));
    used += size;
    return mine.first_buffer + mine.buffers.size() - 1;
}

int reserve_and_raise(HardEvent event) {
    int id = free_event_id(event);
    raise_flag(event, id);
    core->flags[int(event)][id].reserved = true;
    return id;
}

void lower_and_release(HardEvent event, int id) {
    lower_flag(event, id);
    core->flags[int(event)][id].reserved = false;
}

void move_to(State state, Buffer& buffer, HardEvent event) {
    if (state == State::Held) {
        if (buffer.event >= 0) lower_and_release(event, buffer.event);
        buffer.event = -1;
    } else {
        buffer.event = reserve_and_raise(event);
    }
    buffer.state = state;
    buffer.site = core->site;
}

// On a cube core, TPipe keeps the first M_MTE1 flags set for the high-level Matmul.
int matmul_flags() { return core->vector ? 0 : 3; }

}  // namespace

Buffer& buffer_of(const Local& view) {
    Buffer& buffer = buffer_numbered(view.buffer);
    if (buffer.state == State::Free || buffer.lease != view.lease) {
        reject("the tensor is used after FreeTensor");
    }
    if (buffer.state == State::Queued) reject("the tensor is used between EnQue and DeQue");
    return buffer;
}

void open_pipe(Site site, void* object) {
    enter(site, "TPipe");
    Pipe& mine = pipes[core->member];
    if (mine.object) reject("there is a TPipe already");
    mine.object = object;
    mine.site = site;
    for (int id = 0; id < matmul_flags(); ++id) reserve_and_raise(HardEvent::M_MTE1);
}

void close_pipe(Site site) {
    Pipe& mine = pipe();
    for (const Queue& queue : mine.queues) {
        for (int i = 0; i < queue.count; ++i) {
            Buffer& buffer = buffer_numbered(queue.first + i);
            enter(buffer.site, "the end of the TPipe");
            if (buffer.state == State::Queued) reject("the tensor is never taken by DeQue");
            if (buffer.state == State::Held) reject("the tensor is never freed");
            move_to(State::Held, buffer, queue.route.emptied);
        }
    }
    enter(site, "the end of the TPipe");
    for (int id = 0; id < matmul_flags(); ++id) lower_and_release(HardEvent::M_MTE1, id);
    drain_pipes();
    for (Buffer* buffer : mine.buffers) delete buffer;
    mine = {nullptr, {}, int(mine.first_buffer + mine.buffers.size()),
            int(mine.first_queue + mine.queues.size())};
}

void check_pipe_closed() {
    const Pipe& mine = pipes[core->member];
    if (!mine.object) return;
    enter(mine.site, "TPipe");
    reject("the TPipe outlives the kernel");
}

void* current_pipe(Site site) {
    enter(site, "GetTPipePtr");
    return pipe().object;
}

void init_queue(Site site, int& number, TPosition position, int depth, int buffers,
                uint32_t bytes) {
    enter(site, "InitBuffer");
    Pipe& mine = pipe();
    if (number >= mine.first_queue) reject("the queue has its buffers already");
    check_range("the number of buffers", buffers, 1, BUFFER_LIMIT);
    if ((mine.at_position[int(position)] += buffers) > POSITION_LIMIT) {
        reject("more than %d queue buffers at one position", POSITION_LIMIT);
    }
    Route route = route_of(position);
    int last = 0;
    for (int i = 0; i < buffers; ++i) {
        last = add_buffer(route.memory, bytes);
        buffer_numbered(last).state = State::Free;
    }
    number = mine.first_queue + mine.queues.size();
    mine.queues.push_back({route, size_t(depth), last - buffers + 1, buffers, 0, {}});
}

void init_scratch(Site site, int& number, uint32_t bytes) {
    enter(site, "InitBuffer");
    if (number >= pipe().first_buffer) reject("the TBuf has its buffer already");
    number = add_buffer(Memory::UB, bytes);
    buffer_numbered(number).scratch = true;
}

Local get_scratch(Site site, int number, Type type, uint64_t elements) {
    enter(site, "Get");
    Local view{type, number};
    Operand("the tensor", view, Memory::UB).check_bounds(0, elements * size_of(type));
    return view;
}

Local alloc_tensor(Site site, int number, Type type) {
    Queue& queue = queue_for(site, "AllocTensor", number);
    for (int tried = 0; tried < queue.count; ++tried) {
        int candidate = queue.first + queue.cursor;
        queue.cursor = (queue.cursor + 1) % queue.count;
        Buffer& buffer = buffer_numbered(candidate);
        if (buffer.state != State::Free) continue;
        move_to(State::Held, buffer, queue.route.emptied);
        buffer.forget_contents();
        return {type, candidate, ++buffer.lease};
    }
    reject("the queue has no free buffer: deadlock");
}

void enqueue(Site site, int number, const Local& view) {
    Queue& queue = queue_for(site, "EnQue", number);
    Buffer& buffer = held_from(queue, view);
    if (queue.waiting.size() == queue.depth) reject("exceeds the queue's depth, %zu", queue.depth);
    move_to(State::Queued, buffer, queue.route.filled);
    queue.waiting.push_back(view.buffer);
}

Local dequeue(Site site, int number, Type type) {
    Queue& queue = queue_for(site, "DeQue", number);
    if (queue.waiting.empty()) reject("the queue is empty");
    int oldest = queue.waiting.front();
    queue.waiting.erase(queue.waiting.begin());
    Buffer& buffer = buffer_numbered(oldest);
    move_to(State::Held, buffer, queue.route.filled);
    return {type, oldest, buffer.lease};
}

void free_tensor(Site site, int number, const Local& view) {
    Queue& queue = queue_for(site, "FreeTensor", number);
    move_to(State::Free, held_from(queue, view), queue.route.emptied);
}

}  // namespace ascend_model
