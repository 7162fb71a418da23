// One job for swap.py, in plain CUDA: swap_kernels JOB STEPS. For each line that it reads it takes a step, and prints
// a line of JSON. Only the last step has a result, since reading every buffer would disturb the others.
//
// streaming  reads and writes each of eight buffers once a step
// strided    transposes each into the next
// pointers   gives pairs of them to four threads and streams, whose kernels find them through device memory
#include <chrono>
#include <string>
#include <thread>
#include <vector>

#include "../../examples/check.h"

constexpr size_t BUFFERS = 8, SIDE = 16384, COUNT = SIDE * SIDE, BYTES = COUNT * sizeof(unsigned);
constexpr unsigned BLOCKS = 2048, THREADS = 256;

#define EACH_INDEX(at) for (size_t at = blockIdx.x * size_t{THREADS} + threadIdx.x; at < COUNT; at += BLOCKS * THREADS)

__global__ void advance(unsigned *values) {
    EACH_INDEX(at) values[at] = values[at] * 3 + static_cast<unsigned>(at);
}

__global__ void transpose(unsigned *to, const unsigned *from) {
    EACH_INDEX(at) to[at] += from[at % SIDE * SIDE + at / SIDE];
}

__global__ void follow(unsigned *const *pair) {
    EACH_INDEX(at) pair[0][at] = pair[0][at] * 5 + pair[1][at];
}

__global__ void add_up(const unsigned *values, unsigned *sum) {
    unsigned own = 0;
    EACH_INDEX(at) own += values[at] * static_cast<unsigned>(at | 1);
    atomicAdd(sum, own);
}

static unsigned *buffers[BUFFERS], **table;

static void work_on_pair(size_t first) {
    cudaStream_t stream;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    for (int round = 0; round < 6; round++) {
        advance<<<BLOCKS, THREADS, 0, stream>>>(buffers[first + 1]);
        follow<<<BLOCKS, THREADS, 0, stream>>>(table + first);
        CHECK(cudaMemcpyAsync(buffers[first + 1], buffers[first] + COUNT / 2, BYTES / 4, cudaMemcpyDefault, stream));
        CHECK(cudaMemsetAsync(buffers[first] + COUNT / 2, round, BYTES / 8, stream));
    }
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaStreamDestroy(stream));
}

static void take_step(const std::string &job) {
    std::vector<std::thread> threads;
    for (size_t index = 0; index < BUFFERS; index++) {
        if (job == "streaming")
            advance<<<BLOCKS, THREADS>>>(buffers[index]);
        else if (job == "strided")
            transpose<<<BLOCKS, THREADS>>>(buffers[(index + 1) % BUFFERS], buffers[index]);
        else if (index % 2 == 0)
            threads.emplace_back(work_on_pair, index);
    }
    for (std::thread &thread : threads)
        thread.join();
    CHECK(cudaDeviceSynchronize());
}

static unsigned checksum(unsigned *sum) {
    unsigned result;
    CHECK(cudaMemset(sum, 0, sizeof *sum));
    for (unsigned *buffer : buffers)
        add_up<<<BLOCKS, THREADS>>>(buffer, sum);
    CHECK(cudaMemcpy(&result, sum, sizeof result, cudaMemcpyDeviceToHost));
    return result;
}

int main(int count, char **arguments) {
    std::puts("{}");
    std::fflush(stdout);
    if (count != 3 || std::getchar() == EOF)
        return 2;
    unsigned *sum;
    CHECK(cudaMalloc(&sum, sizeof *sum));
    CHECK(cudaMalloc(&table, sizeof buffers));
    for (unsigned *&buffer : buffers) {
        CHECK(cudaMalloc(&buffer, BYTES));
        CHECK(cudaMemset(buffer, static_cast<int>(&buffer - buffers), BYTES));
        advance<<<BLOCKS, THREADS>>>(buffer);
    }
    CHECK(cudaMemcpy(table, buffers, sizeof buffers, cudaMemcpyHostToDevice));
    CHECK(cudaDeviceSynchronize());
    for (int left = std::stoi(arguments[2]); left > 0; left--) {
        auto start = std::chrono::steady_clock::now();
        take_step(arguments[1]);
        std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
        std::printf(R"({"result": %u, "seconds": %f, "peak_bytes": %zu, "left_bytes": %zu})"
                    "\n",
                    left == 1 ? checksum(sum) : 0, elapsed.count(), BUFFERS * BYTES, free_memory() + BUFFERS * BYTES);
        std::fflush(stdout);
        if (std::getchar() == EOF)
            break;
    }
    return 0;
}
