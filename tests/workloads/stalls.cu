// Kernels that do not end soon. usage: stalls copies | slow | reset
// copies: an mbarrier waits for 512 bytes that never come. slow: a long sum, which does get on.
// reset: a wild store whose warp exits at once, and then the context goes.
#include <cstdio>
#include <cstring>
#include <cuda/barrier>
#include <unistd.h>

__global__ void wait_for_copies() {
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> ready;
    if (threadIdx.x == 0)
        init(&ready, blockDim.x);
    __syncthreads();
    ready.wait(cuda::device::barrier_arrive_tx(ready, 1, 16)); // @copies
}

__global__ void sum(unsigned long *out) {
    unsigned long total = 1;
    for (unsigned long i = 0; i < 1UL << 40; ++i) // @slow
        total = total * 3 + i;
    *out = total;
}

__global__ void stray(unsigned long *out) { out[-(1L << 40)] = 1; } // @stray

int main(int argc, char **argv) {
    unsigned long *out;
    cudaMalloc(&out, sizeof *out);
    alarm(60);
    if (argc > 1 && strcmp(argv[1], "copies") == 0)
        wait_for_copies<<<1, 32>>>();
    else if (argc > 1 && strcmp(argv[1], "slow") == 0)
        sum<<<1, 32>>>(out);
    else
        stray<<<1, 1>>>(out);
    cudaError_t status = cudaDeviceSynchronize();
    cudaDeviceReset();
    return status != cudaSuccess;
}
