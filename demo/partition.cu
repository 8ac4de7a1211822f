// Moves the even numbers to the front and the odd ones to the back. One of them gets lost.
#include <cstdio>

constexpr int N = 8;

__device__ __noinline__ int count(const int *numbers, int end, int parity) {
    int found = 0;
    for (int k = 0; k < end; ++k)
        found += (numbers[k] & 1) == parity;
    return found;
}

__global__ void partition(const int *in, int *out) {
    __shared__ int numbers[N], sorted[N];
    int me = threadIdx.x;
    int value = in[me];
    numbers[me] = value;
    sorted[me] = 0;
    __syncthreads();

    if ((value & 1) == 0) {
        int slot = count(numbers, me, 0);
        sorted[slot] = value; // @even
    } else {
        int last_even = count(numbers, N, 0) - 1;
        int slot = last_even + count(numbers, me, 1);
        sorted[slot] = value; // @odd
    }
    __syncthreads();

    out[me] = sorted[me]; // @result
}

int main() {
    int numbers[N] = {10, 31, 52, 73, 24, 45, 66, 87}, *in, *out;
    cudaMalloc(&in, sizeof numbers);
    cudaMalloc(&out, sizeof numbers);
    cudaMemcpy(in, numbers, sizeof numbers, cudaMemcpyHostToDevice);
    partition<<<1, N>>>(in, out);
    cudaMemcpy(numbers, out, sizeof numbers, cudaMemcpyDeviceToHost);
    for (int number : numbers)
        printf("%d ", number);
    printf("\n");
}
