// A PyTorch operator. torch_extension.py builds and calls it.
#include <ATen/core/Tensor.h>
#include <torch/library.h>

template <typename Number> __global__ void shift(Number *cells, Number amount) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    Number shifted = cells[i] + amount;
    cells[i] = shifted; // @store
}

void shift_(at::Tensor cells, double amount) {
    shift<float><<<cells.numel() / 32, 32>>>(cells.data_ptr<float>(), amount);
}

TORCH_LIBRARY(workloads, library) { library.def("shift_", shift_); }
