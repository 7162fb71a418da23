// Asks for all the memory that the card reports as free, which no driver gives in one block.
// With CUDASPY_FALLBACK=shrink it gets it, and a kernel writes and verifies every byte.
#include "check.h"

__device__ unsigned long long wrong_bytes;

__global__ void visit(unsigned char *buffer, size_t bytes, bool verifies) {
    for (size_t at = blockIdx.x * size_t{blockDim.x} + threadIdx.x; at < bytes; at += size_t{gridDim.x} * blockDim.x) {
        unsigned char expected = static_cast<unsigned char>(at % 251);
        if (!verifies)
            buffer[at] = expected;
        else if (buffer[at] != expected)
            atomicAdd(&wrong_bytes, 1);
    }
}

int main() {
    unsigned char *buffer;
    CHECK(cudaMalloc(&buffer, 0));
    size_t bytes = free_memory();
    std::printf("%zu bytes are free\n", bytes);
    CHECK(cudaMalloc(&buffer, bytes));

    visit<<<4096, 256>>>(buffer, bytes, false);
    visit<<<4096, 256>>>(buffer, bytes, true);
    CHECK(cudaGetLastError());
    unsigned long long wrong;
    CHECK(cudaMemcpyFromSymbol(&wrong, wrong_bytes, sizeof wrong));
    std::printf("%llu bytes were wrong\n", wrong);
    CHECK(cudaFree(buffer));
    return wrong != 0;
}
