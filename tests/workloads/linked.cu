// A kernel that calls into linked_part.cu, directly and through a pointer. Build both with -rdc=true.
#include <cstdio>

extern __device__ int calls;
extern __device__ int cube(int side);
__device__ int (*chosen)(int) = cube;

__global__ void volumes(int *out) {
    int side = threadIdx.x + 2;
    int direct = cube(side); // @direct
    int indirect = chosen(side + 1);
    out[threadIdx.x] = direct + indirect; // @store
}

int main() {
    int *out, first;
    cudaMalloc(&out, 4 * sizeof(int));
    volumes<<<1, 4>>>(out);
    cudaMemcpy(&first, out, sizeof first, cudaMemcpyDeviceToHost);
    printf("first=%d\n", first);
}
