// Works in NVTX ranges, with a graph and a call that fails. usage: phases done | killed | freed | hang
// `fill` runs 3 times. `scale` is captured once and runs 5 times. The last two endings launch `poke` once.
#include <csignal>
#include <cstdio>
#include <cstring>
#include <nvtx3/nvToolsExt.h>

constexpr size_t BYTES = 64 << 20;

__global__ void fill(int *table) { table[blockIdx.x * blockDim.x + threadIdx.x] = 1; }
__global__ void scale(int *table) { table[threadIdx.x] *= 2; }
__global__ void poke(volatile int *table, size_t index) {
    while (table[index] != 0) // @poke
        ;
}

int main(int argc, char **argv) {
    auto ends = [&](const char *how) { return argc > 1 && strcmp(argv[1], how) == 0; };
    int *table, first = 0;
    void *absurd;
    nvtxRangePushA("job");
    nvtxRangePushA("setup");
    cudaMalloc(&table, BYTES);
    cudaMalloc(&absurd, 1ULL << 50);
    cudaMemset(table, 0, BYTES);
    nvtxRangePop();

    nvtxRangePushA("compute");
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    cudaStreamCreate(&stream);
    for (int i = 0; i < 3; ++i)
        fill<<<4, 64, 0, stream>>>(table);
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    scale<<<1, 32, 0, stream>>>(table);
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&runnable, graph);
    for (int i = 0; i < 5; ++i)
        cudaGraphLaunch(runnable, stream);
    cudaMemcpy(&first, table, sizeof(int), cudaMemcpyDeviceToHost);
    nvtxRangePop();
    printf("table=%p first=%d\n", table, first);
    fflush(stdout);

    nvtxRangePushA("ending");
    if (ends("killed"))
        raise(SIGKILL);
    if (ends("freed"))
        cudaFree(table);
    if (!ends("done"))
        poke<<<1, 1>>>(table, 25);
    cudaError_t status = cudaDeviceSynchronize();
    nvtxRangePop();
    nvtxRangePop();
    return status != cudaSuccess;
}
