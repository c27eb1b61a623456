#include "history.h"

namespace ascend_model {
namespace {

using Access = History::Access;

Access present() {
    return {core->site, core->issued[core->pipe], uint16_t(core->group),
            uint8_t(core->lane(core->pipe))};
}

bool hardware_orders(pipe_t pipe) { return pipe == PIPE_S || (pipe == PIPE_V && on_950()); }

void check_order(const Access& earlier, const char* did, const Access& now, const char* does) {
    if (!earlier.tick) return;
    bool same_group = earlier.group == now.group;
    if (same_group) {
        if (earlier.tick <= core->finished[core->pipe][earlier.lane]) return;
        bool same_pipe = earlier.lane == now.lane;
        if (same_pipe && (earlier.tick == now.tick || hardware_orders(core->pipe))) return;
    }
    bool same_core = same_group && earlier.lane / CORE_LANES == core->member;
    reject("race: %s %s bytes that %s%s %s at %s:%d, with nothing to order them",
           pipe_name(core->pipe), does, pipe_name(earlier.lane % CORE_LANES),
           same_core ? "" : " of another core", did, earlier.site.file, earlier.site.line);
}

void remember(std::vector<Access>& reads, const Access& now) {
    for (Access& read : reads) {
        // An earlier group's read already conflicts with every write to come.
        if (read.group != now.group) return;
        if (read.lane == now.lane) return void(read = now);
    }
    reads.push_back(now);
}

}  // namespace

History::Ranges::iterator History::split(uint64_t at) {
    auto after = ranges.upper_bound(at), holder = std::prev(after);
    return holder->first == at ? holder : ranges.emplace_hint(after, at, holder->second);
}

bool History::was_written(uint64_t at) const {
    return std::prev(ranges.upper_bound(at))->second.write.tick;
}

void History::read(uint64_t begin, uint64_t end) {
    Access now = present();
    auto last = split(end);
    for (auto range = split(begin); range != last; ++range) {
        check_order(range->second.write, "wrote", now, "reads");
        remember(range->second.reads, now);
    }
}

void History::write(uint64_t begin, uint64_t end) {
    if (begin == end) return;
    Access now = present();
    auto last = split(end), first = split(begin);
    for (auto range = first; range != last; ++range) {
        const Access& write = range->second.write;
        if (write.tick == now.tick && write.lane == now.lane && write.group == now.group) {
            reject("its own destinations overlap");
        }
        check_order(write, "wrote", now, "writes");
        for (const Access& read : range->second.reads) check_order(read, "read", now, "writes");
    }
    first->second.write = now;
    first->second.reads.clear();
    ranges.erase(std::next(first), last);
}

}  // namespace ascend_model
