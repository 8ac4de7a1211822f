// How a copy of the simulated libcuda talks to the simulator, whose socket lies beside it.
#pragma once

#include <linux/limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { WORDS = 16, NO_DEVICE = -1 };

struct call {
    char name[40];
    uint64_t sender, is_from_debugger;
    int64_t device;
    // That many bytes follow.
    uint64_t size;
    uint64_t words[WORDS];
};

struct reply {
    uint64_t code, size;
    uint64_t words[WORDS];
    // Not sent. They last until the thread's next call.
    const void *bytes;
};

// Entries follow it, each with its code.
struct fatbin {
    uint32_t magic;
    uint16_t version, header_size;
    uint64_t size;
};

struct fatbin_entry {
    uint32_t kind_and_version, header_size;
    uint64_t size;
    uint32_t unused[3], architecture;
};

// Each is one byte.
enum notice { NOTICE_ATTACH = 1, NOTICE_DETACH, NOTICE_FAULT, NOTICE_EVENTS };

// The runtime calls these too.
void *simulated_host_memory(size_t size, bool is_managed);
struct reply simulated_call(const char *name, int64_t device, const uint64_t words[WORDS], const void *bytes, size_t size);

#define LIST(...) ((const uint64_t[WORDS]){__VA_ARGS__})

#pragma GCC visibility push(hidden)
// Makes the connection by which the simulator knows that this process lives.
struct reply say_hello(bool as_debugger, uint64_t word);
enum notice await_notice(void);
void path_beside_library(const char *name, char path[PATH_MAX]);
#pragma GCC visibility pop
