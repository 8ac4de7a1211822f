// A correct kernel with an array on its stack, which calls a recursion.
#include <cstdio>

__device__ int factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }

__global__ void factorials(int *out) {
    int own[4];
    for (int k = 0; k < 4; k++)
        own[k] = factorial((threadIdx.x + k) % 6);
    out[threadIdx.x] = own[0] + own[1] * own[2] - own[threadIdx.x % 4];
}

int main() {
    int *out, all[32], sum = 0;
    cudaMalloc(&out, sizeof all);
    factorials<<<1, 32>>>(out);
    cudaError_t status = cudaMemcpy(all, out, sizeof all, cudaMemcpyDeviceToHost);
    for (int one : all)
        sum += one;
    printf("%s %d\n", cudaGetErrorName(status), sum);
}
