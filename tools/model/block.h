/* The events that a replay hands to its consumers. No consumer changes one, or another consumer's state. */
#ifndef MODEL_BLOCK_H
#define MODEL_BLOCK_H

#include "base/text.h"

enum { DEVICES_MAX = CUDASPY_NO_DEVICE + 1 };
#define UNKNOWN_BYTES UINT64_MAX

enum memory_class { DEVICE_MEMORY, TENSOR_MEMORY, HOST_MEMORY, IMPORTED_MEMORY, MEMORY_CLASSES };

struct origin;
struct process;

struct block {
    uint64_t key, bytes;
    uint64_t absent_bytes; /* the part that a fallback did not put on the device */
    uint64_t serial;       /* larger for a later block */
    uint32_t origin;
    uint32_t label; /* see labels.h; 0 if it has none */
};

/* A block starts or ends. */
struct block_event {
    const struct block *block;
    const struct origin *origin; /* the block's */
    uint64_t time_us;
    uint32_t thread;
    /* At a start: it is live again after a refused free. At an end: no call freed it. */
    bool is_implied;
};

/* Returns whether the level is a new peak. Most are not, and then this stores nothing. */
static inline bool raise_peak(uint64_t *peak, uint64_t level) {
    if (level <= *peak)
        return false;
    *peak = level;
    return true;
}

#endif
