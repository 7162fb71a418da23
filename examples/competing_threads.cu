// Six workers each need 40% of the card for a moment, so some fail, at random.
// With CUDASPY_FALLBACK=wait they all finish.
#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "check.h"

static std::atomic<int> finished;

static void work(size_t bytes) {
    void *buffer;
    if (cudaMalloc(&buffer, bytes) != cudaSuccess)
        return;
    CHECK(cudaMemset(buffer, 1, bytes));
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    CHECK(cudaFree(buffer));
    finished++;
}

int main() {
    constexpr int WORKERS = 6;
    size_t bytes = free_memory() / 10 * 4;
    std::vector<std::thread> workers;
    for (int index = 0; index < WORKERS; index++)
        workers.emplace_back(work, bytes);
    for (std::thread &worker : workers)
        worker.join();
    std::printf("%d of %d workers finished\n", finished.load(), WORKERS);
    return finished != WORKERS;
}
