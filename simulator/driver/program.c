// The side of the simulated libcuda that runs in the program: the handshakes, its threads, and contexts.
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "stand_in.h"
#include "wire.h"

#define CALL(name, ...) simulated_call(name, NO_DEVICE, LIST(__VA_ARGS__), NULL, 0)

enum { MOST_DEVICES = 16 };

uint32_t cudbgIpcFlag, cudbgApiClientPid, cudbgApiClientRevision, cudbgSessionId;
uint32_t cudbgDebuggerCapabilities, cudbgDebuggerInitialized, cudbgResumeForAttachDetach;
uint32_t cudbgEnableLaunchBlocking, cudbgReportDriverApiErrorFlags;
uint64_t cudbgReportedDriverInternalErrorCode, cudbgReportedDriverApiErrorCode;
uint64_t cudbgReportedDriverApiErrorFuncNameAddr, cudbgReportedDriverApiErrorNameAddr;

static bool has_started;
static _Atomic bool has_noticed_fault;
static _Atomic pthread_t listener;
static _Atomic int context_count;
static CUcontext primary_contexts[MOST_DEVICES];
static _Thread_local CUcontext current;

// The debugger has a breakpoint here.
__attribute__((noipa)) void cudbgReportDriverApiError(void) {}

void simulated_failure(const char *call, int code, const char *name) {
    cudbgReportedDriverApiErrorCode = code;
    cudbgReportedDriverApiErrorFuncNameAddr = (uint64_t)call;
    cudbgReportedDriverApiErrorNameAddr = (uint64_t)name;
    cudbgReportDriverApiError();
}

void cudbgApiAttach(void) {
    if (has_started) {
        CALL("admit", cudbgApiClientPid, true);
        cudbgDebuggerInitialized = 1;
        cudbgResumeForAttachDetach = RESUME_FLAGS;
    }
}

void cudbgApiDetach(void) {
    cudbgResumeForAttachDetach = has_started ? RESUME_FLAGS : 0;
}

// It takes long enough for a program that is not held to get away. The thread is busy meanwhile, which shows.
static void announce_fault(void) {
    struct timespec spent, start;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    do
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &spent);
    while ((spent.tv_sec - start.tv_sec) * 1000000000 + spent.tv_nsec - start.tv_nsec < 2000000);
    has_noticed_fault = true;
    fprintf(stderr, "simulated GPU: a device error, and CUDA_DEVICE_WAITS_ON_EXCEPTION is set. PID %d waits\n", getpid());
}

// Once the driver waits for a debugger, neither a context nor the process can end.
static void wait_out_fault(void) {
    if (has_noticed_fault)
        CALL("waitOutFault", 0);
}

// A handshake gets on only while this thread runs.
static void *listen_for_notices(void *unused) {
    listener = pthread_self();
    for (;;) {
        enum notice notice = await_notice();
        if (notice == NOTICE_FAULT)
            announce_fault();
        else
            CALL(notice == NOTICE_ATTACH ? "finishAttach" : "finishDetach", 0);
    }
    return unused;
}

// The driver's first thread, in which a debugger makes its calls.
static void *idle(void *unused) {
    for (;;)
        pause();
    return unused;
}

static void start(void) {
    const char *injection = getenv("CUDA_INJECTION64_PATH");
    // A debugger takes the tool's place.
    void *tool = injection && !cudbgIpcFlag ? dlopen(injection, RTLD_NOW) : NULL;
    if (tool)
        ((int (*)(void))dlsym(tool, "InitializeInjection"))();
    const char *waits = getenv("CUDA_DEVICE_WAITS_ON_EXCEPTION");
    struct reply hello = say_hello(false, waits && strcmp(waits, "1") == 0);
    const uint64_t *arena = hello.words + 1;
    // So a device pointer reads through /proc/PID/mem, but not as the device's data.
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
    if (mmap((void *)arena[0], arena[1] - arena[0], PROT_NONE, flags, -1, 0) == MAP_FAILED)
        abort();
    start_thread("cuda-first", idle);
    start_thread("cuda-listener", listen_for_notices);
    while (!listener)
        sched_yield();
    atexit(wait_out_fault);
    has_started = true;
    if (cudbgIpcFlag) {
        // In place of libcudadebugger, at whose loading gdb reads the list of libraries anew.
        dlopen("libanl.so.1", RTLD_NOW);
        CALL("admit", cudbgApiClientPid, false);
        cudbgDebuggerInitialized = 1;
    }
}

CUresult cuDriverGetVersion(int *version) {
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    return CUDA_SUCCESS;
}

// The name of one of the driver's threads tells whether there is a context.
static void count_contexts(int change) {
    pthread_setname_np(listener, (context_count += change) > 0 ? "cuda-EvtHandlr" : "cuda-listener");
}

static CUresult create(CUcontext *context, CUdevice device) {
    count_contexts(1);
    struct reply reply = CALL("createContext", device);
    count_contexts(reply.code ? -1 : 0);
    *context = (CUcontext)reply.words[0];
    return reply.code;
}

static CUresult destroy(CUcontext context) {
    wait_out_fault();
    CUresult result = CALL("destroyContext", (uint64_t)context).code;
    count_contexts(result ? 0 : -1);
    current = current == context ? NULL : current;
    return result;
}

CUresult cuCtxCreate_v4(CUcontext *context, CUctxCreateParams *, unsigned, CUdevice device) {
    CUresult result = create(context, device);
    current = *context;
    return result;
}

// It starts with instructions that can be moved, as the driver's functions do.
#define WATCHED __attribute__((optimize("O0")))

WATCHED CUresult cuCtxDestroy_v2(CUcontext context) {
    return destroy(context);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    CUresult result = primary_contexts[device] ? CUDA_SUCCESS : create(&primary_contexts[device], device);
    *context = primary_contexts[device];
    return result;
}

WATCHED CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) {
    CUcontext context = primary_contexts[device];
    primary_contexts[device] = NULL;
    return context ? destroy(context) : CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    current = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    *context = current;
    return CUDA_SUCCESS;
}

// Memory that both sides reach is a file that the simulator opens too.
void *simulated_host_memory(size_t size, bool is_managed) {
    char path[PATH_MAX];
    path_beside_library("memory-XXXXXX", path);
    int file = mkostemp(path, O_CLOEXEC);
    void *memory = ftruncate(file, size) == 0 ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
    if (memory == MAP_FAILED)
        abort();
    simulated_call("mapHost", NO_DEVICE, LIST((uint64_t)current, (uint64_t)memory, size, is_managed), path, strlen(path) + 1);
    unlink(path);
    close(file);
    return memory;
}
