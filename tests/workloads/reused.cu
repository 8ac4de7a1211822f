// A kernel reads freed memory, whose addresses the host has mapped again, as a new thread's heap does by chance.
#include <sys/mman.h>

__global__ void lookup(int *out, const int *table) {
    while (table[25] != 0)
        *out = 1;
}

int main() {
    int *out, *table;
    cudaMalloc(&out, 256);
    cudaMemset(out, 0, 256);
    // The first launch loads code, which could take the freed addresses.
    lookup<<<1, 1>>>(out, out);
    cudaMalloc(&table, 64 << 20); // @make
    cudaFree(table); // @drop
    void *page = (void *)((size_t)table & ~4095ul);
    mmap(page, 8192, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    lookup<<<1, 1>>>(out, table);
    return cudaDeviceSynchronize();
}
