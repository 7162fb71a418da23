/* What lives in the chunks: a tensor where an allocator reports them, and a whole allocation elsewhere. This only
 * guides what is moved. Programs get away with using a tensor that they have freed, so a chunk keeps its bytes whether
 * or not anything lives in it. Hold the chunks' lock. */
#ifndef SWAP_OBJECTS_H
#define SWAP_OBJECTS_H

#include "memory/chunks.h"
#include "swap/forecast.h"

struct object {
    uint64_t address, bytes;
    struct history history;
    unsigned device;
    bool is_tensor;

    size_t absent_chunks;
    uint64_t counted_at; /* chunk_totals.changes when that was true, plus one */

    /* Launches that have read it from the host since `streamed_since`, and how many there may be. */
    uint32_t streamed, streamed_most;
    uint64_t streamed_since;
};

typedef VECTOR(struct object) object_list;
extern object_list objects;

/* Replaces whatever the range held. */
void objects_add(uint64_t address, uint64_t bytes, unsigned device, bool is_tensor);

/* Removes all that overlap the range. */
void objects_clear(uint64_t address, uint64_t bytes);

/* The most that they have held at once. */
uint64_t objects_peak_bytes(unsigned device);

/* How many of its chunks are not on the device. */
size_t objects_absent_chunks(struct object *object);

#endif
