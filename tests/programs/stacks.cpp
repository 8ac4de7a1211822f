// Threads that wait in known places. Each scene prints "ready" once all of its threads have arrived.
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <string>

#define CALLED __attribute__((noipa))

static std::atomic<int> missing{1};
static volatile int after;  // Written after a call, so that the call is no jump.

extern "C" CALLED void park() {
    if (--missing == 0) after = write(1, "ready\n", 6);
    for (;;) pause();  // @park
}

namespace job {
__attribute__((always_inline)) inline void inlined() {
    park();  // @inlined
    after = 1;
}

template <typename T> CALLED void launch(T) {
    inlined();  // @launch
    after = 2;
}

CALLED static void *work(void *) {
    park();  // @work
    return nullptr;
}
}  // namespace job

// With `exported` just before it, in case a stripped file lends its name.
extern "C" CALLED void exported() { after = 3; }
CALLED static void hidden() { park(); after = 4; }

CALLED static void handle(int) { park(); after = 5; }
CALLED static void call(void (*function)()) {
    function();  // @call
    after = 6;
}

CALLED static void recurse(int depth) {
    depth ? recurse(depth - 1) : park();
    after = 7;
}

CALLED static void smash() {
    memset(__builtin_frame_address(0), 0x41, 64);
    park();
    after = 8;
}

CALLED static void read_clock() {
    after = write(1, "ready\n", 6);
    for (timespec now;;) clock_gettime(CLOCK_MONOTONIC, &now);
}

int main(int, char **arguments) {
    std::string scene = arguments[1];
    if (scene == "threads") {
        missing += 5;
        pthread_t thread;
        for (int i = 0; i < 5; i++) pthread_create(&thread, nullptr, job::work, nullptr);
        job::launch(1.0f);  // @main
    } else if (scene == "signal") {
        static char other_stack[1 << 16];
        stack_t stack = {other_stack, 0, sizeof other_stack};
        sigaltstack(&stack, nullptr);
        struct sigaction action = {};
        action.sa_handler = handle;
        action.sa_flags = SA_ONSTACK;
        sigaction(SIGSEGV, &action, nullptr);
        call(nullptr);
    } else if (scene == "jit") {
        // push %rbp; mov %rsp,%rbp; call *%rdi
        const char code[] = "\x55\x48\x89\xe5\xff\xd7";
        void *page = mmap(nullptr, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        reinterpret_cast<void (*)(void (*)())>(memcpy(page, code, sizeof code))(park);
    } else if (scene == "hidden") {
        hidden();
    } else if (scene == "deep") {
        recurse(10000);
    } else if (scene == "smash") {
        smash();
    } else if (scene == "clock") {
        read_clock();
    }
    return after;
}
