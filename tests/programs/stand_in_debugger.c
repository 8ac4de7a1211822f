// The side of the stand-in that runs in the debugger: the API's table, with one device that has no warps.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "stand_in.h"

static int events, acknowledgements, requests;
static CUDBGNotifyNewEventCallback41 callback;
static _Atomic CUDBGEventKind pending;
static bool is_acknowledgement_owed, is_suspended;

static bool names(const char *variable, const char *call) {
    return getenv(variable) && strcmp(getenv(variable), call) == 0;
}

static CUDBGResult noted(const char *call) {
    journal("%s", call);
    while (names("STAND_IN_HANG", call))
        pause();
    return names("STAND_IN_FAIL", call) ? CUDBG_ERROR_INTERNAL : CUDBG_SUCCESS;
}

// The driver's library binds one to every interface.
static void open_port(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = INADDR_ANY};
    socklen_t size = sizeof address;
    int port = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(port, (struct sockaddr *)&address, size) == 0 && getsockname(port, (struct sockaddr *)&address, &size) == 0)
        journal("bound to %s", inet_ntoa(address.sin_addr));
    close(port);
}

static void *await_events(void *unused) {
    for (;;) {
        pending = receive_byte(events);
        callback(NULL);
    }
    return unused;
}

static CUDBGResult initialize(void) {
    static bool has_initialized;
    const char *visible = getenv("CUDA_VISIBLE_DEVICES"), *order = getenv("CUDA_DEVICE_ORDER");
    journal("devices=%s order=%s", visible ? visible : "all", order ? order : "default");
    journal("temporary folder=%s", getenv("TMPDIR") ?: "/tmp");
    static int tries;
    if (has_quirk("slow") && ++tries < 3)
        return CUDBG_ERROR_UNINITIALIZED;
    if (visible && !*visible)
        return CUDBG_ERROR_NO_DEVICE_AVAILABLE;
    // The driver's library does not serve one process twice.
    if (has_initialized || noted("initialize") != CUDBG_SUCCESS)
        return CUDBG_ERROR_INTERNAL;
    has_initialized = true;
    open_port();
    const char *program = getenv("STAND_IN_INNER_PID");
    if (program && !use_memory_socket(program, atoi(program), false))
        abort();
    struct sockaddr_un address = socket_of(getpid());
    if (bind(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), (struct sockaddr *)&address, sizeof address) != 0)
        return CUDBG_ERROR_OS_RESOURCES;
    events = open_pipe(EVENTS);
    acknowledgements = open_pipe(ACKNOWLEDGEMENTS);
    requests = open_pipe(REQUESTS);
    send_byte(requests, CONNECT);
    return CUDBG_SUCCESS;
}

static CUDBGResult set_callback(CUDBGNotifyNewEventCallback41 function) {
    callback = function;
    start_thread("cuda-events", await_events);
    return CUDBG_SUCCESS;
}

static CUDBGResult set_launch_mode(CUDBGKernelLaunchNotifyMode mode) {
    return noted(mode == CUDBG_KNL_LAUNCH_NOTIFY_DEFER ? "defer launches" : "report launches");
}

static CUDBGResult next_event(CUDBGEventQueueType queue, CUDBGEvent *event) {
    static int novelties;
    memset(event, 0, sizeof *event);
    if (queue == CUDBG_EVENT_QUEUE_TYPE_ASYNC && has_quirk("novelties") && novelties < 2) {
        event->kind = novelties++ ? CUDBG_EVENT_INTERNAL_ERROR : 999;
        event->cases.internalError.errorType = 0x777;
        return CUDBG_SUCCESS;
    }
    if (queue != CUDBG_EVENT_QUEUE_TYPE_SYNC || !(event->kind = atomic_exchange(&pending, CUDBG_EVENT_INVALID)))
        return CUDBG_ERROR_NO_EVENT_AVAILABLE;
    if (event->kind == CUDBG_EVENT_CTX_CREATE) {
        event->cases.contextCreate.context = 0xc0;
        is_acknowledgement_owed = true;
    }
    return CUDBG_SUCCESS;
}

static CUDBGResult acknowledge(void) {
    if (is_acknowledgement_owed)
        send_byte(acknowledgements, 0);
    is_acknowledgement_owed = false;
    return CUDBG_SUCCESS;
}

static CUDBGResult suspend(uint32_t device) {
    if (device != 0 || is_suspended)
        return device ? CUDBG_ERROR_INVALID_DEVICE : CUDBG_ERROR_SUSPENDED_DEVICE;
    CUDBGResult result = noted("suspendDevice");
    is_suspended = result == CUDBG_SUCCESS;
    return result;
}

static CUDBGResult resume(uint32_t device) {
    if (device != 0 || !is_suspended)
        return device ? CUDBG_ERROR_INVALID_DEVICE : CUDBG_ERROR_RUNNING_DEVICE;
    is_suspended = false;
    return noted("resumeDevice");
}

static CUDBGResult request_cleanup(uint32_t flags) {
    journal("requestCleanupOnDetach flags=%u", flags);
    send_byte(requests, CLEAN_UP);
    return CUDBG_SUCCESS;
}

static CUDBGResult clear_attach_state(void) {
    return noted("clearAttachState");
}

static CUDBGResult finalize(void) {
    send_byte(requests, DISCONNECT);
    return noted(is_suspended ? "finalize with the device suspended" : "finalize");
}

static CUDBGResult count_devices(uint32_t *count) {
    *count = 1;
    return CUDBG_SUCCESS;
}

static CUDBGResult count_one(uint32_t, uint32_t *count) {
    return count_devices(count);
}

static CUDBGResult count_sms(uint32_t, uint32_t *count) {
    *count = has_quirk("sms") ? UINT32_MAX : 1;
    return CUDBG_SUCCESS;
}

// The test has put two of the driver's real dumps into the folder.
static CUDBGResult write_dump(const char *target, CUDBGCoredumpGenerationFlags flags) {
    char path[PATH_MAX];
    path_of(flags & CUDBG_COREDUMP_SKIP_GLOBAL_MEMORY ? "fault-wild-light" : "cut-short", path);
    return link(path, target) == 0 ? CUDBG_SUCCESS : CUDBG_ERROR_UNKNOWN;
}

static CUDBGResult device_name(uint32_t, char *name, uint32_t size) {
    snprintf(name, size, "Stand-in");
    return CUDBG_SUCCESS;
}

static CUDBGResult sm_type(uint32_t, char *name, uint32_t size) {
    snprintf(name, size, "sm_90");
    return CUDBG_SUCCESS;
}

static CUDBGResult info_sizes(uint32_t, CUDBGDeviceInfoSizes *sizes) {
    *sizes = (CUDBGDeviceInfoSizes){.requiredBufferSize = sizeof(CUDBGDeviceInfo) + sizeof(CUDBGSMInfo),
                                    .deviceInfoSize = sizeof(CUDBGDeviceInfo),
                                    .smInfoSize = sizeof(CUDBGSMInfo)};
    if (has_quirk("sizes"))
        sizes->requiredBufferSize = UINT32_MAX;
    return CUDBG_SUCCESS;
}

static CUDBGResult device_info(uint32_t, CUDBGDeviceInfoQueryType_t, void *buffer, uint32_t size, uint32_t *used) {
    *used = sizeof(CUDBGDeviceInfo) + sizeof(CUDBGSMInfo);
    memset(buffer, 0, size);
    return is_suspended ? CUDBG_SUCCESS : CUDBG_ERROR_RUNNING_DEVICE;
}

static CUDBGResult exception_state(uint32_t, uint64_t *mask, uint32_t words) {
    struct pollfd fault = {.fd = open_pipe(FAULT), .events = POLLIN};
    memset(mask, 0, words * sizeof *mask);
    mask[0] = poll(&fault, 1, 0);
    close(fault.fd);
    return CUDBG_SUCCESS;
}

static CUDBGResult sm_exception(uint32_t, uint32_t, CUDBGException_t *exception, uint64_t *, bool *has_pc) {
    *exception = CUDBG_EXCEPTION_WARP_ILLEGAL_ADDRESS;
    *has_pc = false;
    return CUDBG_SUCCESS;
}

static CUDBGResult resident_warps(uint32_t, uint32_t, uint64_t *mask) {
    *mask = 0;
    return is_suspended ? CUDBG_SUCCESS : CUDBG_ERROR_RUNNING_DEVICE;
}

// The real table ends before it.
static CUDBGResult past_the_table(void) {
    journal("a call past the table");
    abort();
}

static CUDBGResult unsupported(void) {
    return CUDBG_ERROR_NOT_SUPPORTED;
}

static union {
    struct CUDBGAPI_st named;
    CUDBGResult (*slots[sizeof(struct CUDBGAPI_st) / sizeof(void *)])(void);
} table = {{
    .initialize = initialize,
    .finalize = finalize,
    .suspendDevice = suspend,
    .resumeDevice = resume,
    .setNotifyNewEventCallback41 = set_callback,
    .setKernelLaunchNotificationMode = set_launch_mode,
    .getNextEvent = next_event,
    .acknowledgeSyncEvents = acknowledge,
    .requestCleanupOnDetach = request_cleanup,
    .clearAttachState = clear_attach_state,
    .getNumDevices = count_devices,
    .getNumSMs = count_sms,
    .generateCoredump = write_dump,
    .getNumWarps = count_one,
    .getDeviceName = device_name,
    .getSmType = sm_type,
    .readValidWarps = resident_warps,
    .getDeviceInfoSizes = info_sizes,
    .getDeviceInfo = device_info,
    .readDeviceExceptionState = exception_state,
    .readSmException = sm_exception,
}};

CUDBGResult cudbgGetAPIVersion(uint32_t *major, uint32_t *minor, uint32_t *revision) {
    // The real one always loads it so, and takes its table from there.
    if (has_quirk("searches") && !dlopen("libcudadebugger.so.1", RTLD_NOW))
        return CUDBG_ERROR_INTERNAL;
    int fields = sscanf(getenv("STAND_IN_VERSION"), "%u.%u.%u", major, minor, revision);
    return fields == 3 ? CUDBG_SUCCESS : CUDBG_ERROR_UNKNOWN;
}

CUDBGResult cudbgGetAPI(uint32_t major, uint32_t minor, uint32_t revision, CUDBGAPI *api) {
    journal("cudbgGetAPI %u.%u.%u", major, minor, revision);
    if (cudbgApiClientPid != (uint32_t)getpid() || cudbgApiClientRevision != revision || cudbgSessionId != 0)
        return CUDBG_ERROR_UNINITIALIZED;
    for (size_t slot = 0; slot < sizeof table.slots / sizeof *table.slots; ++slot)
        if (slot >= slots_of_revision(revision))
            table.slots[slot] = past_the_table;
        else if (!table.slots[slot])
            table.slots[slot] = unsupported;
    *api = &table.named;
    return CUDBG_SUCCESS;
}
