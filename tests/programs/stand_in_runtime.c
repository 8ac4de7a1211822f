// The stand-in's calls of cuda.h, as far as `warpscope doctor` makes them. Its one kernel runs on the host.
#include <stdio.h>
#include <string.h>

#include "stand_in.h"

enum { COMPUTE_CAPABILITY_MAJOR = 75 };

__attribute__((constructor)) static void on_load(void) {
    if (has_quirk("crash"))
        *(volatile int *)NULL = 0;
}

int cuDriverGetVersion(int *version) {
    int major, minor;
    sscanf(getenv("STAND_IN_VERSION"), "%d.%d", &major, &minor);
    *version = major * 1000 + minor * 10;
    return 0;
}

int cuDeviceGetCount(int *count) {
    *count = 1;
    return 0;
}

int cuDeviceGet(int *device, int ordinal) {
    *device = ordinal;
    return 0;
}

int cuDeviceGetName(char *name, int size, int) {
    snprintf(name, size, "Stand-in");
    return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int) {
    *value = attribute == COMPUTE_CAPABILITY_MAJOR ? 9 : 0;
    return 0;
}

static int give_handle(void **handle) {
    *handle = malloc(1024);
    return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int) {
    return give_handle(context);
}

int cuCtxSetCurrent(void *) {
    return 0;
}

int cuModuleLoadData(void **module, const void *) {
    return give_handle(module);
}

int cuModuleGetFunction(void **function, void *, const char *) {
    return give_handle(function);
}

int cuMemAlloc_v2(void **address, size_t) {
    return give_handle(address);
}

int cuLaunchKernel(void *, unsigned, unsigned, unsigned, unsigned threads, unsigned, unsigned, unsigned, void *,
                   void **parameters, void **) {
    for (unsigned thread = 0; thread < threads; ++thread)
        (*(unsigned **)parameters[0])[thread] = *(unsigned *)parameters[1] + thread;
    return 0;
}

int cuMemcpyDtoH_v2(void *to, const void *from, size_t size) {
    memcpy(to, from, size);
    return 0;
}
