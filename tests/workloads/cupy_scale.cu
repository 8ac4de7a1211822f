extern "C" __global__ void scale(float *cells, float factor) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float scaled = cells[i] * factor;
    cells[i] = scaled; // @store
}
