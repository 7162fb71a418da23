// Prints how many GB/s a kernel reads from a buffer that `shrink` put on the host, and from pinned host memory.
#include "../../examples/check.h"

constexpr size_t BYTES = 2048 * MIB;

__global__ void read_all(const uint4 *values, size_t count, unsigned *out) {
    unsigned sum = 0;
    for (size_t at = blockIdx.x * size_t{blockDim.x} + threadIdx.x; at < count; at += size_t{gridDim.x} * blockDim.x)
        sum += values[at].x ^ values[at].y ^ values[at].z ^ values[at].w;
    if (sum == 1)
        *out = sum;
}

static float gigabytes_a_second(const void *buffer, unsigned *out) {
    constexpr int ROUNDS = 5;
    cudaEvent_t start, stop;
    CHECK(cudaEventCreate(&start));
    CHECK(cudaEventCreate(&stop));
    for (int round = -1; round < ROUNDS; round++) {
        if (round == 0)
            CHECK(cudaEventRecord(start));
        read_all<<<2048, 256>>>(static_cast<const uint4 *>(buffer), BYTES / sizeof(uint4), out);
    }
    CHECK(cudaEventRecord(stop));
    CHECK(cudaEventSynchronize(stop));
    float elapsed_ms;
    CHECK(cudaEventElapsedTime(&elapsed_ms, start, stop));
    return ROUNDS * static_cast<float>(BYTES) / elapsed_ms / 1e6F;
}

int main() {
    void *pinned, *device, *ballast, *rescued;
    unsigned *out;
    CHECK(cudaMalloc(&out, sizeof *out));
    CHECK(cudaMallocHost(&pinned, BYTES));
    CHECK(cudaMalloc(&device, BYTES));
    CHECK(cudaMalloc(&ballast, free_memory() - 128 * MIB));
    CHECK(cudaMalloc(&rescued, BYTES));
    std::printf("%.1f %.1f %.1f\n", gigabytes_a_second(rescued, out), gigabytes_a_second(pinned, out),
                gigabytes_a_second(device, out));
    return 0;
}
