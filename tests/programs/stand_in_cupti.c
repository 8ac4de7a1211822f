// A stand-in for libcupti.so, for tests only. It uses the records of whichever headers it is built with.
// The program plays the runtime and the GPU through the `play_` functions.
// With REFUSAL defined it fails as one does that is newer than the driver.
#define _GNU_SOURCE
#include <cupti_activity.h>
#include <pthread.h>
#include <time.h>

static CUpti_CallbackFunc callback;
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint8_t *buffer;
static size_t room, used;
static uint32_t correlation;
static int is_holding;

typedef union {
    KERNEL_RECORD kernel;
    MEMCPY_RECORD copy;
    MEMORY_RECORD memory;
} Record;

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *, CUpti_CallbackFunc function, void *) {
    callback = function;
#ifdef REFUSAL
    return REFUSAL;
#endif
    return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableDomain(uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain) { return 0; }
CUptiResult cuptiEnableCallback(uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain, uint32_t) { return 0; }
CUptiResult cuptiActivityEnable(CUpti_ActivityKind) { return 0; }

CUptiResult cuptiGetResultString(CUptiResult result, const char **name) {
    *name = result == CUPTI_ERROR_NOT_INITIALIZED ? "CUPTI_ERROR_NOT_INITIALIZED" : NULL;
    return 0;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t *dropped) {
    *dropped = 0;
    return 0;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc one, CUpti_BuffersCallbackCompleteFunc two) {
    request = one;
    complete = two;
    return 0;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *start, size_t size, CUpti_Activity **record) {
    uint8_t *next = *record ? (uint8_t *)*record + sizeof(Record) : start;
    *record = (CUpti_Activity *)next;
    return next < start + size ? CUPTI_SUCCESS : CUPTI_ERROR_MAX_LIMIT_REACHED;
}

static void hand_over(void) {
    if (buffer)
        complete(NULL, 0, buffer, room, used);
    buffer = NULL;
    used = 0;
}

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
    pthread_mutex_lock(&lock);
    if (!is_holding || flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED)
        hand_over();
    pthread_mutex_unlock(&lock);
    return 0;
}

static void add(Record record) {
    size_t most_records;
    pthread_mutex_lock(&lock);
    if (used + sizeof record > room)
        hand_over();
    if (!buffer)
        request(&buffer, &room, &most_records);
    memcpy(buffer + used, &record, sizeof record);
    used += sizeof record;
    pthread_mutex_unlock(&lock);
}

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec * 1000000000ULL + time.tv_nsec;
}

// A call of the runtime's, in which a call of the driver's fails. CUPTI leaves a kernel's name unset elsewhere.
static void call(uint32_t id, const char *function, int status, const char *kernel, int is_captured) {
    CUpti_CallbackData outer = {.functionName = function, .symbolName = kernel ? kernel : (char *)1};
    CUpti_CallbackData inner = {.functionName = "cuCtxGetDevice", .symbolName = (char *)1};
    outer.correlationId = inner.correlationId = ++correlation;
    outer.functionReturnValue = &status;
    inner.functionReturnValue = &(CUresult){CUDA_ERROR_INVALID_CONTEXT};
    callback(NULL, CUPTI_CB_DOMAIN_RUNTIME_API, id, &outer);
    callback(NULL, CUPTI_CB_DOMAIN_DRIVER_API, 1, &inner);
    if (is_captured)
        callback(NULL, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, &(CUpti_ResourceData){0});
    outer.callbackSite = inner.callbackSite = CUPTI_API_EXIT;
    callback(NULL, CUPTI_CB_DOMAIN_DRIVER_API, 1, &inner);
    callback(NULL, CUPTI_CB_DOMAIN_RUNTIME_API, id, &outer);
}

void play_call(uint32_t id, const char *function, int status) { call(id, function, status, NULL, 0); }
void play_capture(const char *kernel) { call(1, "cudaLaunchKernel", 0, kernel, 1); }

// Without a duration it never ends, and holds its buffer back.
void play_launch(const char *kernel, uint64_t duration) {
    call(1, "cudaLaunchKernel", 0, kernel, 0);
    if (!duration) {
        cuptiActivityFlushAll(0);
        is_holding = 1;
    }
    uint64_t start = duration ? now() : 0;
    add((Record){.kernel = {.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, .name = kernel, .start = start,
                            .end = start + duration, .deviceId = 1, .streamId = 7, .correlationId = correlation,
                            .gridX = 2, .gridY = 3, .gridZ = 4, .blockX = 64, .blockY = 1, .blockZ = 1}});
}

void play_copy(uint64_t bytes) {
    play_call(2, "cudaMemcpy", 0);
    uint64_t start = now();
    add((Record){.copy = {.kind = CUPTI_ACTIVITY_KIND_MEMCPY, .copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_DTOH,
                          .bytes = bytes, .start = start, .end = start + 500, .correlationId = correlation}});
}

void play_memory(int is_release, uint64_t bytes) {
    add((Record){.memory = {.kind = CUPTI_ACTIVITY_KIND_MEMORY2, .memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE,
                            .memoryOperationType = 1 + is_release, .bytes = bytes, .timestamp = now()}});
}

void play_variable(void) {
    add((Record){.memory = {.kind = CUPTI_ACTIVITY_KIND_MEMORY2, .memoryOperationType = 1, .bytes = 8,
                            .memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE_STATIC, .timestamp = now()}});
}

void play_unknown_record(void) { add((Record){.kernel.kind = 4242}); }
