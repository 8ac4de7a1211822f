// A correct program with 100,000 live allocations of 100 bytes, which then asks for half of the GPU.
#include <cstdio>

int main() {
    size_t free, total;
    cudaMemGetInfo(&free, &total);
    int made = 0;
    for (void *crumb; made < 100000 && cudaMalloc(&crumb, 100) == cudaSuccess;)
        made++;
    void *half;
    printf("%d, and then %s\n", made, cudaGetErrorName(cudaMalloc(&half, free / 2)));
}
