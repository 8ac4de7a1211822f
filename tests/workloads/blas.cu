// Multiplies two matrices of twos with cuBLAS. With an argument, the second one is a wild pointer.
#include <cstdio>
#include <cublas_v2.h>
#include <vector>

constexpr int N = 64;

int main(int argc, char **) {
    std::vector<float> host(N * N, 2);
    float *a, *product, one = 1, zero = 0;
    cudaMalloc(&a, sizeof(float) * N * N);
    cudaMalloc(&product, sizeof(float) * N * N);
    cudaMemcpy(a, host.data(), sizeof(float) * N * N, cudaMemcpyHostToDevice);
    cublasHandle_t blas;
    cublasCreate(&blas);
    float *b = argc > 1 ? (float *)0x1000 : a;
    cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, N, N, N, &one, a, N, b, N, &zero, product, N); // @multiply
    cudaError_t status = cudaMemcpy(host.data(), product, sizeof(float), cudaMemcpyDeviceToHost);
    printf("%s product=%g\n", cudaGetErrorName(status), host[0]);
}
