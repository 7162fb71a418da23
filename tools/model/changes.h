/* A surveyed log as batches of changes, with each block's start and end matched by its slot (see slots.h). The end of a
 * context comes as a FREE of each of its blocks. For a long log, a second thread makes the batches ahead of time. */
#ifndef MODEL_CHANGES_H
#define MODEL_CHANGES_H

#include "common/codec.h"
#include "model/model.h"

enum { BATCH_CHANGES = 8192, BATCH_RECORDS = 512, CHANGES_LOOKAHEAD = 16 };

/* `origin`, `key`, `bytes` and `slot` are set for an ALLOC, FREE or UNFREE, and `slot` for a LABEL too. */
struct change {
    uint64_t key, bytes, time_us;
    uint32_t origin, thread;
    uint32_t slot; /* 0 if the block is not live */
    uint8_t type;
    bool has_record;
    bool is_implied; /* for a FREE: no call freed the block */
};

struct batch {
    size_t count;
    size_t slot_count;      /* every slot so far is below this */
    uint64_t first_ordinal; /* changes that have a record are numbered from this, by their place in the batch */
    uint64_t log_bytes;
    struct change changes[BATCH_CHANGES + CHANGES_LOOKAHEAD]; /* the last few are there to be peeked at */
    struct cudaspy_record records[BATCH_RECORDS];             /* in order, for the changes that have one */
    uint8_t texts[2 * CODEC_BUFFER_BYTES + CODEC_OVERREAD_BYTES];
};

static inline bool change_is_block(const struct change *change) {
    return change->type >= CUDASPY_ALLOC && change->type <= CUDASPY_UNFREE;
}

/* The number of its record in the log, for a change that has one. */
static inline uint64_t change_ordinal(const struct batch *batch, const struct change *change) {
    return batch->first_ordinal + (uint64_t)(change - batch->changes);
}

/* One log at a time. Until changes_next has returned NULL, the process's origins must stay as they are. */
void changes_start(const struct process *process);

/* Lasts until the next call. */
const struct batch *changes_next(void);

#endif
