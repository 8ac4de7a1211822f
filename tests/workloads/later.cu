// Starts CUDA only after a line on standard input, to be attached to before that. usage: later [preload]
// With "preload", the driver's library is loaded at once but not initialized.
#include <cstdio>
#include <dlfcn.h>

__global__ void square(int *cells) {
    int i = threadIdx.x;
    cells[i] = i * i; // @store
}

int main(int argc, char **) {
    if (argc > 1)
        dlopen("libcuda.so.1", RTLD_NOW);
    puts("waiting");
    fflush(stdout);
    getchar();

    // Each round has a new context, so the module is unloaded and loaded again.
    int total = 0;
    for (int round = 0; round < 2; ++round) {
        int *cells;
        cudaMallocManaged(&cells, 32 * sizeof(int));
        square<<<1, 32>>>(cells);
        cudaDeviceSynchronize();
        total += cells[7]; // @sum
        cudaDeviceReset();
    }
    printf("total=%d\n", total);
}
