// Launches two kernels in turn, 40 times each. The pauses bring the host to a stub at about the time that the GPU stops.
#include <cstdio>
#include <unistd.h>

__global__ void first(int *count) { *count += 1; }
__global__ void second(int *count) { *count += 2; }

int main() {
    int *count, total;
    cudaMalloc(&count, sizeof total);
    cudaMemset(count, 0, sizeof total);
    for (int round = 0; round < 40; ++round) {
        first<<<1, 1>>>(count);
        usleep(50 * round);
        second<<<1, 1>>>(count);
        cudaMemcpy(&total, count, sizeof total, cudaMemcpyDeviceToHost);
    }
    printf("total=%d\n", total);
}
