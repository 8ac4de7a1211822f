// Narrow floats and vectors, in a kernel that is launched in clusters. Then a CUDA call that fails.
#include <cstdio>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

__global__ void __cluster_dims__(2, 1, 1) convert(float *out, float x) {
    __half half = __float2half(x);
    __nv_bfloat16 brain = __float2bfloat16(-x);
    __nv_fp8_e4m3 tiny(x);
    __nv_fp8_e5m2 wide(-2 * x);
    __half2 pair = __floats2half2_rn(x, 2 * x);
    float4 quad = {x, 2, 3, 4};
    *out = float(half) + float(brain) + float(tiny) + float(wide) + float(pair.y) + quad.w; // @sum
}

int main() {
    float *out;
    cudaMalloc(&out, sizeof(float));
    convert<<<4, 32>>>(out, 1.5f); // @launch
    cudaDeviceSynchronize();
    printf("%s\n", cudaGetErrorName(cudaSetDevice(99))); // @fail
}
