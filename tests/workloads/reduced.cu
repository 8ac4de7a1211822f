// NaNs that reach a store by way of other lanes. usage: reduced sum|mixed|scaled
// Answer: in block 2, thread 21 takes the square root of -4. Under `mixed`, thread 0 has a NaN of its own, which it drops.
// Under `scaled`, block 2 has only zeros, so its norm from shared memory is 0, and each lane multiplies 0 by inf.
#include <cmath>
#include <cstdio>
#include <cstring>

constexpr int BLOCKS = 4, THREADS = 64;
#define I (blockIdx.x * blockDim.x + threadIdx.x)

__device__ float warp_sum(float value) {
    for (int distance = 16; distance; distance /= 2)
        value += __shfl_xor_sync(~0u, value, distance);
    return value;
}

__global__ void sum(float *out, const float *in) {
    float total = warp_sum(in[I] * rsqrtf(in[I])); // @root
    if (threadIdx.x % 32 == 0)
        out[I / 32] = total;
}

__global__ void mixed(float *out, const float *in, float zero) {
    float own = (threadIdx.x ? 1 : INFINITY) * zero;
    float total = rsqrtf(in[I]); // @other
    total += own == own ? own : 0;
    total = __shfl_down_sync(~0u, total, 21);
    if (threadIdx.x == 0)
        out[blockIdx.x] = total + 1;
}

__global__ void scaled(float *out, const float *in) {
    __shared__ float squares[2];
    float value = blockIdx.x == 2 ? 0 : in[I], total = warp_sum(value * value);
    if (threadIdx.x % 32 == 0)
        squares[threadIdx.x / 32] = total;
    __syncthreads();
    out[I] = value * rsqrtf(squares[0] + squares[1]); // @scaled
}

int main(int, char **argv) {
    float host[BLOCKS * THREADS], *in, *out;
    for (int i = 0; i < BLOCKS * THREADS; ++i)
        host[i] = i == 2 * THREADS + 21 ? -4 : 1 + i;
    cudaMalloc(&in, sizeof host), cudaMalloc(&out, sizeof host);
    cudaMemcpy(in, host, sizeof host, cudaMemcpyHostToDevice);
    if (!strcmp(argv[1], "sum"))
        sum<<<BLOCKS, THREADS>>>(out, in);
    if (!strcmp(argv[1], "mixed"))
        mixed<<<BLOCKS, THREADS>>>(out, in, 0);
    if (!strcmp(argv[1], "scaled"))
        scaled<<<BLOCKS, THREADS>>>(out, in);
    puts(cudaGetErrorName(cudaDeviceSynchronize()));
}
