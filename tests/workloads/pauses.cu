// Counts the warps that a breakpoint did not hold up, by their own clock. The launch is larger than a GPU.
#include <cstdio>

constexpr int BLOCKS = 2048, THREADS = 256;
// A stop of the GPU takes far longer than this, and the marked line far less.
constexpr unsigned long long PAUSE_NS = 1000000;

__device__ int unseen;

__device__ __forceinline__ unsigned long long now() {
    unsigned long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

__global__ void visit(int *cells) {
    int mix = threadIdx.x;
    for (int round = 0; round < 50 + 37 * (blockIdx.x % 7); ++round)
        mix = (mix * 3 + round) & 0xffff;
    unsigned long long before = now();
    cells[blockIdx.x * THREADS + threadIdx.x] = mix; // @visit
    if (now() - before < PAUSE_NS && threadIdx.x % 32 == 0)
        atomicAdd(&unseen, 1);
}

int main() {
    int *cells, count;
    cudaMalloc(&cells, BLOCKS * THREADS * sizeof(int));
    visit<<<BLOCKS, THREADS>>>(cells);
    cudaMemcpyFromSymbol(&count, unseen, sizeof count);
    printf("unseen=%d of %d warps\n", count, BLOCKS * THREADS / 32);
}
