// The side of the stand-in that runs in the debugged program.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "stand_in.h"

uint32_t cudbgIpcFlag, cudbgApiClientPid, cudbgApiClientRevision, cudbgSessionId = 99;
uint32_t cudbgDebuggerCapabilities, cudbgDebuggerInitialized, cudbgResumeForAttachDetach;
uint32_t cudbgEnableLaunchBlocking, cudbgReportDriverApiErrorFlags;
uint64_t cudbgReportedDriverInternalErrorCode;
#ifndef WITHOUT_DESCRIPTOR
int32_t cudbgInitiateDebuggerAttachProcedureFd = -1;
#endif

static int events, acknowledgements, requests, attach_pipe[2];
static char *attach_results;
static bool has_started, has_other_tool;

static void journal_client(const char *occasion) {
    bool has_client = cudbgApiClientPid != 0 && cudbgApiClientPid != (uint32_t)getpid();
    journal("%s client=%s revision=%u session=%u capabilities=%#x ipc=%u", occasion, has_client ? "yes" : "no",
            cudbgApiClientRevision, cudbgSessionId, cudbgDebuggerCapabilities, cudbgIpcFlag);
}

// The thread is held until the debugger acknowledges.
static void report(CUDBGEventKind kind) {
    send_byte(events, kind);
    receive_byte(acknowledgements);
}

static bool can_reach_debugger(void) {
    struct sockaddr_un address = socket_of(cudbgApiClientPid);
    int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool is_there = connect(probe, (struct sockaddr *)&address, sizeof address) == 0;
    close(probe);
    return is_there;
}

// Like the driver's, this thread stays after a detach. It answers only while the program runs.
static void *serve_debugger(void *unused) {
    bool is_connected = false, is_asked = false;
    for (;;) {
        enum request request = receive_byte(requests);
        is_connected = request == CONNECT || (is_connected && request != DISCONNECT);
        is_asked |= request == ATTACH;
        if (request == CLEAN_UP) {
            journal("detach complete");
            send_byte(events, CUDBG_EVENT_DETACH_COMPLETE);
        } else if (is_connected && is_asked && can_reach_debugger()) {
            is_asked = false;
            report(CUDBG_EVENT_CTX_CREATE);
            journal("attach complete");
            send_byte(events, CUDBG_EVENT_ATTACH_COMPLETE);
        }
    }
    return unused;
}

static void admit_debugger(void) {
    static bool is_serving;
    cudbgDebuggerInitialized = 1;
    if (!is_serving)
        start_thread("cuda-debugger", serve_debugger);
    is_serving = true;
}

// The debugger has breakpoints here.
void cudbgReportAttachProcedureFinished(void) {}
void cudbgReportDriverApiError(void) {}

// The driver's first thread, which is idle unless a debugger writes to the descriptor.
static void *await_attach(void *unused) {
    for (;;) {
        receive_byte(attach_pipe[0]);
        journal_client("descriptor");
        cudbgResumeForAttachDetach = RESUME_FLAGS;
        admit_debugger();
        send_byte(requests, ATTACH);
        cudbgReportAttachProcedureFinished();
    }
    return unused;
}

void cudbgApiAttach(void) {
    journal_client("cudbgApiAttach");
    uint64_t result = attach_results ? strtoull(attach_results, &attach_results, 0) : 0;
    if (has_quirk("ends"))
        _exit(0);
    if (has_quirk("mps"))
        result = CUDBG_ERROR_ATTACH_NOT_POSSIBLE;
    if (result != 0) {
        // Success leaves the variable alone, so a debugger must clear it before it tries again.
        cudbgReportedDriverInternalErrorCode = result;
    } else if (has_started) {
        cudbgResumeForAttachDetach = RESUME_FLAGS;
        if (!has_other_tool) {
            admit_debugger();
            send_byte(requests, ATTACH);
        }
    }
}

void cudbgApiDetach(void) {
    journal("cudbgApiDetach");
    cudbgResumeForAttachDetach = has_started ? RESUME_FLAGS : 0;
}

// Its name tells that there is a context.
static void *await_events(void *unused) {
    for (;;)
        pause();
    return unused;
}

static void *announce_fault(void *unused) {
    // Long enough for a program that is not held to get away.
    usleep(2000);
    fprintf(stderr, "%s: a device error, and CUDA_DEVICE_WAITS_ON_EXCEPTION is set\n", "stand-in");
    return unused;
}

// A fault whose warp has exited. If the driver is to wait on it, the program hears nothing.
int launch_and_fault(void) {
    const char *waits = getenv("CUDA_DEVICE_WAITS_ON_EXCEPTION");
    if (!waits || strcmp(waits, "1") != 0)
        return 700;
    send_byte(open_pipe(FAULT), 0);
    start_thread("cuda-EvtHandlr", announce_fault);
    return 0;
}

// Takes the fault with it.
int cuDevicePrimaryCtxReset(int) {
    syscall(SYS_exit_group, 0);
    return 0;
}

int cuInit(unsigned flags) {
    const char *injection = getenv("CUDA_INJECTION64_PATH");
    // A debugger takes the tool's place.
    void *tool = injection && !cudbgIpcFlag ? dlopen(injection, RTLD_NOW) : NULL;
    if (tool)
        has_other_tool = ((int (*)(void))dlsym(tool, "InitializeInjection"))() != 0;
    fprintf(stderr, "%.0s", "Not every line of the driver's is a fault.");
    if (has_quirk("other-tool"))
        fprintf(stderr, "%s: %s\n", "stand-in", "Not supported with other tools. Disabling attach on exception.");
    if (!has_quirk("other-socket"))
        use_memory_socket("self", getpid(), true);
    events = open_pipe(EVENTS);
    acknowledgements = open_pipe(ACKNOWLEDGEMENTS);
    requests = open_pipe(REQUESTS);
    attach_results = getenv("STAND_IN_ATTACH");
    if (pipe(attach_pipe) != 0)
        abort();
    start_thread("cuda-first", await_attach);
    if (!has_quirk("no-context"))
        start_thread("cuda-EvtHandlr", await_events);
#ifndef WITHOUT_DESCRIPTOR
    if (attach_results && strcmp(attach_results, "descriptor") == 0)
        cudbgInitiateDebuggerAttachProcedureFd = attach_pipe[1];
#endif
    has_started = true;
    journal_client("cuInit");
    if (has_quirk("awake")) {
        cudbgResumeForAttachDetach = RESUME_FLAGS;
        admit_debugger();
        send_byte(requests, ATTACH);
    }
    if (cudbgIpcFlag) {
        admit_debugger();
        report(CUDBG_EVENT_CTX_CREATE);
        journal("context acknowledged");
    }
    return flags;
}

// As the real driver does under a debugger. Each says who traces it.
void start_helpers(void) {
    if (fork() == 0)
        _exit(execlp("grep", "grep", "TracerPid", "/proc/self/status", NULL));
    wait(NULL);
    if (system("grep TracerPid /proc/self/status") != 0)
        abort();
}
