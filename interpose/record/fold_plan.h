/* Decides what a fold drops of the part before the cut.
 *
 * A few moments are kept: each device's peak, the first and last failures, the latest census and its shortage, and a
 * grid over the run. A block that is live at any of them, or at the cut, keeps its records; one that came and went
 * between two becomes part of a total. What is left is an ordinary log whose live set is exact at those moments and
 * never too large in between.
 *
 * A plan starts zeroed. The part is read twice, by fold_survey_continue and then fold_plan_continue, each call going on
 * to about `until_offset`. */
#ifndef RECORD_FOLD_PLAN_H
#define RECORD_FOLD_PLAN_H

#include "common/stream.h"
#include "record/fold_phases.h"
#include "record/fold_survey.h"

struct fold_origin {
    uint64_t number;
    uint64_t size_classes;         /* a bit for each class that has a total */
    uint64_t first_merged_ordinal; /* the failure that stands for those which are dropped */
    uint8_t kind, device, flags;
    uint16_t context;
};

struct fold_total {
    uint64_t key, blocks, implied_frees, bytes;
};

/* A pass over the open pairs for a RELEASED record, which may take many calls. */
struct fold_sweep {
    uint64_t context; /* 0 if there is none */
    uint64_t ordinal;
    size_t next_slot;
    bool found_in_this_lap, ends_kept_block;
};

struct fold_plan {
    /* The results. */
    uint8_t *dropped; /* a bit for each ordinal */
    size_t dropped_bytes;
    uint64_t step_us;
    struct table origins, totals, sums;
    struct fold_phases phases;

    /* The state of the reading. */
    struct fold_survey survey;
    struct fold_sweep sweep;
    struct table pairs, latest, threads;
    uint64_t ordinal, failures_seen, failures_kept, next_step_us;
    uint32_t epoch; /* how many kept moments have passed */
    struct {
        uint64_t contexts, stack_bytes;
    } devices[CUDASPY_NO_DEVICE + 1];
    bool has_labels;
    bool out_of_memory;
    size_t released_parts;
};

/* A `sparing` plan keeps fewer moments. These two return false without memory. */
bool fold_plan_start(struct fold_plan *plan, uint64_t cut_offset, uint64_t cut_us, bool sparing);
bool fold_plan_continue(struct fold_plan *plan, struct stream *stream, uint64_t until_offset);

static inline bool fold_plan_is_made(const struct fold_plan *plan, const struct stream *stream) {
    return stream_offset(stream) >= stream->end_offset && !plan->sweep.context;
}

static inline bool fold_plan_drops(const struct fold_plan *plan, uint64_t ordinal) {
    return plan->dropped[ordinal / 8] >> ordinal % 8 & 1;
}

static inline uint64_t fold_total_key(uint64_t origin, uint64_t size_class) {
    return origin << 6 | (size_class & 63);
}

/* What a kept record stands for: a FAILURE's count of merged failures, or a CODE's bytes. */
uint64_t fold_plan_sum(const struct fold_plan *plan, uint64_t ordinal);

/* Gives back a part of the plan's memory, and returns true when none is left. */
bool fold_plan_release_some(struct fold_plan *plan);

#endif
