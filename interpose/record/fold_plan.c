#include "record/fold_plan.h"

#include "common/hash.h"
#include "common/units.h"
#include "system/hot.h"

enum { FAILURES_KEPT_EACH_END = 64, SPARING_FAILURES_KEPT_EACH_END = 2, GRID_STEPS = 16 };
enum { SUCCESSES_KEPT_AFTER_FAILURE = 16, WORK_KEPT_AFTER_FAILURE = 2 };
enum { SWEPT_SLOTS_MOST = 1024 };
enum { PHASES_MAX = 4000, LOG_BYTES_FOR_EACH_PHASE = 1024 };
/* Beside those of cudaspy_block_key. */
enum { LABEL_KEY_SPACE = 0, CONTEXT_KEY_SPACE = 6, MAPPING_KEY_SPACE = 7 };

/* A record whose fate depends on a later one: the start of a pair, or the latest of some reading. */
struct pending {
    uint64_t key, ordinal, bytes;
    uint32_t origin : 31; /* 0 unless it starts a block */
    bool is_owed_total : 1;
    uint32_t epoch; /* PINNED to keep it regardless */
};

#define PINNED UINT32_MAX

/* Only for threads that have had a failure. */
struct thread {
    uint64_t key;
    bool failure_kept;
    unsigned successes_to_keep, work_to_keep; /* so that the retry which recovered from it still shows */
};

struct sum {
    uint64_t ordinal, value;
};

#define INSERT(plan, table, type, key) ((type *)checked((plan), TABLE_INSERT(&(plan)->table, type, (key))))

static void *checked(struct fold_plan *plan, void *entry) {
    plan->out_of_memory |= !entry;
    return entry;
}

static void drop(struct fold_plan *plan, uint64_t ordinal) {
    plan->dropped[ordinal / 8] |= (uint8_t)(1U << ordinal % 8);
}

bool fold_plan_start(struct fold_plan *plan, uint64_t cut_offset, uint64_t cut_us, bool sparing) {
    plan->failures_kept = sparing ? SPARING_FAILURES_KEPT_EACH_END : FAILURES_KEPT_EACH_END;
    plan->phases.most = min_of(PHASES_MAX, cut_offset / LOG_BYTES_FOR_EACH_PHASE);
    /* A power of two, so that this grid is part of the last fold's. */
    plan->step_us = UINT64_C(1) << cudaspy_size_class(cut_us / (sparing ? 1 : GRID_STEPS));
    plan->next_step_us = plan->step_us = max_of(plan->step_us, plan->survey.step_us);
    /* Not from the survey's count: no content can have more records than this, whoever changes the file meanwhile. */
    plan->dropped_bytes = cut_offset / 4 / 8 + 1;
    plan->dropped = pages_take(plan->dropped_bytes);
    return plan->dropped != NULL;
}

uint64_t fold_plan_sum(const struct fold_plan *plan, uint64_t ordinal) {
    const struct sum *sum = TABLE_FIND(&plan->sums, struct sum, ordinal);
    return sum ? sum->value : 0;
}

static void add_sum(struct fold_plan *plan, uint64_t ordinal, uint64_t value) {
    struct sum *sum = INSERT(plan, sums, struct sum, ordinal);
    if (sum)
        sum->value += value;
}

static uint64_t take_sum(struct fold_plan *plan, uint64_t ordinal) {
    struct sum *sum = ordinal ? TABLE_FIND(&plan->sums, struct sum, ordinal) : NULL;
    uint64_t value = sum ? sum->value : 0;
    if (sum)
        TABLE_REMOVE(&plan->sums, sum);
    return value;
}

static struct fold_origin *origin_numbered(struct fold_plan *plan, uint64_t number) {
    return TABLE_FIND(&plan->origins, struct fold_origin, number);
}

static void add_total(struct fold_plan *plan, struct cudaspy_folded folded) {
    struct fold_total *total =
        INSERT(plan, totals, struct fold_total, fold_total_key(folded.origin, folded.size_class));
    if (!total)
        return;
    struct fold_origin *origin = total->blocks ? NULL : origin_numbered(plan, folded.origin);
    if (origin)
        origin->size_classes |= UINT64_C(1) << (folded.size_class & 63);
    total->blocks += folded.blocks;
    total->implied_frees += folded.implied_frees;
    total->bytes += folded.bytes;
}

static struct thread *thread_of(struct fold_plan *plan, const struct cudaspy_record *record) {
    return TABLE_FIND(&plan->threads, struct thread, record->thread + UINT64_C(1));
}

/* PINNED if this success closely follows a kept failure of its thread. */
static uint32_t epoch_of_success(struct fold_plan *plan, const struct cudaspy_record *record) {
    struct thread *thread = thread_of(plan, record);
    if (!thread || thread->successes_to_keep == 0)
        return plan->epoch;
    thread->successes_to_keep--;
    return PINNED;
}

/* Returns the bytes of an earlier start with that key, which readers take to end here. */
static uint64_t open_pair(struct fold_plan *plan, struct pending start) {
    struct pending *entry = INSERT(plan, pairs, struct pending, start.key);
    if (!entry)
        return 0;
    uint64_t replaced_bytes = entry->bytes;
    if (UNLIKELY(entry->ordinal) && entry->epoch == plan->epoch) {
        drop(plan, entry->ordinal);
        if (entry->is_owed_total)
            add_total(plan,
                      (struct cudaspy_folded){entry->origin, cudaspy_size_class(entry->bytes), 1, 1, entry->bytes});
    } else if (UNLIKELY(entry->ordinal)) {
        start.epoch = PINNED;
    }
    *entry = start;
    return replaced_bytes;
}

/* Drops the start unless a kept moment has passed since. Returns whether it did. */
static bool end_pair(struct fold_plan *plan, struct pending *entry) {
    bool is_dropped = entry->epoch == plan->epoch;
    if (is_dropped)
        drop(plan, entry->ordinal);
    TABLE_REMOVE(&plan->pairs, entry);
    return is_dropped;
}

/* Drops both ends or neither. */
static void close_pair(struct fold_plan *plan, uint64_t key) {
    struct pending *entry = TABLE_FIND(&plan->pairs, struct pending, key);
    if (!entry || end_pair(plan, entry))
        drop(plan, plan->ordinal);
}

static void plan_start(struct fold_plan *plan, const struct cudaspy_record *record, struct cudaspy_alloc alloc) {
    const struct fold_origin *origin = origin_numbered(plan, alloc.origin);
    if (!origin)
        return;
    struct pending start = {.key = cudaspy_block_key(origin->kind, alloc.address),
                            .ordinal = plan->ordinal,
                            .bytes = alloc.bytes,
                            .origin = alloc.origin & INT32_MAX,
                            .is_owed_total = record->type == CUDASPY_ALLOC,
                            .epoch = epoch_of_success(plan, record)};
    fold_phases_change(&plan->phases, origin->kind, alloc.bytes - open_pair(plan, start));
}

/* A label goes with its block. */
static NOINLINE void end_label(struct fold_plan *plan, uint64_t address, bool is_dropped) {
    struct pending *label = TABLE_FIND(&plan->pairs, struct pending, address << 3 | LABEL_KEY_SPACE);
    if (!label)
        return;
    if (is_dropped)
        drop(plan, label->ordinal);
    TABLE_REMOVE(&plan->pairs, label);
}

/* Returns whether the block is dropped. */
static bool end_block(struct fold_plan *plan, struct pending *entry, uint8_t kind, bool is_implied) {
    struct pending start = *entry;
    bool is_dropped = end_pair(plan, entry);
    fold_phases_change(&plan->phases, kind, -start.bytes);
    if (UNLIKELY(plan->has_labels))
        end_label(plan, cudaspy_key_address(start.key), is_dropped && start.is_owed_total);
    if (is_dropped && start.is_owed_total)
        add_total(plan,
                  (struct cudaspy_folded){start.origin, cudaspy_size_class(start.bytes), 1, is_implied, start.bytes});
    return is_dropped;
}

static void plan_end(struct fold_plan *plan, const struct cudaspy_free *free) {
    const struct fold_origin *origin = origin_numbered(plan, free->origin);
    if (!origin)
        return;
    struct pending *entry = TABLE_FIND(&plan->pairs, struct pending, cudaspy_block_key(origin->kind, free->address));
    if (!entry || end_block(plan, entry, origin->kind, origin->flags & CUDASPY_IMPLIED))
        drop(plan, plan->ordinal);
}

/* A removal moves other entries, so the sweep ends only after a whole lap without one. */
static NOINLINE void sweep_some(struct fold_plan *plan) {
    struct fold_sweep *sweep = &plan->sweep;
    for (unsigned count = 0; count < SWEPT_SLOTS_MOST && sweep->context; count++) {
        struct pending *entry = TABLE_SLOT(&plan->pairs, struct pending, sweep->next_slot);
        const struct fold_origin *origin = entry && entry->key ? origin_numbered(plan, entry->origin) : NULL;
        if (origin && origin->context == sweep->context) {
            sweep->ends_kept_block |= !end_block(plan, entry, origin->kind, true);
            sweep->found_in_this_lap = true;
        } else if (entry) {
            sweep->next_slot++;
        } else if (sweep->found_in_this_lap) {
            sweep->next_slot = 0;
            sweep->found_in_this_lap = false;
        } else {
            if (!sweep->ends_kept_block)
                drop(plan, sweep->ordinal);
            sweep->context = 0;
        }
    }
}

static uint64_t reading_key(uint64_t type, uint64_t first, uint64_t second) {
    return hash_mix(hash_mix(type << 56, first), second) | 1;
}

/* Drops the latest reading with that key, unless a kept moment has passed since. Returns its ordinal if it did. */
static uint64_t drop_latest(struct fold_plan *plan, uint64_t key) {
    struct pending *entry = TABLE_FIND(&plan->latest, struct pending, key);
    if (!entry || entry->epoch != plan->epoch)
        return 0;
    drop(plan, entry->ordinal);
    return entry->ordinal;
}

static uint64_t supersede_in(struct fold_plan *plan, uint64_t key, uint32_t epoch) {
    uint64_t dropped_ordinal = drop_latest(plan, key);
    struct pending *entry = INSERT(plan, latest, struct pending, key);
    if (entry)
        *entry = (struct pending){.key = key, .ordinal = plan->ordinal, .epoch = epoch};
    return dropped_ordinal;
}

/* Of the readings with one key, only the last before each kept moment matters. */
static void supersede(struct fold_plan *plan, uint64_t type, uint64_t first, uint64_t second) {
    supersede_in(plan, reading_key(type, first, second), plan->epoch);
}

static void supersede_named(struct fold_plan *plan, uint64_t type, struct cudaspy_text name) {
    supersede(plan, type, hash_bytes(0, name.data, name.length), 0);
}

/* The records of a device add up, so a later one takes over the bytes. One that changes the stack's size also names the
 * kernel to blame for it, and gives way only to another such. */
static void plan_code(struct fold_plan *plan, const struct cudaspy_record *record, unsigned device) {
    bool changes_stack = record->code.stack_bytes != plan->devices[device].stack_bytes;
    plan->devices[device].stack_bytes = record->code.stack_bytes;
    uint64_t bytes = record->code.bytes;
    if (changes_stack)
        bytes += take_sum(plan, drop_latest(plan, reading_key(CUDASPY_CODE, device, false)));
    uint64_t key = reading_key(CUDASPY_CODE, device, changes_stack);
    bytes += take_sum(plan, supersede_in(plan, key, epoch_of_success(plan, record)));
    add_sum(plan, plan->ordinal, bytes);
}

static void plan_closed_context(struct fold_plan *plan, const struct cudaspy_call *call, unsigned device) {
    close_pair(plan, call->handle << 3 | CONTEXT_KEY_SPACE);
    if (plan->devices[device].contexts == 0 || --plan->devices[device].contexts > 0)
        return;
    /* A device's code goes with its last context. */
    plan->devices[device].stack_bytes = 0;
    take_sum(plan, drop_latest(plan, reading_key(CUDASPY_CODE, device, false)));
    take_sum(plan, drop_latest(plan, reading_key(CUDASPY_CODE, device, true)));
}

static void plan_call(struct fold_plan *plan, const struct cudaspy_record *record, unsigned device) {
    const struct cudaspy_call *call = &record->call;
    struct pending start = {
        .key = call->address << 3 | MAPPING_KEY_SPACE, .ordinal = plan->ordinal, .epoch = plan->epoch};
    if (call->effect == CUDASPY_MAPPED) {
        open_pair(plan, start);
    } else if (call->effect == CUDASPY_UNMAPPED) {
        close_pair(plan, start.key);
    } else if (call->effect == CUDASPY_CONTEXT_OPENED) {
        plan->devices[device].contexts++;
        start.key = call->handle << 3 | CONTEXT_KEY_SPACE;
        start.epoch = epoch_of_success(plan, record);
        open_pair(plan, start);
    } else if (call->effect == CUDASPY_CONTEXT_CLOSED) {
        plan_closed_context(plan, call, device);
    } else {
        supersede(plan, CUDASPY_CALL, call->origin, call->result);
    }
}

static unsigned device_of(struct fold_plan *plan, uint64_t origin_number) {
    const struct fold_origin *origin = origin_numbered(plan, origin_number);
    return origin ? origin->device : CUDASPY_NO_DEVICE;
}

static bool keeps_failure(struct fold_plan *plan, const struct cudaspy_failure *failure) {
    if (failure->folded)
        return false;
    uint64_t index = plan->failures_seen++;
    return index < plan->failures_kept || index + plan->failures_kept >= plan->survey.failures ||
           plan->ordinal == plan->survey.census_shortage_ordinal || plan->ordinal == plan->survey.last_shortage_ordinal;
}

static void plan_failure(struct fold_plan *plan, const struct cudaspy_record *record) {
    uint64_t thread_key = record->thread + UINT64_C(1);
    struct thread *thread = INSERT(plan, threads, struct thread, thread_key);
    struct fold_origin *origin = origin_numbered(plan, record->failure.origin);
    if (!thread || !origin)
        return;
    if (keeps_failure(plan, &record->failure)) {
        *thread = (struct thread){thread_key, true, SUCCESSES_KEPT_AFTER_FAILURE, WORK_KEPT_AFTER_FAILURE};
        plan->epoch++;
        return;
    }
    thread->failure_kept = false;
    if (origin->first_merged_ordinal)
        drop(plan, plan->ordinal);
    else
        origin->first_merged_ordinal = plan->ordinal;
    add_sum(plan, origin->first_merged_ordinal, max_of(record->failure.folded, 1));
}

static bool follows_kept_failure(struct fold_plan *plan, const struct cudaspy_record *record) {
    const struct thread *thread = thread_of(plan, record);
    return thread && thread->failure_kept;
}

static bool plan_label(struct fold_plan *plan, const struct cudaspy_record *record) {
    uint64_t key = record->label.address << 3 | LABEL_KEY_SPACE;
    if (!key)
        return follows_kept_failure(plan, record);
    plan->has_labels = true;
    open_pair(plan, (struct pending){.key = key, .ordinal = plan->ordinal, .epoch = plan->epoch});
    return true;
}

static bool keeps_work(struct fold_plan *plan, const struct cudaspy_record *record) {
    struct thread *thread = thread_of(plan, record);
    if (!thread || thread->work_to_keep == 0 || !(record->work.flags & CUDASPY_WORK_LAUNCHED))
        return false;
    thread->work_to_keep--;
    return true;
}

static bool keeps_moment(struct fold_plan *plan, uint64_t kept_ordinal) {
    bool kept = plan->ordinal == kept_ordinal;
    plan->epoch += kept;
    return kept;
}

static void add_origin(struct fold_plan *plan, const struct cudaspy_origin *fields) {
    struct fold_origin *origin = INSERT(plan, origins, struct fold_origin, plan->origins.count + 1);
    if (!origin)
        return;
    origin->kind = fields->kind < CUDASPY_KIND_COUNT ? (uint8_t)fields->kind : CUDASPY_KIND_NONE;
    origin->device = fields->device & CUDASPY_NO_DEVICE;
    origin->flags = (uint8_t)fields->flags;
    origin->context = (uint16_t)fields->context;
}

/* Returns false to drop the record now; a later one may still drop it. There is no default, so that the compiler asks
 * what bounds each new type. */
static NOINLINE bool plan_record(struct fold_plan *plan, const struct cudaspy_record *record) {
    switch ((enum cudaspy_record_type)record->type) {
    case CUDASPY_PROCESS:
    case CUDASPY_ALLOCATOR:
    case CUDASPY_DEVICE:
    /* intern.c bounds these. */
    case CUDASPY_MODULE:
    case CUDASPY_FRAME:
    case CUDASPY_SOURCE_FRAME:
    case CUDASPY_STACK:
    /* The caller has dealt with these. */
    case CUDASPY_ALLOC:
    case CUDASPY_FREE:
        break;
    case CUDASPY_ORIGIN:
        add_origin(plan, &record->origin);
        break;
    case CUDASPY_UNFREE:
        plan_start(plan, record,
                   (struct cudaspy_alloc){record->unfree.origin, record->unfree.address, record->unfree.bytes});
        break;
    case CUDASPY_RELEASED:
        plan->sweep = (struct fold_sweep){record->released.context, plan->ordinal};
        break;
    case CUDASPY_CALL:
        plan_call(plan, record, device_of(plan, record->call.origin));
        break;
    case CUDASPY_CODE:
        plan_code(plan, record, device_of(plan, record->code.origin));
        break;
    case CUDASPY_FAILURE:
        plan_failure(plan, record);
        break;
    case CUDASPY_LABEL:
        return plan_label(plan, record);
    case CUDASPY_SNAPSHOT:
    case CUDASPY_HOLDER:
    case CUDASPY_CARD:
    case CUDASPY_RESCUE:
        return follows_kept_failure(plan, record);
    case CUDASPY_CENSUS:
        return keeps_moment(plan, plan->survey.census_ordinal);
    case CUDASPY_NAMED:
    case CUDASPY_FACT:
        return plan->survey.census_ordinal && plan->ordinal > plan->survey.census_ordinal;
    case CUDASPY_READING:
        supersede(plan, record->type, record->reading.origin, 0);
        break;
    case CUDASPY_SAMPLE:
        supersede(plan, record->type, record->sample.device, 0);
        break;
    case CUDASPY_CACHE:
        supersede(plan, record->type, record->cache.device, 0);
        break;
    case CUDASPY_SWAP_TOTALS:
        supersede(plan, record->type, 0, 0);
        break;
    case CUDASPY_POOL:
        supersede(plan, record->type, record->pool.device, record->pool.pool);
        break;
    case CUDASPY_SETTING:
        supersede_named(plan, record->type, record->setting.name);
        break;
    case CUDASPY_GAP:
        supersede_named(plan, record->type, record->gap.reason);
        break;
    case CUDASPY_CELL:
        supersede(plan, record->type, record->cell.file_hash, record->cell.event);
        break;
    case CUDASPY_WORK:
        return keeps_work(plan, record);
    case CUDASPY_PEAK:
        return keeps_moment(plan, *fold_survey_peak(&plan->survey, &record->peak));
    case CUDASPY_MARK:
        plan->out_of_memory |= !fold_phases_mark(&plan->phases, record->mark.name);
        return plan->ordinal == plan->survey.last_mark_ordinal;
    case CUDASPY_PHASE:
        plan->out_of_memory |= !fold_phases_add(&plan->phases, &record->phase);
        return false;
    case CUDASPY_FOLDED:
        add_total(plan, record->folded);
        return false;
    case CUDASPY_FOLD:
        return false;
    }
    return true;
}

__attribute__((flatten)) bool fold_plan_continue(struct fold_plan *plan, struct stream *stream, uint64_t until_offset) {
    struct cudaspy_record record = {0};
    sweep_some(plan);
    for (; !plan->sweep.context && stream_offset(stream) < until_offset && stream_next(stream, &record);
         plan->ordinal++) {
        if (UNLIKELY(record.time_us >= plan->next_step_us)) {
            plan->next_step_us = (record.time_us / plan->step_us + 1) * plan->step_us;
            plan->epoch++;
        }
        if (record.type == CUDASPY_ALLOC)
            plan_start(plan, &record, record.alloc);
        else if (record.type == CUDASPY_FREE)
            plan_end(plan, &record.free);
        else if (!plan_record(plan, &record))
            drop(plan, plan->ordinal);
    }
    if (fold_plan_is_made(plan, stream))
        plan->out_of_memory |= !fold_phases_finish(&plan->phases);
    return !plan->out_of_memory;
}

bool fold_plan_release_some(struct fold_plan *plan) {
    const struct {
        struct table *table;
        size_t entry_bytes;
    } tables[] = {{&plan->pairs, sizeof(struct pending)},
                  {&plan->latest, sizeof(struct pending)},
                  {&plan->threads, sizeof(struct thread)},
                  {&plan->origins, sizeof(struct fold_origin)},
                  {&plan->totals, sizeof(struct fold_total)},
                  {&plan->sums, sizeof(struct sum)},
                  {&plan->phases.by_name, sizeof(struct fold_phase)}};
    size_t part = plan->released_parts++;
    bool has_more = pages_release_part(plan->dropped, plan->dropped_bytes, part);
    for (size_t index = 0; index < COUNT_OF(tables); index++)
        has_more |= table_release_part(tables[index].table, tables[index].entry_bytes, part);
    if (has_more)
        return false;
    for (size_t index = 0; index < COUNT_OF(tables); index++)
        table_clear(tables[index].table, tables[index].entry_bytes);
    if (plan->dropped)
        munmap(plan->dropped, plan->dropped_bytes);
    return true;
}
