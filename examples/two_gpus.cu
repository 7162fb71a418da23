// Splits a matrix 10:6 over two GPUs, each working in several streams. The report accounts for each device.
// With one GPU, both parts go to it.
#include "check.h"

constexpr size_t ROWS = 16384, COLUMNS = 16384;
constexpr int STREAMS = 4;

__global__ void scale(float *values, size_t count) {
    size_t index = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
    if (index < count)
        values[index] = values[index] * 2 + 1;
}

static float *start_part(int device, size_t rows) {
    float *part;
    CHECK(cudaSetDevice(device));
    CHECK(cudaMalloc(&part, rows * COLUMNS * sizeof(float)));
    size_t count = rows * COLUMNS / STREAMS;
    for (int index = 0; index < STREAMS; index++) {
        cudaStream_t stream;
        CHECK(cudaStreamCreate(&stream));
        CHECK(cudaMemsetAsync(part + index * count, 0, count * sizeof(float), stream));
        scale<<<static_cast<unsigned>((count + 255) / 256), 256, 0, stream>>>(part + index * count, count);
        CHECK(cudaStreamDestroy(stream));
    }
    return part;
}

int main() {
    int devices;
    CHECK(cudaGetDeviceCount(&devices));
    float *parts[] = {start_part(0, ROWS / 16 * 10), start_part(1 % devices, ROWS / 16 * 6)};
    for (int index = 0; index < 2; index++) {
        float first;
        CHECK(cudaSetDevice(index % devices));
        CHECK(cudaMemcpy(&first, parts[index], sizeof first, cudaMemcpyDeviceToHost));
        std::printf("part %d on GPU %d starts with %g\n", index, index % devices, first);
        CHECK(cudaFree(parts[index]));
    }
    return 0;
}
