// A recursion that returns into its own function, for stepping over and out of.
#include <cstdio>

__device__ __noinline__ int factorial(int n) {
    if (n == 0)
        return 1;
    int below = factorial(n - 1); // @recurse
    return n * below;
}

__global__ void compute() {
    printf("%d\n", factorial(5));
}

int main() {
    compute<<<1, 1>>>();
    return cudaDeviceSynchronize() != cudaSuccess;
}
