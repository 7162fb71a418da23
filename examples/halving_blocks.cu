// Takes blocks of a start size (in MiB; 800 unless given), halved while above the free memory, until one fails.
// The report lists each step's free memory, request and share, and what was left stranded.
#include "check.h"

int main(int count, char **arguments) {
    size_t bytes = (count > 1 ? std::strtoul(arguments[1], nullptr, 10) : 800) * MIB, taken_bytes = 0;
    for (void *block;; taken_bytes += bytes) {
        size_t free_bytes = free_memory();
        while (bytes > free_bytes)
            bytes /= 2;
        if (bytes == 0 || cudaMalloc(&block, bytes) != cudaSuccess) {
            std::printf("took %zu bytes; %zu more were refused with %zu free\n", taken_bytes, bytes, free_bytes);
            return 0;
        }
    }
}
