// Bugs that raise no fault, and a program that has none.   usage: overruns KIND
#include <cstdio>
#include <cstring>

// The barriers keep the warps there until the fault is raised.
__global__ void differences(float *out, const float *in, int n, int shift) {
  __shared__ float staged[256];
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  staged[threadIdx.x] = i < n ? in[i + shift] : 0; // @read
  __syncthreads();
  if (i < n) out[i] = staged[threadIdx.x] - staged[0];
}

template <typename T> __global__ void fill(T *out, int first, int last) {
  int i = first + (int)(blockIdx.x * blockDim.x + threadIdx.x);
  if (i <= last) out[i] = 7; // @write
  __threadfence();
  __syncthreads();
}

__global__ void add(int *sum, const int *values, int n) { *sum += values[n - 1]; }

// Its allocations are odd, asynchronous, pitched, many, and in a graph. Each adds 7.
static int sound() {
  int *sum, *values, *kept[300], total;
  size_t pitch;
  auto use = [&](int *values, int n, cudaStream_t stream = nullptr) {
    fill<<<1, 32, 0, stream>>>(values, n - 1, n - 1);
    add<<<1, 1, 0, stream>>>(sum, values, n);
  };
  cudaMalloc(&sum, sizeof *sum);
  cudaMemset(sum, 0, sizeof *sum);
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  for (int n = 1; n <= 40; n++) {
    cudaMallocAsync(&values, 4 * n, stream);
    use(values, n, stream);
    cudaFreeAsync(values, stream);
  }
  cudaMallocPitch(&values, &pitch, 100, 3);
  use(values, 3 * pitch / 4);
  cudaFree(values);
  for (int *&one : kept) cudaMalloc(&one, 100);
  cudaGraph_t graph;
  cudaGraphExec_t runnable;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  use(kept[0], 25, stream);
  use(kept[299], 25, stream);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&runnable, graph, 0);
  cudaGraphLaunch(runnable, stream);
  for (int *one : kept) cudaFree(one);
  cudaMemcpy(&total, sum, sizeof total, cudaMemcpyDeviceToHost);
  return total;
}

int main(int, char **words) {
  auto is = [&](const char *kind) { return strcmp(words[1], kind) == 0; };
  float *in, *out;
  char *text;
  cudaMalloc(&in, 1000 * sizeof(float)); // @in
  cudaMalloc(&out, 1000 * sizeof(float)); // @out
  cudaMalloc(&text, 1001); // @text
  if (is("read")) differences<<<4, 256>>>(out, in, 1000, 1);
  if (is("write")) fill<<<4, 256>>>(out, 0, 1000);
  if (is("before")) fill<<<4, 256>>>(out, -1, 999);
  if (is("gap") || is("leak")) fill<<<4, 256>>>(text, 0, 1001);
  if (is("gap")) cudaFree(text); // @release
  if (is("reset")) return cudaDeviceReset();
  if (is("freed")) {
    cudaFree(in); // @free
    cudaMalloc(&text, 1000 * sizeof(float));
    differences<<<4, 256>>>(out, in, 1000, 0);
  }
  if (is("sound")) {
    printf("total %d\n", sound());
    cudaDeviceReset();
    printf("total %d\n", sound());
  }
  printf("sync: %s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
