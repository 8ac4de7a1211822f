// The other half of linked.cu.
__device__ int calls;

__device__ int cube(int side) {
    atomicAdd(&calls, 1);
    int square = side * side;
    return square * side; // @cube
}
