// Loads many distinct copies of this file's cubin, and launches each. usage: modules CUBIN COUNT
// Build the cubin with -cubin, and the program with -lcuda.
#include <cstdio>
#include <cstdlib>
#include <cuda.h>
#include <fstream>
#include <iterator>
#include <string>

__device__ char label[] = "module number 000000";

extern "C" __global__ void sign(char *out, int is_last) {
    if (is_last)
        *out = label[19]; // @last
}

int main(int, char **argv) {
    std::ifstream file(argv[1]);
    std::string image(std::istreambuf_iterator<char>(file), {});
    size_t number = image.find("module number ") + 14;
    int count = atoi(argv[2]);
    char *out;
    cudaMalloc(&out, 1);
    for (int n = 1; n <= count; ++n) {
        snprintf(&image[number], 7, "%06u", n % 1000000u);
        CUmodule module;
        CUfunction kernel;
        int is_last = n == count;
        void *arguments[] = {&out, &is_last};
        cuModuleLoadData(&module, image.data());
        cuModuleGetFunction(&kernel, module, "sign");
        cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr);
    }
    printf("%s\n", cudaGetErrorName(cudaDeviceSynchronize()));
}
