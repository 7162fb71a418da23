/* A surveyed log's records in batches, with those that start and end blocks in a compact form. A long log is decoded
 * ahead on a second thread, because decoding takes as long as the replay does. */
#ifndef MODEL_CHANGES_H
#define MODEL_CHANGES_H

#include "common/codec.h"
#include "model/model.h"

enum { BATCH_CHANGES = 8192, BATCH_RECORDS = 512, CHANGES_LOOKAHEAD = 16 };

/* One for each record. `origin`, `key` and `bytes` are set for an ALLOC, FREE or UNFREE. */
struct change {
    uint64_t key, bytes, time_us;
    uint32_t origin, thread;
    uint32_t type;
    bool has_record;
    bool is_implied; /* for a FREE: no call freed the block */
};

struct batch {
    size_t count;
    uint64_t log_bytes;
    struct change changes[BATCH_CHANGES + CHANGES_LOOKAHEAD]; /* the last few are there to be peeked at */
    struct cudaspy_record records[BATCH_RECORDS];             /* in order, for the changes that have one */
    uint8_t texts[2 * CODEC_BUFFER_BYTES + CODEC_OVERREAD_BYTES];
};

static inline bool change_is_block(const struct change *change) {
    return change->type >= CUDASPY_ALLOC && change->type <= CUDASPY_UNFREE;
}

/* One log at a time. Until changes_next has returned NULL, the process's origins must stay as they are. */
void changes_start(const struct process *process);

/* Lasts until the next call. */
const struct batch *changes_next(void);

#endif
