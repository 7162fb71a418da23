/* 64-bit hashes, which stand for stacks, origins, files and runs. */
#ifndef COMMON_HASH_H
#define COMMON_HASH_H

#include <stdint.h>
#include <string.h>

/* Folds a value into a hash that is good enough to stand for what was hashed. Both may be small or alike, so `hash` is
 * scattered first: otherwise a change in one could cancel a change in the other. */
static inline uint64_t hash_mix(uint64_t hash, uint64_t value) {
    __uint128_t product = (__uint128_t)(hash * 0x4b33a62ed433d4a3U ^ value ^ 0x2d358dccaa6c78a5U) * 0x8bb84b93962eacc9U;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint64_t hash_bytes(uint64_t hash, const void *data, size_t length) {
    const char *bytes = data;
    uint64_t word;
    for (; length >= sizeof word; bytes += sizeof word, length -= sizeof word) {
        memcpy(&word, bytes, sizeof word);
        hash = hash_mix(hash, word);
    }
    for (word = length; length > 0; length--)
        word = word << 8 | (uint8_t)*bytes++;
    return hash_mix(hash, word);
}

/* The keys that tie logs into runs and jobs. The recorder writes them, and `cudaspy run` looks its own up. */
static inline uint64_t hash_texts(const char *one, const char *other) {
    return hash_bytes(hash_bytes(0, one, strlen(one)), other, strlen(other));
}

/* How a CELL record names a file. A pack may rewrite the directories in a path, so they do not count. */
static inline uint64_t hash_file_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return hash_texts(slash ? slash + 1 : path, "") | 1;
}

#endif
