/* Decides what a fold drops.
 *
 * A few moments are kept: each device's peak, the first and last failures, and a grid over the run. A block that is
 * live at any of them, or now, keeps its records; one that came and went between two becomes part of a total. What is
 * left is an ordinary log whose live set is exact at those moments and never too large in between. */
#ifndef RECORD_FOLD_PLAN_H
#define RECORD_FOLD_PLAN_H

#include "common/stream.h"
#include "common/table.h"

struct fold_origin {
    uint64_t number;
    uint64_t size_classes; /* a bit for each class that has a total */
    uint64_t merged_failures, first_merged_ordinal;
    uint8_t kind, flags;
};

struct fold_total {
    uint64_t key, blocks, implied_frees, bytes;
};

struct fold_phase {
    uint64_t key, visits, peak_bytes, peak_tensor_bytes;
    char name[CUDASPY_MARK_MAX + 1];
};

struct fold_plan {
    uint8_t *dropped; /* a bit for each record, by ordinal */
    size_t dropped_bytes;
    uint64_t step_us;
    struct table origins, totals, phases;
};

static inline uint64_t fold_total_key(uint64_t origin, uint64_t size_class) {
    return origin << 6 | (size_class & 63);
}

static inline bool fold_drops(const struct fold_plan *plan, uint64_t ordinal) {
    return plan->dropped[ordinal / 8] >> ordinal % 8 & 1;
}

/* Reads the stream's range twice. A `sparing` plan keeps fewer moments. False without memory; release it either way. */
bool fold_plan_make(struct fold_plan *plan, struct stream *stream, bool sparing);
void fold_plan_release(struct fold_plan *plan);

#endif
