// Types and scopes for the evaluator's tests. It is never run.
// nvcc -arch=sm_90 -G -cubin types.cu && xz -f types.cubin
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

namespace outer {
namespace inner {
__device__ int counter = 3;
enum Sign { ZERO, MINUS = -4 };
}
enum class Level : unsigned char { LOW = 1, HIGH = 200 };
}

namespace c10 {
struct Half {
    unsigned short x;
};
}

struct Base {
    int base;
};

struct Mixed : Base {
    int low : 3;
    unsigned high : 7;
    union {
        float real;
        int whole;
    };
    short matrix[2][3];
    bool is_set;
    char letter;

    __device__ int plus(int more) {
        return base + more; // @method
    }
};

__device__ __forceinline__ void twice(int &target) {
    int doubled = target * 2;
    target = doubled; // @inlined
}

__global__ void all_types(Mixed *out, __half h, __nv_bfloat162 pair, __nv_fp8_e4m3 tiny, __nv_fp8x2_e5m2 tinies,
                          float4 vector, outer::inner::Sign sign, outer::Level level, c10::Half torch) {
    const int FOUR = 4, DEBT = -3;
    const float HALF = 0.5f;
    Mixed mixed = *out;
    int total = outer::inner::counter;
    twice(total);
    out->base = mixed.plus(total) + FOUR * HALF + DEBT; // @kernel
}
