// One lane stores far past the array and exits at once, while the rest of its warp goes on.
// Answer: thread 5 stores 5 * 2^40 bytes above `out`.
__global__ void leave(char *out, volatile int *zero, long far) {
    if (threadIdx.x == 5) {
        out[far * threadIdx.x] = 1; // @stray
        return;
    }
    for (int round = 0; round < 100000; round++)
        out[threadIdx.x] = *zero;
}

int main() {
    char *out;
    int *zero;
    cudaMalloc(&out, 64);
    cudaMalloc(&zero, 4);
    cudaMemset(zero, 0, 4);
    leave<<<1, 32>>>(out, zero, 1L << 40);
    return cudaDeviceSynchronize() != cudaSuccess;
}
