// Launches one kernel thousands of times, as a training job does, and then does something else. usage: routine WORD...
//   repeat   5,000 launches, and then prints whether a debugger is attached. `once` makes one
//   spoil    one more, in which element 70 is the root of -1      new    the same in another kernel
//   graph    the same in a graph of that other kernel             reset  ends the context
//   skew     a misaligned store                                   wait   prints "waiting", and reads a line
#include <dlfcn.h>

#include <cstdio>
#include <string>

constexpr int COUNT = 96;

__global__ void root(float *out, const float *in) {
    out[threadIdx.x] = sqrtf(in[threadIdx.x]); // @root
}

__global__ void other(float *out, const float *in) {
    out[threadIdx.x] = 2 * sqrtf(in[threadIdx.x]); // @other
}

static float *numbers(float seventieth) {
    float host[COUNT] = {}, *device;
    host[70] = seventieth;
    cudaMalloc(&device, sizeof host);
    cudaMemcpy(device, host, sizeof host, cudaMemcpyHostToDevice);
    return device;
}

static void launch_graph() {
    float *out = numbers(0), *in = numbers(-1);
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    cudaStreamCreate(&stream);
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    other<<<1, COUNT, 0, stream>>>(out, in);
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&runnable, graph);
    cudaGraphLaunch(runnable, stream);
}

int main(int, char **argv) {
    setlinebuf(stdout);
    while (*++argv) {
        std::string word = *argv;
        if (word == "repeat" || word == "once") {
            float *out = numbers(0), *in = numbers(4);
            for (int launch = 0; launch < (word == "once" ? 1 : 5000); ++launch)
                root<<<1, 1>>>(out, in);
            auto *capabilities = (unsigned *)dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cudbgDebuggerCapabilities");
            puts(*capabilities ? "under a debugger" : "at full speed");
        } else if (word == "spoil") {
            root<<<1, COUNT>>>(numbers(0), numbers(-1)); // @spoil
        } else if (word == "new") {
            other<<<1, COUNT>>>(numbers(0), numbers(-1)); // @new
        } else if (word == "skew") {
            root<<<1, COUNT>>>((float *)((char *)numbers(0) + 1), numbers(4));
        } else if (word == "graph") {
            launch_graph();
        } else if (word == "reset") {
            cudaDeviceReset();
            continue;
        } else {
            puts("waiting");
            getchar();
        }
        printf("%s: %s\n", *argv, cudaGetErrorName(cudaDeviceSynchronize()));
    }
}
