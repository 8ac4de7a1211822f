// An assertion in a member function that is not inlined. Thread 37 of block 3 has key 77, for 50 bins.
#include <cassert>

template <class Key> struct Bins {
  float *sums;
  Key count;

  __device__ __noinline__ void add(Key key, float weight) {
    assert(key < count); // @assert
    sums[key] += weight;
  }
};

__global__ void tally(Bins<short> bins, const short *keys, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
    bins.add(keys[i], i * 0.5f); // @call
}

int main() {
  short values[1000], *keys;
  for (int i = 0; i < 1000; i++) values[i] = i == 3 * 128 + 37 ? 77 : i % 50;
  Bins<short> bins = {};
  bins.count = 50;
  cudaMalloc(&keys, sizeof values);
  cudaMalloc(&bins.sums, 50 * sizeof(float));
  cudaMemcpy(keys, values, sizeof values, cudaMemcpyHostToDevice);
  tally<<<4, 128>>>(bins, keys, 1000);
  return cudaDeviceSynchronize();
}
