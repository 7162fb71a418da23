// Scatters 128,000 records of 64 bytes across a large buffer, times that, and frees nothing.
// The report lists both buffers as live at exit. To see what a stride costs in host-backed memory:
//     cudaspy run --limit 600M --reserve 64M --fallback shrink -- build/examples/scatter
#include "check.h"

struct Record {
    uint4 parts[4];
};

constexpr size_t RECORDS = 128000, STRIDE = 128;

__global__ void scatter(Record *table, const Record *records) {
    size_t index = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
    if (index < RECORDS)
        table[index * STRIDE] = records[index];
}

int main() {
    constexpr int ROUNDS = 200;
    Record *records, *table;
    CHECK(cudaMalloc(&records, RECORDS * sizeof(Record)));
    CHECK(cudaMalloc(&table, RECORDS * STRIDE * sizeof(Record)));
    CHECK(cudaMemset(records, 7, RECORDS * sizeof(Record)));

    cudaEvent_t start, stop;
    CHECK(cudaEventCreate(&start));
    CHECK(cudaEventCreate(&stop));
    for (int round = -1; round < ROUNDS; round++) {
        if (round == 0)
            CHECK(cudaEventRecord(start));
        scatter<<<(RECORDS + 255) / 256, 256>>>(table, records);
    }
    CHECK(cudaEventRecord(stop));
    CHECK(cudaEventSynchronize(stop));
    float elapsed_ms;
    CHECK(cudaEventElapsedTime(&elapsed_ms, start, stop));
    std::printf("%.1f us a scatter\n", elapsed_ms * 1000 / ROUNDS);
    return 0;
}
