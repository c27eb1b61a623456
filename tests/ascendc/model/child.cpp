// The process that runs one launch for the stand-in. Numbers in binary are 64-bit.
//
// With no arguments it prints each entry point's name and parameters: a size, or * for a pointer.
// Otherwise its arguments are the kernel, the blocks, and the file and line of a barrier to ignore.
//   In:  a count of allocations; for each its host address, size and bytes; then the parameters,
//        a pointer being an allocation's number (from 1; 0 is null) and an offset.
//   Out: a line of counts; a line of barriers; then each written range's host address, size, bytes.
#include <cstdio>
#include <cstdlib>

#include "memory.h"

namespace ascend_model {
namespace {

struct Copy {
    uint64_t host_address;
    Allocation* allocation;
};

void receive(void* data, size_t bytes) {
    if (fread(data, 1, bytes, stdin) != bytes) reject("the launch's input is cut short");
}

uint64_t receive_number() {
    uint64_t number;
    receive(&number, sizeof number);
    return number;
}

void describe(const Entry* entry) {
    for (; entry->name; ++entry) {
        fputs(entry->name, stdout);
        for (const Parameter* p = entry->parameters; p->bytes; ++p) {
            p->pointer ? printf(" *") : printf(" %zu", p->bytes);
        }
        puts("");
    }
}

std::vector<Copy> receive_allocations() {
    std::vector<Copy> copies(receive_number());
    for (Copy& copy : copies) {
        copy.host_address = receive_number();
        copy.allocation = &allocate(receive_number(), copy.host_address % FRACTAL);
        receive(copy.allocation->bytes.data, copy.allocation->bytes.size);
    }
    return copies;
}

std::vector<void*> receive_parameters(const std::vector<Copy>& copies) {
    std::vector<void*> values;
    for (const Parameter* p = launch.entry->parameters; p->bytes; ++p) {
        values.push_back(malloc(p->bytes));
        if (p->pointer) {
            uint64_t number = receive_number(), offset = receive_number();
            store(values.back(), number ? copies[number - 1].allocation->address + offset : 0);
        } else {
            receive(values.back(), p->bytes);
        }
    }
    return values;
}

void send_writes(const Copy& copy) {
    uint64_t begin = 0;
    bool writing = false;
    for (const auto& [at, range] : copy.allocation->history.ranges) {
        if (writing == (range.write.tick != 0)) continue;
        if (writing) {
            uint64_t head[] = {copy.host_address + begin, at - begin};
            fwrite(head, sizeof head, 1, stdout);
            fwrite(copy.allocation->bytes.data + begin, 1, at - begin, stdout);
        }
        writing = !writing;
        begin = at;
    }
}

}  // namespace

int serve(int argc, char** argv, int architecture, const Entry* entries) {
    if (argc == 1) return describe(entries), 0;
    while (strcmp(entries->name, argv[1])) ++entries;
    launch = {architecture, entries, uint32_t(atoi(argv[2])), {argv[3], atoi(argv[4])}};
    std::vector<Copy> copies = receive_allocations();
    run(receive_parameters(copies).data());

    const Counts& c = launch.counts;
    printf("%lu %lu %lu %lu %lu %lu\n", c.bytes_in, c.bytes_out, c.vector_instructions,
           c.vector_elements, c.copies, c.cube_multiplies);
    for (Site site : launch.barriers) printf("%s:%d\t", site.file, site.line);
    puts("");
    for (const Copy& copy : copies) send_writes(copy);
    return 0;
}

}  // namespace ascend_model
