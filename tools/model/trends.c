#include "model/trends.h"

#include "model/process.h"

enum {
    /* Two rises are ordinary: a loop makes its new result before it drops the old one. */
    RISES_LEAST = 3,
    /* Iterations differ, so growth has stopped only after several of its usual gaps between rises, and a few calls
     * more. */
    STOPPED_AFTER_GAPS = 4,
    FEW_CALLS = 8,
    /* A stack that has twice built up some blocks and freed them all will do so again, unless it now holds an order of
     * magnitude more. */
    DRAIN_BLOCKS_LEAST = 4,
    DRAINS_LEAST = 2,
    OUTGROWN_FACTOR = 10,
    THREAD_SLOTS = 64,
    REFUSALS_MOST = 4096,
};

/* What every event touches. */
struct trend {
    uint32_t blocks, most_blocks; /* the latter since it last held none */
    uint32_t replacements;
    uint8_t activity;
    bool is_shown, has_freed;
    uint64_t allocations, newest_serial, newest_bytes;
    uint64_t risen_in; /* the iteration of its last rise */
};

/* What is needed only for a stack that holds several blocks. */
struct trend_detail {
    uint32_t rises, first_blocks; /* the latter is what it held after one iteration */
    uint32_t rises_after_kernels, rises_after_training;
    uint32_t drains, most_drained_blocks;
    uint64_t first_progress, last_progress;
    uint64_t launches, backward_passes; /* as of its last rise */
};

struct trends {
    const struct process *process;
    struct trend *by_origin;
    struct trend_detail *details; /* by origin too */
    uint64_t progress, work, launches, passes, backward_passes;
    uint64_t places[THREAD_SLOTS];
    size_t program_slot;
    ARRAY(uint64_t) refusals; /* the progress at each failure in the judged one's place */
};

struct trends *trends_start(const struct process *process) {
    struct trends *trends = NEW(struct trends);
    trends->process = process;
    trends->by_origin = memory_new(process->origins.count * sizeof *trends->by_origin);
    trends->details = memory_new(process->origins.count * sizeof *trends->details);
    ARRAY_EACH (process->origins, origin)
        trends->by_origin[origin - process->origins.items] =
            (struct trend){.activity = origin->activity, .is_shown = origin_is_shown(process, origin)};
    return trends;
}

static __attribute__((noinline)) void enter_place(struct trends *trends, uint32_t origin_number, uint32_t thread) {
    const struct origin *origin = &trends->process->origins.items[origin_number];
    /* The autograd engine works for the thread that called it. */
    if (origin->activity != ACTIVITY_BACKWARD)
        trends->program_slot = thread % THREAD_SLOTS;
    uint64_t *place = &trends->places[trends->program_slot];
    if (*place == origin->place)
        return;
    *place = origin->place;
    trends->passes += origin->activity == ACTIVITY_FORWARD || origin->activity == ACTIVITY_BACKWARD;
    trends->backward_passes += origin->activity == ACTIVITY_BACKWARD;
}

static inline uint64_t iteration_of(const struct trends *trends, const struct trend *trend) {
    return trend->activity ? trends->passes : trends->work;
}

/* A first block does not touch the detail, since most stacks never hold a second. */
static __attribute__((noinline)) void rise(struct trends *trends, struct trend *trend, struct trend_detail *detail) {
    if (trend->most_blocks == 2)
        *detail = (struct trend_detail){.rises = 1,
                                        .first_blocks = 1,
                                        .drains = detail->drains,
                                        .most_drained_blocks = detail->most_drained_blocks};
    if (trend->risen_in == iteration_of(trends, trend)) {
        detail->first_blocks += detail->rises == 1;
        return;
    }
    if (detail->rises++ == 1) {
        detail->first_progress = trends->progress;
    } else {
        detail->rises_after_kernels += detail->launches != trends->launches;
        detail->rises_after_training += detail->backward_passes != trends->backward_passes;
    }
    detail->last_progress = trends->progress;
    detail->launches = trends->launches;
    detail->backward_passes = trends->backward_passes;
}

void trends_allocated(struct trends *trends, const struct block_event *event) {
    const struct block *block = event->block;
    struct trend *trend = &trends->by_origin[block->origin];
    if (!trend->is_shown)
        return;
    if (trends->process->has_python)
        enter_place(trends, block->origin, event->thread);
    trends->progress++;
    trend->allocations++;
    trend->newest_serial = block->serial;
    trend->newest_bytes = block->bytes;
    if (++trend->blocks <= trend->most_blocks)
        return;
    trend->most_blocks = trend->blocks;
    if (trend->blocks > 1)
        rise(trends, trend, &trends->details[block->origin]);
    trend->risen_in = iteration_of(trends, trend);
}

void trends_freed(struct trends *trends, const struct block_event *event) {
    const struct block *block = event->block;
    struct trend *trend = &trends->by_origin[block->origin];
    if (!trend->is_shown)
        return;
    trends->work++;
    trend->has_freed = true;
    trend->replacements += (uint32_t)(trend->newest_serial > block->serial) & (trend->newest_bytes > block->bytes);
    if (--trend->blocks > 0)
        return;
    if (trend->most_blocks >= DRAIN_BLOCKS_LEAST) {
        struct trend_detail *detail = &trends->details[block->origin];
        detail->drains++;
        detail->most_drained_blocks = (uint32_t)max_of(detail->most_drained_blocks, trend->most_blocks);
    }
    trend->most_blocks = 0;
}

void trends_record(struct trends *trends, const struct cudaspy_record *record) {
    if (record->type == CUDASPY_FOLDED)
        trends->by_origin[record->folded.origin].allocations += record->folded.blocks;
    if (record->type != CUDASPY_WORK)
        return;
    trends->work++;
    trends->launches += (record->work.flags & CUDASPY_WORK_LAUNCHED) != 0;
    trends->progress += min_of(record->work.launch_batches, UINT32_MAX) * CUDASPY_LAUNCH_BATCH;
    trends->progress += min_of(record->work.dropped_allocations, ABSURD_BYTES);
}

void trends_failed(struct trends *trends, const struct failure *failure) {
    const struct process *process = trends->process;
    const struct origin *origin = failure_origin(process, failure);
    if (process->has_python && origin_is_shown(process, origin))
        enter_place(trends, failure->origin, failure->thread);
    if (process->judged && origin->place == failure_origin(process, process->judged)->place &&
        trends->refusals.count < REFUSALS_MOST)
        ARRAY_ADD(trends->refusals, trends->progress);
}

/* A loop that is being refused cannot add blocks, so it is judged as of the first refusal after its last rise. */
static bool is_still_rising(const struct trends *trends, const struct trend_detail *detail) {
    uint64_t now = trends->progress;
    ARRAY_EACH (trends->refusals, refusal)
        if (*refusal >= detail->last_progress) {
            now = *refusal;
            break;
        }
    /* With only one gap there is no usual gap, so the length of the run before it is used instead. */
    uint64_t gap = detail->rises > 2 ? (detail->last_progress - detail->first_progress) / (detail->rises - 2)
                                     : detail->first_progress;
    return now - detail->last_progress <= STOPPED_AFTER_GAPS * gap + FEW_CALLS;
}

struct series trends_series(const struct trends *trends, uint32_t origin, uint64_t live_bytes, bool is_refused) {
    const struct trend *trend = &trends->by_origin[origin];
    const struct trend_detail *detail = &trends->details[origin];
    struct series series = {.frees_others = trend->has_freed,
                            .was_drained = detail->drains >= DRAINS_LEAST,
                            .replacements = trend->replacements};
    if (series.was_drained && trend->blocks < OUTGROWN_FACTOR * (uint64_t)detail->most_drained_blocks) {
        series.shape = SHAPE_SAWTOOTH;
        return series;
    }
    if (trend->most_blocks < 2 || detail->rises < 2)
        return series;
    uint64_t gained_blocks = trend->most_blocks - detail->first_blocks;
    if (trend->blocks <= gained_blocks / 2)
        return series;
    bool would_rise =
        is_refused && trend->blocks == trend->most_blocks && trend->risen_in != iteration_of(trends, trend);
    uint64_t block_bytes = live_bytes / trend->blocks;
    series.iterations = detail->rises + (uint64_t)would_rise;
    series.kept_bytes = block_bytes * min_of(trend->blocks, gained_blocks + would_rise);
    series.rate_bytes = block_bytes * gained_blocks / (detail->rises - 1);
    series.spans_work = 2 * (uint64_t)detail->rises_after_kernels + 2 > detail->rises ||
                        detail->last_progress - detail->first_progress > FEW_CALLS * (uint64_t)detail->rises;
    series.spans_training = 2 * (uint64_t)detail->rises_after_training + 2 > detail->rises;
    if (series.iterations >= RISES_LEAST && is_still_rising(trends, detail))
        series.shape = SHAPE_GROWING;
    return series;
}

uint64_t trends_allocations(const struct trends *trends, uint32_t origin) {
    return trends->by_origin[origin].allocations;
}

uint64_t trends_backward_passes(const struct trends *trends) {
    return trends->backward_passes;
}

void trends_release(struct trends *trends) {
    memory_free(trends->by_origin);
    memory_free(trends->details);
    ARRAY_FREE(trends->refusals);
    memory_free(trends);
}
