// Indexes that a block shares. usage: elected staged|reused|checked|counted
// Answer: thread 0 of block 5 loads 2^30 floats past its row, 4 GiB and 5 rows above `rows`. The last two assert instead.
// The fences keep that lane from exiting before the fault is raised.
#include <cassert>
#include <cstdio>
#include <cstring>

constexpr int BLOCKS = 8, THREADS = 64;

__global__ void staged(float *out, const float *rows, const int *votes) {
    __shared__ int choice;
    const float *row = rows + blockIdx.x * THREADS;
    if (threadIdx.x == 40)
        choice = votes[blockIdx.x * THREADS + 9];
    __syncthreads();
    if (threadIdx.x == 0)
        out[blockIdx.x] = row[choice], __threadfence();
}

// By the time of the fault, `choice` holds another bad index.
__global__ void reused(float *out, const float *rows, const int *votes) {
    __shared__ volatile int choice;
    const float *row = rows + blockIdx.x * THREADS;
    if (threadIdx.x == 40)
        choice = votes[blockIdx.x * THREADS + 9];
    __syncthreads();
    int own = choice;
    __syncthreads();
    if (threadIdx.x == 40)
        choice = -(1 << 30);
    __syncthreads();
    if (threadIdx.x == 0)
        out[blockIdx.x] = row[own], __threadfence();
}

__global__ void checked(float *out, const float *rows, const int *votes) {
    __shared__ int choice;
    if (threadIdx.x == 40)
        choice = votes[blockIdx.x * THREADS + 9];
    __syncthreads();
    assert(choice < THREADS);
    out[blockIdx.x] = rows[choice];
}

// Nothing can tell afterwards what the atomic gave.
__global__ void counted(float *out, const float *, const int *votes) {
    if (threadIdx.x != 40)
        return;
    int slot = atomicAdd((int *)out + blockIdx.x, 1) + votes[blockIdx.x * THREADS + 9];
    assert(slot < THREADS);
}

int main(int, char **argv) {
    static int host[BLOCKS * THREADS];
    host[5 * THREADS + 9] = 1 << 30;
    float *out, *rows;
    int *votes;
    cudaMalloc(&out, sizeof host), cudaMalloc(&rows, sizeof host), cudaMalloc(&votes, sizeof host);
    cudaMemcpy(votes, host, sizeof host, cudaMemcpyHostToDevice);
    cudaMemset(out, 0, sizeof host);
    auto is = [&](const char *word) { return !strcmp(argv[1], word); };
    auto kernel = is("staged") ? staged : is("reused") ? reused : is("checked") ? checked : counted;
    kernel<<<BLOCKS, THREADS>>>(out, rows, votes);
    puts(cudaGetErrorName(cudaDeviceSynchronize()));
}
