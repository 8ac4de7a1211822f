// The runtime's other ways to launch and to share. usage: runtime groups | cluster | graph | streams | managed
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cstdio>
#include <string>

namespace cg = cooperative_groups;

__device__ int total;

__global__ void groups() {
    cg::grid_group grid = cg::this_grid();
    auto tile = cg::tiled_partition<32>(cg::this_thread_block());
    int rank = grid.thread_rank();
    int sum = cg::reduce(tile, rank, cg::plus<int>()); // @tile
    if (tile.thread_rank() == 0)
        atomicAdd(&total, sum);
    grid.sync(); // @grid
    int seen = total;
    if (seen < 0) // @seen
        total = 0;
}

__global__ void __cluster_dims__(2, 1, 1) cluster() {
    __shared__ int own;
    cg::cluster_group pair = cg::this_cluster();
    own = 100 + blockIdx.x;
    pair.sync(); // @meet
    int *theirs = pair.map_shared_rank(&own, pair.block_rank() ^ 1);
    int copy = *theirs;
    pair.sync(); // @part
    if (threadIdx.x == 0)
        atomicAdd(&total, copy);
}

__global__ void add(int amount) {
    total += amount; // @add
}

// Neither can end unless both run at once.
__device__ volatile int turn;

__global__ void ping() {
    turn = 1;
    while (turn != 2) {
    }
    total += 1;
}

__global__ void pong() {
    while (turn != 1) {
    }
    turn = 2; // @answer
}

__managed__ int factor = 3;

__global__ void scale(int *cells) {
    cells[threadIdx.x] *= factor; // @scale
    if (threadIdx.x == 5)
        printf("lane 5 has %d\n", cells[5]); // @print
    atomicAdd(&total, cells[threadIdx.x]);
}

int main(int, char **argv) {
    std::string mode = argv[1];
    cudaStream_t first, second;
    cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
    if (mode == "groups") {
        cudaLaunchCooperativeKernel((void *)groups, 4, 64, nullptr);
    } else if (mode == "cluster") {
        cluster<<<4, 32>>>();
    } else if (mode == "graph") {
        cudaGraph_t graph;
        cudaGraphExec_t ready;
        cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal);
        add<<<1, 1, 0, first>>>(1);
        add<<<1, 1, 0, first>>>(10);
        cudaStreamEndCapture(first, &graph);
        cudaGraphInstantiate(&ready, graph);
        cudaGraphLaunch(ready, first);
        cudaGraphLaunch(ready, first);
    } else if (mode == "streams") {
        // Loading a kernel can wait for those that run.
        cudaFuncAttributes attributes;
        cudaFuncGetAttributes(&attributes, pong);
        ping<<<1, 1, 0, first>>>();
        pong<<<1, 1, 0, second>>>();
    } else {
        int *cells;
        cudaMallocManaged(&cells, 32 * sizeof(int));
        for (int i = 0; i < 32; ++i)
            cells[i] = i;
        scale<<<1, 32>>>(cells); // @launch
        cudaDeviceSynchronize();
        printf("the host sees %d\n", cells[5]); // @back
    }
    cudaError_t status = cudaDeviceSynchronize();
    int result;
    cudaMemcpyFromSymbol(&result, total, sizeof result);
    printf("%s total=%d\n", cudaGetErrorName(status), result);
}
