// Launches one kernel in each of two contexts. Build with -lcuda.
#include <cstdio>
#include <cuda.h>

__device__ int owner;

__global__ void report(int *cell) {
    *cell = owner * 10; // @store
}

int main() {
    CUcontext contexts[2];
    int *cells[2];
    cuInit(0);
    for (int n = 0; n < 2; ++n) {
        cuCtxCreate(&contexts[n], nullptr, 0, 0);
        int value = n + 1;
        cudaMemcpyToSymbol(owner, &value, sizeof value);
        cudaMalloc(&cells[n], sizeof(int));
    }
    for (int n = 0; n < 2; ++n) {
        int result = 0;
        cuCtxSetCurrent(contexts[n]);
        report<<<1, 1>>>(cells[n]);
        cudaMemcpy(&result, cells[n], sizeof result, cudaMemcpyDeviceToHost);
        printf("result=%d\n", result);
    }
}
