// Known calls through the CUDA runtime; built with the static and the shared runtime, and with per-thread streams.
#include <cstring>

#include <thrust/device_vector.h>

#include "../../examples/check.h"

__global__ void fill(int *values, int value) {
    values[threadIdx.x] = value;
}

__device__ char lookup_table[600 * MIB];

__global__ void look_up(int *out) {
    *out = lookup_table[*out]++;
}

__global__ void deep_stack(int *out) {
    volatile int scratch[16384];
    for (int index = 0; index < *out; index++)
        scratch[index] = index;
    *out = scratch[*out / 2];
}

namespace app {

static void *checked_malloc(size_t bytes) {
    void *block;
    CHECK(cudaMalloc(&block, bytes));
    return block;
}

struct Mesh {
    __attribute__((noinline)) void *load(size_t bytes) {
        void *block = checked_malloc(bytes);
        CHECK(cudaMemset(block, 0, bytes));
        return block;
    }
};

} // namespace app

static void known_calls() {
    int *values, result = 0;
    void *block, *pooled, *pinned;
    size_t pitch;
    cudaArray_t array;
    cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
    CHECK(cudaMalloc(&block, 0));
    for (int round = 0; round < 50; round++) {
        CHECK(cudaMalloc(&values, 1000));
        fill<<<1, 1>>>(values, round);
        CHECK(cudaMemcpy(&result, values, sizeof result, cudaMemcpyDeviceToHost));
        CHECK(cudaFree(values));
    }
    CHECK(cudaMallocPitch(&block, &pitch, 1000, 10));
    CHECK(cudaMallocManaged(&block, 5000));
    CHECK(cudaMallocArray(&array, &format, 10, 10));
    CHECK(cudaMallocHost(&pinned, 3000));
    CHECK(cudaMallocAsync(&pooled, 7000, 0));
    CHECK(cudaFreeAsync(pooled, 0));
    CHECK(cudaDeviceReset());
    app::Mesh().load(3 * MIB);
    thrust::device_vector<int> vector(100);
    free_memory();
    std::printf("%d\n", result);
}

// Memory that no allocation call asks for.
static void hidden_costs(bool stack) {
    int *out;
    void *rest;
    size_t room_bytes = free_memory();
    CHECK(cudaMalloc(&out, sizeof *out));
    CHECK(cudaMemset(out, 0, sizeof *out));
    if (stack)
        deep_stack<<<1, 1>>>(out);
    else
        look_up<<<1, 1>>>(out);
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaMalloc(&rest, room_bytes / 2));
    CHECK(cudaMalloc(&rest, stack ? room_bytes / 2 - 1024 * MIB : room_bytes / 4 * 3));
}

static void unchecked() {
    int *values = nullptr;
    cudaMalloc(&values, free_memory() * 2);
    fill<<<1, 1>>>(values, 1);
    CHECK(cudaDeviceSynchronize());
}

int main(int count, char **arguments) {
    const char *mode = count > 1 ? arguments[1] : "known_calls";
    if (std::strcmp(mode, "known_calls") == 0)
        known_calls();
    else if (std::strcmp(mode, "unchecked") == 0)
        unchecked();
    else
        hidden_costs(std::strcmp(mode, "deep_stack") == 0);
    return 0;
}
