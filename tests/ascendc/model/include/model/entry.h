// How a kernel's entry point is described and called.
#pragma once

#include "calls.h"

namespace ascend_model {

enum class Kind { Vector, Cube, Mixed };

struct Parameter {
    size_t bytes;
    bool pointer;
};

struct Entry {
    const char* name;
    Kind kind;
    const Parameter* parameters;  // Ends with one of no bytes.
    void (*call)(void* const* values);
};

void launch_on_stream(const Entry&, uint32_t blocks, void* stream, void* const* values);

template <typename T> inline constexpr bool is_pointer = false;
template <typename T> inline constexpr bool is_pointer<T*> = true;

template <auto kernel>
struct Signature;

template <typename... Ts, void (*kernel)(Ts...)>
struct Signature<kernel> {
    static_assert((__is_trivially_copyable(Ts) && ...),
                  "a kernel takes scalars, plain structs and pointers");
    static constexpr Parameter parameters[] = {{sizeof(Ts), is_pointer<Ts>}..., {0, false}};

    // Only braces evaluate their arguments from left to right.
    struct InOrder {
        InOrder(Ts... values) { kernel(values...); }
    };
    static void call(void* const* values) { InOrder{*static_cast<Ts*>(*values++)...}; }
    static constexpr Entry entry(const char* name, Kind kind) {
        return {name, kind, parameters, call};
    }

    // What name<<<blocks, nullptr, stream>>> becomes in a sample.
    struct Launch {
        Entry entry;
        uint32_t blocks;
        void* stream;
        void operator()(Ts... values) const {
            void* const addresses[] = {&values..., nullptr};
            launch_on_stream(entry, blocks, stream, addresses);
        }
    };
    static Launch launch(const char* name, Kind kind, uint32_t blocks, decltype(nullptr),
                         void* stream) {
        return {entry(name, kind), blocks, stream};
    }
};

// Says which device a sample runs on.
bool choose_device(int architecture, int vector_cores);

// Runs the launch that the arguments and the standard input describe; see child.cpp.
int serve(int argc, char** argv, int architecture, const Entry* entries);

}  // namespace ascend_model

// The search for leaks would double the cost of a launch. Only the executable can turn it off.
extern "C" __attribute__((used)) inline const char* __asan_default_options() {
    return "detect_leaks=0";
}
