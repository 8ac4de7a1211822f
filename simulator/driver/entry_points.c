// The calls of cuda.h that warpscope's library watches or makes. The runtime goes through them, as cudart does.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "wire.h"

// They must start with instructions that can be moved, as the driver's do.
#pragma GCC optimize "O0"

enum { MOST_ALLOCATIONS = 1024 };

static struct allocation {
    CUdeviceptr address;
    int device;
} allocations[MOST_ALLOCATIONS];
static unsigned allocation_count;

enum { PAGE = 2 << 20 };

#define CALL(name, ...) simulated_call(name, NO_DEVICE, LIST(__VA_ARGS__), NULL, 0)
// It has a frame, and so instructions to move.
#define SUCCEEDS(name, ...) CUresult name(__VA_ARGS__) { volatile CUresult room[64] = {}; return room[0]; }

static uint64_t current(void) {
    CUcontext context;
    cuCtxGetCurrent(&context);
    return (uint64_t)context;
}

// The runtime sets it.
int simulated_device;

CUresult cuCtxGetDevice(CUdevice *device) {
    *device = simulated_device;
    return CUDA_SUCCESS;
}

// A kernel's handle is its name.
CUresult cuKernelGetName(const char **name, CUkernel kernel) {
    *name = (const char *)kernel;
    return CUDA_SUCCESS;
}

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t *offset, size_t *size) {
    const char *name = (const char *)kernel;
    struct reply list = simulated_call("listParameters", NO_DEVICE, LIST(0), name, strlen(name) + 1);
    const uint64_t(*extents)[2] = list.bytes;
    if (index >= list.size / sizeof *extents)
        return CUDA_ERROR_INVALID_VALUE;
    *offset = extents[index][0], *size = extents[index][1];
    return CUDA_SUCCESS;
}

static bool has_our_code(const struct fatbin *fatbin) {
    const void *start = (const void *)fatbin + fatbin->header_size;
    for (const struct fatbin_entry *entry = start; (void *)entry < start + fatbin->size;
         entry = (const void *)entry + entry->header_size + entry->size)
        if (entry->architecture == 90)
            return true;
    return false;
}

// A library's handle is its fatbin.
CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name) {
    *kernel = (CUkernel)name;
    return has_our_code((const void *)library) ? CUDA_SUCCESS : CUDA_ERROR_NO_BINARY_FOR_GPU;
}

// `extra` has the words, the bytes and the size of the request.
CUresult cuLaunchKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream,
                        void **, void **extra) {
    int code = simulated_call("launch", NO_DEVICE, extra[0], extra[1], (size_t)extra[2]).code;
    return code == cudaErrorInvalidConfiguration ? CUDA_ERROR_INVALID_VALUE : code;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    struct reply reply = CALL("allocate", current(), size);
    *address = reply.words[0];
    allocations[allocation_count++ % MOST_ALLOCATIONS] = (struct allocation){*address, simulated_device};
    return reply.code;
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    return CALL("free", address).code;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    for (unsigned back = 1; back <= MOST_ALLOCATIONS && attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL; ++back) {
        const struct allocation *found = &allocations[(allocation_count - back) % MOST_ALLOCATIONS];
        if (found->address == address) {
            *(int *)value = found->device;
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_INVALID_VALUE;
}

// What `--guard` needs.

SUCCEEDS(cuDevicePrimaryCtxRelease_v2, CUdevice)
SUCCEEDS(cuMemAddressFree, CUdeviceptr, size_t)
SUCCEEDS(cuMemCreate, CUmemGenericAllocationHandle *, size_t, const CUmemAllocationProp *, unsigned long long)
SUCCEEDS(cuMemRelease, CUmemGenericAllocationHandle)
SUCCEEDS(cuMemSetAccess, CUdeviceptr, size_t, const CUmemAccessDesc *, size_t)
SUCCEEDS(cuEventCreate, CUevent *, unsigned)
SUCCEEDS(cuCtxRecordEvent, CUcontext, CUevent)
SUCCEEDS(cuStreamCreate, CUstream *, unsigned)
SUCCEEDS(cuStreamBeginCapture_v2, CUstream, CUstreamCaptureMode)
SUCCEEDS(cuStreamEndCapture, CUstream, CUgraph *)

// No handle is given out twice.
CUresult cuCtxGetId(CUcontext context, unsigned long long *id) {
    *id = (uint64_t)context;
    return CALL("hasWork", (uint64_t)context).code;
}

static _Thread_local CUcontext pushed_over;

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    cuCtxGetCurrent(&pushed_over);
    return cuCtxSetCurrent(context);
}

CUresult cuCtxPopCurrent_v2(CUcontext *) {
    return cuCtxSetCurrent(pushed_over);
}

CUresult cuCtxSynchronize(void) {
    struct reply reply = CALL("synchronize", current());
    fwrite(reply.bytes, 1, reply.size, stdout);
    return reply.code;
}

// An event passes when its context has no work left.
CUresult cuEventQuery(CUevent) {
    struct reply reply = CALL("hasWork", current());
    return reply.code ?: reply.words[0] ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream) {
    return cuEventQuery(NULL);
}

CUresult cuEventSynchronize(CUevent) {
    return cuCtxSynchronize();
}

CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned *, int *is_active) {
    *is_active = 1;
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo_v2(size_t *free, size_t *total) {
    *free = *total = 1 << 30;
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t *size, const CUmemAllocationProp *, CUmemAllocationGranularity_flags) {
    *size = PAGE;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t, CUdeviceptr, unsigned long long) {
    struct reply reply = CALL("reserve", size + PAGE);
    *address = (reply.words[0] + PAGE - 1) / PAGE * PAGE;
    return reply.code;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t, CUmemGenericAllocationHandle, unsigned long long) {
    return CALL("mapDevice", current(), address, size).code;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t) {
    return CALL("free", address).code;
}

CUresult cuMemHostAlloc(void **address, size_t size, unsigned flags) {
    *address = flags & CU_MEMHOSTALLOC_DEVICEMAP ? simulated_host_memory(size, false) : malloc(size);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream) {
    return simulated_call("write", NO_DEVICE, LIST(to), from, size).code;
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream) {
    struct reply reply = CALL("read", from, size);
    memcpy(to, reply.bytes, reply.size);
    return reply.code;
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream) {
    struct reply reply = CALL("allocate", current(), size);
    *address = reply.words[0];
    return reply.code;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream) {
    return cuCtxSynchronize() ?: CALL("free", address).code;
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height, unsigned) {
    *pitch = (width + 511) / 512 * 512;
    struct reply reply = CALL("allocate", current(), *pitch * height);
    *address = reply.words[0];
    return reply.code;
}

// What patches need.

SUCCEEDS(cuModuleUnload, CUmodule)

// Only work that was given to `own_stream` is waited for, since all streams are one.
static CUstream own_stream;
static bool has_own_work;

CUresult cuStreamSynchronize(CUstream stream) {
    bool waits = has_own_work && stream == own_stream;
    has_own_work &= !waits;
    return waits ? cuCtxSynchronize() : CUDA_SUCCESS;
}

CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
    *function = (CUfunction)kernel;
    return CUDA_SUCCESS;
}

CUresult cuFuncLoad(CUfunction function) {
    const char *name = (const char *)function;
    return simulated_call("loadFunction", NO_DEVICE, LIST(current()), name, strlen(name) + 1).code;
}

// Only of PTX.
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    struct reply reply = simulated_call("loadModule", NO_DEVICE, LIST(current()), image, strlen(image));
    *module = (CUmodule)reply.words[0];
    return reply.code;
}

struct CUfunc_st {
    CUmodule module;
    const char *name;
};

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    *function = malloc(sizeof **function);
    **function = (struct CUfunc_st){module, strdup(name)};
    return CUDA_SUCCESS;
}

// Only of what `cuModuleGetFunction` has given.
CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments, void **) {
    char bytes[1024], *parameters = stpcpy(bytes, function->name) + 1, *end = parameters;
    uint64_t module = (uint64_t)function->module, grid = CALL("newGridId", 0).words[0];
    struct reply list = simulated_call("listParameters", NO_DEVICE, LIST(module), bytes, end - bytes);
    for (const uint64_t *extent = list.bytes; (void *)extent < list.bytes + list.size; extent += 2)
        end = (char *)memcpy(parameters + extent[0], *arguments++, extent[1]) + extent[1];
    own_stream = config->hStream, has_own_work = true;
    return simulated_call("launch", NO_DEVICE,
                          LIST(module, grid, config->sharedMemBytes, config->gridDimX, config->gridDimY, config->gridDimZ,
                               config->blockDimX, config->blockDimY, config->blockDimZ),
                          bytes, end - bytes).code;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t size, CUstream) {
    void *bytes = memset(malloc(size), byte, size);
    CUresult result = simulated_call("write", NO_DEVICE, LIST(to), bytes, size).code;
    free(bytes);
    return result;
}
