// Simple integer arithmetic in every kind of storage. The tests build it for several architectures and
// run one thread of it in an interpreter of nvdisasm's text. Every value is unlike any other.
struct Pair {
    int first;
    long long second;
};

__device__ int total;
__constant__ int key;

__device__ __forceinline__ int flip(int bits) {
    int flipped = bits ^ 0xf0;
    return flipped; // @flip
}

__device__ __forceinline__ int twist(int plain) {
    int twisted = flip(plain + 0x100);
    return twisted + 0x3000;
}

__device__ __noinline__ int leaf(int narrow, long long wide, short tiny) {
    int inner = twist(narrow);
    long long wider = wide ^ 0x10000000001;
    return inner + int(wider >> 32) + tiny; // @leaf
}

// Under the tests' limit of 24 registers, these are spilled. The array makes it align its stack.
__device__ __noinline__ int middle(int start, const Pair &seen) {
    alignas(64) int boxed[1] = {start};
    long long a = seen.second ^ 0x100000001, b = seen.second ^ 0x200000002, c = seen.second ^ 0x300000003;
    long long d = seen.second ^ 0x400000004, e = seen.second ^ 0x500000005, f = seen.second ^ 0x600000006;
    short low = start + 1, high = start + 2;
    int answer = leaf(boxed[0] + 3, a ^ 0x1000, low + 3);
    return answer + int(a ^ b ^ c ^ d ^ e ^ f) + low + high;
}

__global__ void portable(int *out, int seed, char letter, long long big, const __grid_constant__ Pair given) {
    __shared__ int cells[2];
    const int FIXED = 77;
    int literal = 0x4242;
    Pair pair = {seed + 0x10, big ^ given.second};
    int sum = seed + 0x20;
    cells[1] = seed + 0x30;
    total = seed + key;
    __syncthreads(); // @barrier
    for (int round = 1; round < 3; ++round)
        sum += round; // @loop
    int result = middle(sum, pair);
    *out = result + letter + literal + FIXED + cells[1]; // @store
}
