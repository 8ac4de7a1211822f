// 16,384 blocks, of which seven in eight wait for the one before, as in a scan that looks back.
// The program prints how many of the running sums differ from its own.
#include <cstdio>

constexpr int BLOCKS = 1 << 14, RUN = 8;

__global__ void chain(volatile int *sums, int *seen) {
    int block = blockIdx.y * gridDim.x + blockIdx.x;
    seen[block] = threadIdx.x; // @arrive
    if (threadIdx.x == 0) {
        int before = 1;
        if (block % RUN)
            while ((before = sums[block - 1]) == 0) {
            }
        sums[block] = before + block % 7; // @publish
    }
}

int main() {
    static int host[BLOCKS];
    int *sums, *seen, wrong = 0;
    cudaMalloc(&sums, sizeof host);
    cudaMalloc(&seen, sizeof host);
    cudaMemcpy(sums, host, sizeof host, cudaMemcpyHostToDevice);
    chain<<<dim3(64, BLOCKS / 64), 32>>>(sums, seen);
    cudaError_t status = cudaMemcpy(host, sums, sizeof host, cudaMemcpyDeviceToHost);
    for (int block = 0, sum = 0; block < BLOCKS; ++block) {
        sum = (block % RUN ? sum : 1) + block % 7;
        wrong += host[block] != sum;
    }
    printf("%s, %d sums are wrong\n", cudaGetErrorName(status), wrong);
}
