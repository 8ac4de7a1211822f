// Kernels whose host stubs have other symbols than they do. Each is launched once, with 32 threads.
#include <cstdio>

static __global__ void hidden(int *cells) {
    cells[threadIdx.x] += 1;
}

namespace {
__global__ void nameless(int *cells) {
    cells[threadIdx.x] += 2;
}
} // namespace

namespace library {
template <int STEP> __global__ void nested(int *cells) {
    cells[threadIdx.x] += STEP;
}
} // namespace library

template <class Work> __global__ void apply(int *cells, Work work) {
    work(cells[threadIdx.x]);
}

// A launcher of the kernel's own name.
static __attribute__((noinline)) void hidden(int *cells, int threads) {
    hidden<<<1, threads>>>(cells);
}

int main(int count, char **) {
    int *cells, first;
    cudaMalloc(&cells, 32 * sizeof first);
    cudaMemset(cells, 0, 32 * sizeof first);
    hidden(cells, 32 * count);
    nameless<<<1, 32>>>(cells);
    library::nested<4><<<1, 32>>>(cells);
    apply<<<1, 32>>>(cells, [] __device__(int &cell) { cell += 8; });
    cudaMemcpy(&first, cells, sizeof first, cudaMemcpyDeviceToHost);
    printf("%d\n", first);
}
