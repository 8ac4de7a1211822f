// A functor of ours inside Thrust's kernel, and CUB inside a kernel of ours.
#include <cstdio>
#include <cub/block/block_reduce.cuh>
#include <thrust/device_vector.h>
#include <thrust/sequence.h>
#include <thrust/transform.h>

constexpr int COUNT = 128;

struct Affine {
    int slope, offset;
    __device__ int operator()(int x) const {
        int y = slope * x + offset; // @functor
        return y;
    }
};

__global__ void add_up(const int *cells, int *sum) {
    using Reduce = cub::BlockReduce<int, COUNT>;
    __shared__ Reduce::TempStorage storage;
    int own = cells[threadIdx.x];
    int total = Reduce(storage).Sum(own); // @reduce
    if (threadIdx.x == 0)
        *sum = total;
}

int main() {
    thrust::device_vector<int> cells(COUNT), sum(1);
    thrust::sequence(cells.begin(), cells.end());
    thrust::transform(cells.begin(), cells.end(), cells.begin(), Affine{3, 1});
    add_up<<<1, COUNT>>>(cells.data().get(), sum.data().get());
    printf("sum=%d\n", int(sum[0]));
}
