// Who last touched each range of a memory: the race detector.
#pragma once

#include <map>

#include "core.h"

namespace ascend_model {

class History {
public:
    // Both record an access by the instruction being issued, and reject it if nothing orders it
    // after a conflicting one.
    void read(uint64_t begin, uint64_t end);
    void write(uint64_t begin, uint64_t end);
    bool was_written(uint64_t at) const;

    struct Access {
        Site site;
        uint32_t tick;  // 0 for none.
        uint16_t group;
        uint8_t lane;
    };
    struct Range {
        Access write;
        std::vector<Access> reads;  // Since the write; the latest of each lane.
    };
    // By first byte; each range lasts until the next begins.
    using Ranges = std::map<uint64_t, Range>;
    Ranges ranges{{0, {}}};

private:
    Ranges::iterator split(uint64_t at);
};

}  // namespace ascend_model
