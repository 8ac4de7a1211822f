// Many kinds of variable, in many kinds of frame, for scripts/compare. Every value follows from `id`,
// the thread's number in the grid. Four blocks of 8 x 4 x 2 threads run, in clusters of two where there are any.
#include <cstdio>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <unistd.h>

#define CALLED __device__ __noinline__

enum Colour { RED, GREEN, BLUE };
enum class Level : unsigned char { LOW = 1, HIGH = 200 };

struct Point {
    short x, y;
};

struct Tagged {
    int tag;
};

struct Body : Tagged {
    Point corners[2];
    double mass;
    int low : 5;
    unsigned high : 11;
    union {
        float real;
        unsigned bits;
    };

    CALLED double weigh(float gravity) const {
        double weight = mass * gravity;
        return weight + tag; // @method
    }
};

struct Settings {
    int count;
    double scale;
    char name[4];
};

struct Row {
    int cells[14];
};

namespace tables {
__constant__ int primes[4] = {2, 3, 5, 7};
__device__ double origin = -1.5;
}
__managed__ int rounds = 3;
extern __shared__ int pool[];

CALLED long long scalars(int id) {
    signed char tiny = id - 128;
    unsigned char byte = 255 - id;
    short small = -100 * id;
    unsigned short word = 257 * id;
    unsigned whole = 0xf0000000u + id;
    long long big = -(1LL << 40) * id - 1;
    unsigned long long huge = ~0ULL - id;
    float quarter = id / 4.0f;
    double eighth = id / -8.0;
    bool is_odd = id % 2;
    char letter = 'a' + id % 26;
    Colour colour = Colour(id % 3);
    Level level = is_odd ? Level::HIGH : Level::LOW;
    const int DOZEN = 12;
    long long sum = tiny + byte + small + word + whole + big + huge + quarter + eighth; // @scalars
    return sum + letter + colour + int(level) + DOZEN;
}

CALLED Row fill(int first, Point step) {
    Row row;
    for (int k = 0; k < 14; ++k)
        row.cells[k] = first + k * step.x;
    return row; // @fill
}

CALLED double aggregates(int id) {
    Body body;
    body.tag = id;
    body.corners[0] = {short(id), short(-id)};
    body.corners[1] = {3, 4};
    body.mass = id + 0.5;
    body.low = id % 32 - 16;
    body.high = 2047 - id;
    body.real = id;
    int matrix[2][3] = {{id, 1, 2}, {3, 4, -id}};
    float4 quad = {float(id), 0.5f, -1.0f, 1e10f};
    __half half = __float2half(id / 2.0f);
    __nv_bfloat16 brain = __float2bfloat16(-id);
    double weight = body.weigh(2.0f);
    weight += fill(id, body.corners[1]).cells[13];
    return weight + matrix[1][id % 3] + quad.x + float(half) + float(brain);
}

// The last arguments do not fit in registers.
CALLED double crowded(char a, double b, short c, long long d, float e, double f, int g, double h, bool i,
                      long long j, float k) {
    double sum = a + b + c + d + e + f;
    return sum + g + h + i + j + k; // @crowded
}

CALLED int pointers(int id, const int *global, int *shared, int &counter) {
    int own[2] = {id, 2 * id};
    int *local = &own[1];
    int **twice = &local;
    const int *constant = &tables::primes[id % 4];
    const char *text = "lane";
    void *nothing = nullptr;
    counter += 1;
    return *global + *shared + **twice + *constant + text[id % 4] + (nothing != nullptr); // @pointers
}

__device__ __forceinline__ int square(int side) {
    int area = side * side;
    return area + 1; // @inlined
}

template <typename T, int N> __device__ __forceinline__ T scaled(T base) {
    T product = base * N;
    return product + square(int(base));
}

CALLED long long descend(int depth, long long path, float share) {
    int mark = 10 * depth;
    if (depth == 0)
        return path + scaled<long long, 3>(path % 100);
    return descend(depth - 1, 2 * path + 1, share / 2) + mark + share;
}

CALLED int scopes(int id) {
    int value = id, total = 0;
    auto add = [&total, id](int amount) {
        total += amount + id; // @lambda
    };
    for (int k = 2; k < 3; ++k) {
        int value = 1000 + id;
        add(value + k);
    }
    return total + value;
}

// Each line is a step.
CALLED double walk(int id) {
    int a = id + 1; // @walk
    double b = a * 0.5;
    short c = -a;
    long long d = a * (1LL << 33);
    a += 100;
    float e = b + c;
    b = -b;
    d += a;
    c *= 2;
    return a + b + c + d + e;
}

CALLED int branches(int id) {
    int side = id % 2, result = -1;
    if (side)
        result = 3 * id; // @branch
    return result + side;
}

__global__ void tour(const int *in, double *out, Settings settings, const __grid_constant__ Point shift,
                     double bias, char grade, bool is_last) {
    __shared__ int board[2][2];
    int rank = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    int block = blockIdx.y * gridDim.x + blockIdx.x;
    int id = block * 64 + rank;
    int counter = id;
    if (rank < 4)
        board[rank / 2][rank % 2] = 10 * block + rank;
    pool[rank] = -id;
    __syncthreads();
    out[id] = settings.scale + shift.x + bias + grade + is_last + rounds + tables::origin; // @start
    out[id] += scalars(id);
    out[id] += aggregates(id);
    out[id] += crowded('A' + id % 26, id + 0.25, -id, id * (1LL << 32), id / 2.0f, -id, 7 * id, 1e100, id % 2,
                       -id - (1LL << 50), id + 0.75f);
    out[id] += pointers(id, in + id, &board[1][rank % 2], counter);
    out[id] += descend(3, id, 8.0f);
    out[id] += scopes(id);
    out[id] += branches(id);
    __syncthreads();
    out[id] += walk(id) + pool[rank];
}

int main() {
    alarm(60); // A debugger that is killed leaves the GPU suspended.
    int numbers[256], *in, major;
    double *out;
    for (int i = 0; i < 256; ++i)
        numbers[i] = i * i;
    cudaMalloc(&in, sizeof numbers);
    cudaMalloc(&out, 256 * sizeof(double));
    cudaMemcpy(in, numbers, sizeof numbers, cudaMemcpyHostToDevice);
    cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
    cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
    cluster.val.clusterDim = {2, 1, 1};
    cudaLaunchConfig_t launch = {{2, 2}, {8, 4, 2}, 64 * sizeof(int), 0, &cluster, major >= 9};
    cudaError_t status = cudaLaunchKernelEx(&launch, tour, in, out, Settings{256, 0.125, "abc"}, Point{-3, 9},
                                            2.5, 'B', true);
    printf("%s %s\n", cudaGetErrorName(status), cudaGetErrorName(cudaDeviceSynchronize()));
    unsigned long long bits[256], digest = 0;
    cudaMemcpy(bits, out, sizeof bits, cudaMemcpyDeviceToHost);
    for (auto word : bits)
        digest = digest * 31 + word;
    printf("%llx\n", digest);
}
