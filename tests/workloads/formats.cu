// Each lane doubles numbers and stores 16 bytes of them. usage: formats half|bfloat16|float|double [ELEMENT INPUT]
// Answer: with an input of nan or inf, only that element is not finite. With none, the sum is that of 2 * (i % 8).
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

constexpr int COUNT = 4096;

__device__ void narrow(half2 &to, float2 from) { to = __float22half2_rn(from); }
__device__ void narrow(nv_bfloat162 &to, float2 from) { to = __float22bfloat162_rn(from); }
__device__ void narrow(float2 &to, float2 from) { to = from; }
__device__ void narrow(double2 &to, float2 from) { to = {from.x, from.y}; }

template <class Pair> struct alignas(16) Vector {
    static constexpr int PAIRS = 16 / sizeof(Pair);
    Pair pairs[PAIRS];
};

template <class Pair> __global__ void scale(Vector<Pair> *out, const float2 *in) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    Vector<Pair> vector;
    for (int k = 0; k < vector.PAIRS; ++k) {
        float2 pair = in[i * vector.PAIRS + k];
        narrow(vector.pairs[k], {2 * pair.x, 2 * pair.y});
    }
    *(int4 *)&out[i] = *(int4 *)&vector; // @store
}

template <class Pair> double sum_of_scaled(const float *in) {
    static Pair host[COUNT / 2];
    Vector<Pair> *out;
    cudaMalloc(&out, sizeof host);
    scale<<<COUNT / 2 / Vector<Pair>::PAIRS / 128, 128>>>(out, (const float2 *)in);
    cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost);
    double sum = 0;
    for (Pair pair : host)
        sum += (float)pair.x + (float)pair.y;
    return sum;
}

int main(int argc, char **argv) {
    static float host[COUNT];
    for (int i = 0; i < COUNT; ++i)
        host[i] = i % 8;
    if (argc > 3)
        host[atoi(argv[2])] = atof(argv[3]);
    float *in;
    cudaMalloc(&in, sizeof host);
    cudaMemcpy(in, host, sizeof host, cudaMemcpyHostToDevice);
    auto sum_of = !strcmp(argv[1], "half")       ? sum_of_scaled<half2>
                  : !strcmp(argv[1], "bfloat16") ? sum_of_scaled<nv_bfloat162>
                  : !strcmp(argv[1], "float")    ? sum_of_scaled<float2>
                                                 : sum_of_scaled<double2>;
    printf("sum=%g\n", sum_of(in));
}
