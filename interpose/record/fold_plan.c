#include "record/fold_plan.h"

#include "common/hash.h"
#include "common/units.h"

enum { FAILURES_KEPT_EACH_END = 64, GRID_STEPS = 16, ALLOCATIONS_KEPT_AFTER_FAILURE = 16, PHASES_MAX = 4096 };
enum { RECORD_LEAST_BYTES = 4, WORK_KEPT_AFTER_FAILURE = 2 };

/* A record whose fate depends on a later one: a block's start, or the latest of some reading. */
struct pending {
    uint64_t key, ordinal, bytes;
    uint32_t origin; /* 0 if no total is owed for it */
    uint32_t epoch;  /* how many kept moments came before it; PINNED to keep it regardless */
};

#define PINNED UINT32_MAX

struct thread {
    uint64_t key;
    bool failure_kept;
    unsigned allocations_to_keep; /* so that the retry which recovered from the failure still shows */
};

struct planner {
    struct fold_plan *plan;
    struct table blocks, latest, threads;
    struct fold_phase *phase;
    uint64_t peak_ordinals[CUDASPY_NO_DEVICE + 1][2], last_mark_ordinal, failure_count;
    uint64_t ordinal, failures_seen, failures_kept, next_step_us, live_bytes[2];
    uint32_t epoch;
    unsigned work_to_keep;
    bool sparing, out_of_memory;
};

#define INSERT(planner, table, type, key) ((type *)checked((planner), TABLE_INSERT((table), type, (key))))

static void *checked(struct planner *planner, void *entry) {
    planner->out_of_memory |= !entry;
    return entry;
}

static void drop(struct planner *planner, uint64_t ordinal) {
    planner->plan->dropped[ordinal / 8] |= (uint8_t)(1U << ordinal % 8);
}

static uint64_t *peak_ordinal(struct planner *planner, const struct cudaspy_peak *peak) {
    return &planner->peak_ordinals[peak->device & CUDASPY_NO_DEVICE][peak->of_tensors & 1];
}

static void survey(struct planner *planner, struct stream *stream) {
    struct cudaspy_record record = {0};
    for (uint64_t ordinal = 0; stream_next(stream, &record); ordinal++)
        if (record.type == CUDASPY_PEAK)
            *peak_ordinal(planner, &record.peak) = ordinal;
        else if (record.type == CUDASPY_MARK)
            planner->last_mark_ordinal = ordinal;
        else if (record.type == CUDASPY_FAILURE && !record.failure.folded)
            planner->failure_count++;
    /* A power of two, so that a later fold's grid is part of this one. */
    planner->next_step_us = planner->plan->step_us =
        UINT64_C(1) << cudaspy_size_class(record.time_us / (planner->sparing ? 1 : GRID_STEPS));
}

static void add_total(struct planner *planner, struct cudaspy_folded folded) {
    struct fold_origin *origin = TABLE_FIND(&planner->plan->origins, struct fold_origin, folded.origin);
    struct fold_total *total =
        INSERT(planner, &planner->plan->totals, struct fold_total, fold_total_key(folded.origin, folded.size_class));
    if (!origin || !total)
        return;
    origin->size_classes |= UINT64_C(1) << (folded.size_class & 63);
    total->blocks += folded.blocks;
    total->implied_frees += folded.implied_frees;
    total->bytes += folded.bytes;
}

static void raise_phase(struct fold_phase *phase, uint64_t bytes, uint64_t tensor_bytes) {
    if (phase) {
        phase->peak_bytes = max_of(phase->peak_bytes, bytes);
        phase->peak_tensor_bytes = max_of(phase->peak_tensor_bytes, tensor_bytes);
    }
}

static void change_level(struct planner *planner, uint64_t kind, uint64_t change_bytes) {
    if (kind == CUDASPY_KIND_TENSOR || cudaspy_kind_on_device(kind))
        planner->live_bytes[kind == CUDASPY_KIND_TENSOR] += change_bytes;
    raise_phase(planner->phase, planner->live_bytes[0], planner->live_bytes[1]);
}

static void open_pair(struct planner *planner, struct pending start) {
    struct pending *entry = INSERT(planner, &planner->blocks, struct pending, start.key);
    if (entry)
        *entry = start;
}

/* Drops both ends unless a kept moment lies between them. Returns the start, with its origin only if dropped. */
static struct pending close_pair(struct planner *planner, uint64_t key) {
    struct pending *entry = TABLE_FIND(&planner->blocks, struct pending, key), start = {0};
    if (!entry)
        return start;
    start = *entry;
    TABLE_REMOVE(&planner->blocks, entry);
    if (start.epoch == planner->epoch) {
        drop(planner, start.ordinal);
        drop(planner, planner->ordinal);
    } else {
        start.origin = 0;
    }
    return start;
}

static void plan_block(struct planner *planner, const struct cudaspy_record *record) {
    const struct fold_origin *origin = TABLE_FIND(&planner->plan->origins, struct fold_origin, record->alloc.origin);
    if (!origin)
        return;
    uint64_t key = cudaspy_block_key(origin->kind, record->alloc.address);
    if (record->type == CUDASPY_FREE) {
        struct pending start = close_pair(planner, key);
        change_level(planner, origin->kind, -start.bytes);
        if (start.origin)
            add_total(planner, (struct cudaspy_folded){start.origin, cudaspy_size_class(start.bytes), 1,
                                                       (origin->flags & CUDASPY_IMPLIED) != 0, start.bytes});
        return;
    }
    struct thread *thread = TABLE_FIND(&planner->threads, struct thread, record->thread + UINT64_C(1));
    bool pinned = thread && thread->allocations_to_keep > 0;
    if (pinned)
        thread->allocations_to_keep--;
    open_pair(planner, (struct pending){key, planner->ordinal, record->alloc.bytes,
                                        record->type == CUDASPY_ALLOC ? (uint32_t)record->alloc.origin : 0,
                                        pinned ? PINNED : planner->epoch});
    change_level(planner, origin->kind, record->alloc.bytes);
}

/* Of the readings with one key, only the last before each kept moment matters. */
static void supersede(struct planner *planner, uint64_t type, uint64_t first, uint64_t second) {
    struct pending *entry =
        INSERT(planner, &planner->latest, struct pending, hash_mix(hash_mix(type << 56, first), second) | 1);
    if (!entry)
        return;
    if (entry->ordinal && entry->epoch == planner->epoch)
        drop(planner, entry->ordinal);
    entry->ordinal = planner->ordinal;
    entry->epoch = planner->epoch;
}

static void plan_call(struct planner *planner, const struct cudaspy_call *call) {
    uint64_t mapping_key = call->address << 3 | 7;
    if (call->effect == CUDASPY_MAPPED)
        open_pair(planner, (struct pending){mapping_key, planner->ordinal, 0, 0, planner->epoch});
    else if (call->effect == CUDASPY_UNMAPPED)
        close_pair(planner, mapping_key);
    else if (call->effect == CUDASPY_NO_EFFECT)
        supersede(planner, CUDASPY_CALL, call->origin, call->result);
}

static void plan_failure(struct planner *planner, const struct cudaspy_record *record) {
    bool kept = false;
    if (!record->failure.folded) {
        uint64_t index = planner->failures_seen++;
        kept = index < planner->failures_kept || index + planner->failures_kept >= planner->failure_count;
    }
    struct thread *thread = INSERT(planner, &planner->threads, struct thread, record->thread + UINT64_C(1));
    if (thread) {
        thread->failure_kept = kept;
        thread->allocations_to_keep = kept ? ALLOCATIONS_KEPT_AFTER_FAILURE : thread->allocations_to_keep;
    }
    planner->work_to_keep = kept ? WORK_KEPT_AFTER_FAILURE : 0;
    planner->epoch += kept;
    struct fold_origin *origin = TABLE_FIND(&planner->plan->origins, struct fold_origin, record->failure.origin);
    if (kept || !origin)
        return;
    if (origin->merged_failures)
        drop(planner, planner->ordinal);
    else
        origin->first_merged_ordinal = planner->ordinal;
    origin->merged_failures += max_of(record->failure.folded, 1);
}

static struct fold_phase *phase_named(struct planner *planner, struct cudaspy_text name) {
    uint64_t key = hash_bytes(0, name.data, name.length) | 1;
    struct fold_phase *phase = TABLE_FIND(&planner->plan->phases, struct fold_phase, key);
    if (!phase && planner->plan->phases.count < PHASES_MAX &&
        (phase = INSERT(planner, &planner->plan->phases, struct fold_phase, key)))
        memcpy(phase->name, name.data, min_of(name.length, CUDASPY_MARK_MAX));
    return phase;
}

static void plan_phase(struct planner *planner, const struct cudaspy_record *record) {
    bool is_mark = record->type == CUDASPY_MARK, stays = is_mark && planner->ordinal == planner->last_mark_ordinal;
    uint64_t current_key = planner->phase ? planner->phase->key : 0;
    struct fold_phase *phase = phase_named(planner, is_mark ? record->mark.name : record->phase.name);
    if (phase)
        phase->visits += is_mark ? !stays : record->phase.visits;
    if (is_mark)
        raise_phase(phase, planner->live_bytes[0], planner->live_bytes[1]);
    else
        raise_phase(phase, record->phase.peak_bytes, record->phase.peak_tensor_bytes);
    planner->phase = is_mark ? phase : TABLE_FIND(&planner->plan->phases, struct fold_phase, current_key);
    if (!stays)
        drop(planner, planner->ordinal);
}

static void plan_record(struct planner *planner, const struct cudaspy_record *record) {
    bool dropped = false;
    switch (record->type) {
    case CUDASPY_ORIGIN: {
        struct table *origins = &planner->plan->origins;
        struct fold_origin *origin = INSERT(planner, origins, struct fold_origin, origins->count + 1);
        if (origin) {
            origin->kind = (uint8_t)record->origin.kind;
            origin->flags = (uint8_t)record->origin.flags;
        }
        break;
    }
    case CUDASPY_ALLOC:
    case CUDASPY_UNFREE:
    case CUDASPY_FREE:
        plan_block(planner, record);
        break;
    case CUDASPY_CALL:
        plan_call(planner, &record->call);
        break;
    case CUDASPY_FAILURE:
        plan_failure(planner, record);
        break;
    case CUDASPY_SNAPSHOT:
    case CUDASPY_HOLDER:
    case CUDASPY_CARD:
    case CUDASPY_RESCUE: {
        const struct thread *thread = TABLE_FIND(&planner->threads, struct thread, record->thread + UINT64_C(1));
        dropped = !thread || !thread->failure_kept;
        break;
    }
    case CUDASPY_READING:
    case CUDASPY_SAMPLE:
    case CUDASPY_CACHE:
        /* Each has its origin or its device first. */
        supersede(planner, record->type, record->sample.device, 0);
        break;
    case CUDASPY_POOL:
        supersede(planner, record->type, record->pool.device, record->pool.pool);
        break;
    case CUDASPY_WORK:
        dropped = planner->work_to_keep == 0;
        planner->work_to_keep -= !dropped;
        break;
    case CUDASPY_PEAK:
        dropped = *peak_ordinal(planner, &record->peak) != planner->ordinal;
        planner->epoch += !dropped;
        break;
    case CUDASPY_MARK:
    case CUDASPY_PHASE:
        plan_phase(planner, record);
        break;
    case CUDASPY_FOLDED:
        add_total(planner, record->folded);
        dropped = true;
        break;
    default:
        dropped = record->type == CUDASPY_FOLD;
    }
    if (dropped)
        drop(planner, planner->ordinal);
}

bool fold_plan_make(struct fold_plan *plan, struct stream *stream, bool sparing) {
    uint64_t start_offset = stream_offset(stream);
    *plan = (struct fold_plan){.dropped_bytes = stream->end_offset / RECORD_LEAST_BYTES / 8 + 1};
    plan->dropped = pages_take(plan->dropped_bytes);
    struct planner *planner = plan->dropped ? pages_take(sizeof *planner) : NULL;
    if (!planner)
        return false;
    planner->plan = plan;
    planner->sparing = sparing;
    planner->failures_kept = sparing ? 2 : FAILURES_KEPT_EACH_END;
    survey(planner, stream);

    stream_start(stream, stream->descriptor, start_offset, stream->end_offset);
    for (struct cudaspy_record record = {0}; stream_next(stream, &record); planner->ordinal++) {
        if (record.time_us >= planner->next_step_us) {
            planner->next_step_us = (record.time_us / plan->step_us + 1) * plan->step_us;
            planner->epoch++;
        }
        plan_record(planner, &record);
    }
    bool complete = !planner->out_of_memory;
    TABLE_CLEAR(&planner->blocks, struct pending);
    TABLE_CLEAR(&planner->latest, struct pending);
    TABLE_CLEAR(&planner->threads, struct thread);
    munmap(planner, sizeof *planner);
    return complete;
}

void fold_plan_release(struct fold_plan *plan) {
    if (plan->dropped)
        munmap(plan->dropped, plan->dropped_bytes);
    TABLE_CLEAR(&plan->origins, struct fold_origin);
    TABLE_CLEAR(&plan->totals, struct fold_total);
    TABLE_CLEAR(&plan->phases, struct fold_phase);
}
