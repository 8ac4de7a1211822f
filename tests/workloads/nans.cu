// Kernels that make a NaN, and kernels that only seem to. usage: nans WORD...
// Answer: each of root, difference, wide and staged goes wrong in element 300, block 1 thread 44.
#include <cmath>
#include <cstdio>
#include <cstring>

constexpr int COUNT = 1024;
#define I (blockIdx.x * blockDim.x + threadIdx.x)

__global__ void root(float *out, const float *in) {
    out[I] = sqrtf(in[I]); // @root
}

__global__ void difference(float4 *out, const float *in) {
    float huge = in[I] < 0 ? in[I] * 1e38f * in[COUNT + 1] : 1; // @overflow
    out[I] = {1, in[I] + 1, huge - huge * in[COUNT], 3}; // @difference
}

__global__ void wide(double *out, const double *in) {
    out[I] = in[I] * 2 + 1; // @wide
}

// Optimized, it stores from R0.
__global__ void staged(float *out, const float *in) {
    __shared__ float tile[256];
    tile[threadIdx.x] = (in[I] + 1) * INFINITY; // @staged
    __syncthreads();
    out[I] = tile[255 - threadIdx.x];
}

__global__ void copy(float *out, const float *in) {
    out[I] = in[I];
}

__global__ void integers(int *out, const int *in) {
    out[I] = (in[I] & 1) * 3 + 0x7fc00000;
}

__global__ void discard(float *out, const float *in) {
    float value = in[I] * INFINITY * 0;
    out[I] = in[I] > 1e6f ? value : in[I] + 1;
}

int main(int argc, char **argv) {
    static float host[COUNT + 2];
    static double doubles[COUNT];
    for (int i = 0; i < COUNT + 2; ++i)
        host[i] = i == 300 ? -1 : i == COUNT + 1 ? 100 : i == COUNT ? 1 : i;
    doubles[300] = NAN;
    float *in, *garbage, *out;
    double *wide_in;
    cudaMalloc(&in, sizeof host), cudaMalloc(&garbage, sizeof host), cudaMalloc(&out, 4 * sizeof host);
    cudaMalloc(&wide_in, sizeof doubles);
    cudaMemcpy(in, host, sizeof host, cudaMemcpyHostToDevice);
    cudaMemcpy(wide_in, doubles, sizeof doubles, cudaMemcpyHostToDevice);
    cudaMemset(garbage, 0xff, sizeof host);
    for (char **word = argv + 1; *word; ++word) {
        if (!strcmp(*word, "root"))
            root<<<4, 256>>>(out, in); // @launch
        if (!strcmp(*word, "difference"))
            difference<<<4, 256>>>((float4 *)out, in);
        if (!strcmp(*word, "wide"))
            wide<<<4, 256>>>((double *)out, wide_in);
        if (!strcmp(*word, "staged"))
            staged<<<4, 256>>>(out, in);
        if (!strcmp(*word, "innocent")) {
            copy<<<4, 256>>>(out, garbage);
            integers<<<4, 256>>>((int *)out, (int *)in);
            discard<<<4, 256>>>(out, in);
        }
    }
    cudaError_t status = cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost);
    printf("%s, and element 4 is %g\n", cudaGetErrorName(status), host[4]);
    return 5;
}
