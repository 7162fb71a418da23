#include "model/replay.h"

#include "base/progress.h"
#include "common/hash.h"
#include "model/moment.h"

enum { SUMMARY_POINTS = 48, DETAILED_POINTS = 2048, STEPS_KEPT = 24, MARKS_MOST = 2000, PHASES_MOST = 4096 };
enum { FAILURE_HOLDINGS_MOST = 16 };
/* Slots of the live set that failures other than the judged one may scan, in all. */
#define SCAN_BUDGET (UINT64_C(1) << 24)
/* How far apart two threads' calls can be in the log and yet have overlapped in the driver. */
#define RACE_US 50000
/* How long a free may have been waiting for the device. */
#define FREE_WAITS_US 1000000
/* How long the `wait` fallback would have waited. */
#define WAIT_US 30000000

struct phase_number {
    uint64_t key;
    size_t index;
};

struct replay {
    struct state state;
    enum model_depth depth;
    uint64_t ordinal, slice_us, slice_end_us, witness_us, scan_budget;
    uint64_t calm_until_us; /* neither of those two times comes before this */
    size_t slice, next_failure;
    struct failure *last_failure, *last_scanned, *passed_judged;
    uint64_t scanned_revision, folded_free_revision;
    int64_t others_change_bytes; /* since the judged failure */
    struct table phase_numbers;
    struct phase *phase;
};

static enum moment_depth depth_at_least(const struct replay *replay, enum moment_depth least) {
    return replay->depth >= MODEL_BLOCKS ? MOMENT_BLOCKS : replay->depth == MODEL_TOTALS ? MOMENT_TOTALS : least;
}

static __attribute__((noinline)) void set_point(struct replay *replay, struct device *device, struct point *point) {
    const struct device_state *now = state_device(&replay->state, device->number);
    uint64_t *series_bytes = point->series_bytes;
    *point = (struct point){true,
                            device->usage[DEVICE_MEMORY].live_bytes,
                            device->usage[TENSOR_MEMORY].live_bytes,
                            state_free_bytes(now),
                            state_footprint(now),
                            max_of(point->most_live_bytes, device->usage[DEVICE_MEMORY].live_bytes)};
    if (replay->depth == MODEL_DETAILED)
        point->series_bytes = memcpy(series_bytes ? series_bytes : memory_new(sizeof now->series_bytes),
                                     now->series_bytes, sizeof now->series_bytes);
}

/* Each slice starts from the state that the last one ended in. */
static __attribute__((noinline)) void enter_slice(struct replay *replay) {
    size_t slice = (size_t)(replay->state.time_us / replay->slice_us);
    EACH_DEVICE (replay->state.process, device)
        for (size_t at = replay->slice + 1; at <= slice && at < device->timeline.count; at++)
            set_point(replay, device, &device->timeline.items[at]);
    replay->slice = slice;
    replay->slice_end_us = (slice + 1) * replay->slice_us;
}

static inline void raise_point(struct replay *replay, struct device *device) {
    if (replay->slice >= device->timeline.count)
        return;
    struct point *point = &device->timeline.items[replay->slice];
    uint64_t live_bytes = device->usage[DEVICE_MEMORY].live_bytes;
    if (!point->reached || (device->has_tensors ? device->usage[TENSOR_MEMORY].live_bytes > point->tensor_bytes
                                                : live_bytes > point->live_bytes))
        set_point(replay, device, point);
    else if (live_bytes > point->most_live_bytes)
        point->most_live_bytes = live_bytes;
}

static void raise_phase(struct replay *replay) {
    const struct usage *usage = replay->state.process->usage;
    replay->phase->peak_bytes = max_of(replay->phase->peak_bytes, usage[DEVICE_MEMORY].live_bytes);
    replay->phase->peak_tensor_bytes = max_of(replay->phase->peak_tensor_bytes, usage[TENSOR_MEMORY].live_bytes);
}

static struct recent *recent_of(struct replay *replay, uint32_t thread) {
    struct recent *recent = &replay->state.recent[thread % RECENT_THREADS];
    if (recent->thread != thread)
        *recent = (struct recent){thread};
    return recent;
}

static __attribute__((noinline)) void add_step(struct device *device, struct step step) {
    if (device->steps.count == STEPS_KEPT)
        memmove(device->steps.items, device->steps.items + 1, --device->steps.count * sizeof step);
    ARRAY_ADD(device->steps, step);
    device->step_count++;
}

static inline void follow_series(const struct replay *replay, const struct account *account, uint64_t change_bytes) {
    if (replay->depth == MODEL_DETAILED && account->followed)
        account->now->series_bytes[account->site->series] += change_bytes;
}

/* Returns whether this is the block that a fallback made for it. */
static bool allocated_after(struct failure *failure, const struct change *change, const struct device *device) {
    if (change->thread != failure->thread && change->time_us - failure->time_us < RACE_US &&
        failure->moment.device == device)
        failure->moment.in_flight_bytes += change->bytes;
    return failure->has_rescue && failure->rescue.address == cudaspy_key_address(change->key);
}

static __attribute__((noinline)) void raise_rescued(struct state *state) {
    uint64_t bytes = 0;
    EACH_DEVICE (state->process, device)
        bytes += state_device(state, device->number)->absent_bytes;
    state->process->peak_rescued_host_bytes = max_of(state->process->peak_rescued_host_bytes, bytes);
}

/* What the `wait` fallback would have seen come free. */
static __attribute__((noinline)) void follow_others(struct replay *replay, const struct change *change,
                                                    const struct device *device, int64_t change_bytes) {
    struct failure *judged = replay->passed_judged;
    if (change->thread == judged->thread || change->time_us - judged->time_us >= WAIT_US ||
        device != judged->moment.device || llabs(replay->others_change_bytes) > (int64_t)ABSURD_BYTES)
        return;
    replay->others_change_bytes += change_bytes;
    if (-replay->others_change_bytes > (int64_t)judged->freed_by_others_bytes)
        judged->freed_by_others_bytes = (uint64_t)-replay->others_change_bytes;
}

static inline void on_alloc(struct replay *replay, const struct change *change, uint64_t absent_bytes) {
    const struct account *account = &replay->state.accounts[change->origin];
    struct device *device = account->device;
    if (account->memory == DEVICE_MEMORY &&
        account->device_usage->live_bytes + change->bytes > account->device_usage->peak_bytes)
        device->peak_time_us = change->time_us;
    struct recent *recent = recent_of(replay, change->thread);
    struct site *site = account->site;
    site->own_cycles += max_of(recent->free_revision, replay->folded_free_revision) >
                        (site->last_thread == change->thread ? site->last_serial : 0);
    site->last_thread = change->thread;
    state_add(&replay->state, change, absent_bytes);
    follow_series(replay, account, change->bytes);
    raise_point(replay, device);
    if (replay->phase)
        raise_phase(replay);
    recent->freed_bytes = 0;
    if (account->memory != DEVICE_MEMORY)
        return;
    if (absent_bytes)
        raise_rescued(&replay->state);
    if (replay->passed_judged)
        follow_others(replay, change, device, (int64_t)change->bytes);
    bool rescued = replay->last_failure && allocated_after(replay->last_failure, change, device);
    if (change->bytes > device->largest_granted_bytes && account->kind == CUDASPY_KIND_LINEAR && !rescued &&
        !absent_bytes)
        device->largest_granted_bytes = change->bytes;
    if (recent->has_reading) {
        add_step(device, (struct step){recent->reading_bytes, change->bytes, false});
        recent->has_reading = false;
    }
}

static inline void on_free(struct replay *replay, const struct change *change) {
    const struct account *account = &replay->state.accounts[change->origin];
    struct block *block = TABLE_FIND(&replay->state.blocks, struct block, change->key);
    uint64_t bytes = block ? block->bytes : 0;
    if (block) {
        follow_series(replay, &replay->state.accounts[block->origin], -bytes);
        state_remove(&replay->state, block, account->implied);
    }
    struct recent *recent = recent_of(replay, change->thread);
    recent->free_revision = replay->state.revision;
    if (account->memory != DEVICE_MEMORY)
        return;
    struct device *device = account->device;
    device->peak_trapped_bytes = max_of(device->peak_trapped_bytes, account->now->pages.trapped_bytes);
    recent->device = device->number;
    recent->freed_bytes = bytes;
    recent->time_us = change->time_us;
    if (replay->passed_judged)
        follow_others(replay, change, device, -(int64_t)bytes);
}

static struct moment moment_of_failure(struct replay *replay, struct failure *failure, unsigned device) {
    struct state *state = &replay->state;
    if (failure == state->process->judged)
        return moment_take(state, device, depth_at_least(replay, MOMENT_HISTORY));
    struct moment moment = moment_take(state, device, MOMENT_TOTALS);
    const struct moment *last = replay->last_scanned ? &replay->last_scanned->moment : NULL;
    if (last && replay->scanned_revision == state->revision && last->device == moment.device) {
        struct moment same = *last;
        same.time_us = moment.time_us;
        same.footprint = moment.footprint;
        same.in_flight_bytes = same.just_freed_bytes = 0;
        return same;
    }
    uint64_t cost = state->blocks.capacity + 1024;
    if (failure->folded || replay->scan_budget < cost)
        return moment;
    replay->scan_budget -= cost;
    replay->last_scanned = failure;
    replay->scanned_revision = state->revision;
    moment = moment_take(state, device, MOMENT_HOLDINGS);
    moment.holdings.count = moment.holdings.capacity = min_of(moment.holdings.count, FAILURE_HOLDINGS_MOST);
    moment.holdings.items = memory_resize(moment.holdings.items, moment.holdings.count * sizeof *moment.holdings.items);
    return moment;
}

static void on_failure(struct replay *replay, const struct cudaspy_record *record) {
    struct state *state = &replay->state;
    struct process *process = state->process;
    if (replay->next_failure == process->failures.count ||
        process->failures.items[replay->next_failure].ordinal != replay->ordinal)
        return;
    struct failure *failure = replay->last_failure = &process->failures.items[replay->next_failure++];
    if (failure == process->judged)
        replay->passed_judged = failure;
    unsigned number = failure_origin(process, failure)->device;
    const struct device_state *device = state_device(state, number);
    struct moment *moment = &failure->moment;
    state_refuse(state, &process->sites.items[failure_origin(process, failure)->site]);
    *moment = moment_of_failure(replay, failure, number);
    failure->freed_by_others_bytes = 0;
    moment->free_is_measured = device->sampled && record->time_us - device->sample_us < RACE_US && !failure->folded;
    moment->free_bytes = moment->free_is_measured               ? device->free_bytes
                         : failure->folded || !device->contexts ? UNKNOWN_BYTES
                                                                : state_free_bytes(device);
    for (const struct recent *other = state->recent; other < state->recent + RECENT_THREADS; other++)
        if (other->thread != record->thread && other->device == number &&
            record->time_us - other->time_us < FREE_WAITS_US) {
            moment->in_flight_bytes += other->freed_bytes;
            moment->just_freed_bytes += record->time_us - other->time_us < RACE_US ? other->freed_bytes : 0;
        }
    struct recent *own = recent_of(replay, record->thread);
    failure->old_reading_bytes = own->reading_bytes;
    failure->reading_bytes =
        own->has_reading || is_all_of(failure->bytes, own->reading_bytes) ? own->reading_bytes : UNKNOWN_BYTES;
    if (failure->reading_bytes == UNKNOWN_BYTES && failure->episode < replay->next_failure - 1)
        failure->reading_bytes = process->failures.items[failure->episode].reading_bytes;
    if (own->has_reading && failure->bytes)
        add_step(process->devices[number], (struct step){own->reading_bytes, failure->bytes, true});
    own->has_reading = false;
}

static void on_reading(struct replay *replay, const struct cudaspy_record *record) {
    struct process *process = replay->state.process;
    struct device *device = process->devices[process->origins.items[record->reading.origin].device];
    struct recent *recent = recent_of(replay, record->thread);
    state_sample(&replay->state, device->number, record->reading.free_bytes, record->reading.total_bytes);
    device->readings++;
    recent->reading_bytes = min_of(record->reading.free_bytes, ABSURD_BYTES);
    recent->has_reading = true;
    recent->freed_bytes = 0;
}

static struct phase *phase_named(struct replay *replay, struct cudaspy_text name) {
    struct process *process = replay->state.process;
    uint64_t key = hash_bytes(0, name.data, name.length) | 1;
    struct phase_number *known = TABLE_FIND(&replay->phase_numbers, struct phase_number, key);
    if (!known && process->phases.count < PHASES_MOST) {
        known = TABLE_PUT(&replay->phase_numbers, struct phase_number, key);
        known->index = process->phases.count;
        ARRAY_ADD(process->phases, (struct phase){text_clean(name)});
    }
    return known ? &process->phases.items[known->index] : NULL;
}

static void on_phase(struct replay *replay, const struct cudaspy_record *record) {
    struct process *process = replay->state.process;
    bool is_mark = record->type == CUDASPY_MARK;
    size_t current = replay->phase ? (size_t)(replay->phase - process->phases.items) : SIZE_MAX;
    struct phase *phase = phase_named(replay, is_mark ? record->mark.name : record->phase.name);
    replay->phase = is_mark ? phase : current == SIZE_MAX ? NULL : &process->phases.items[current];
    if (phase && is_mark) {
        phase->visits++;
        raise_phase(replay);
        if (process->marks.count < MARKS_MOST)
            ARRAY_ADD(process->marks, (struct mark){record->time_us, phase->name});
    } else if (phase) {
        phase->visits += record->phase.visits;
        phase->peak_bytes = max_of(phase->peak_bytes, record->phase.peak_bytes);
        phase->peak_tensor_bytes = max_of(phase->peak_tensor_bytes, record->phase.peak_tensor_bytes);
    }
}

static void on_other(struct replay *replay, const struct cudaspy_record *record) {
    struct state *state = &replay->state;
    struct device *const *devices = state->process->devices;
    switch (record->type) {
    case CUDASPY_FAILURE:
        on_failure(replay, record);
        break;
    case CUDASPY_READING:
        on_reading(replay, record);
        break;
    case CUDASPY_SAMPLE:
        state_sample(state, (unsigned)record->sample.device, record->sample.free_bytes, record->sample.total_bytes);
        break;
    case CUDASPY_POOL:
        state_pool(state, &record->pool);
        break;
    case CUDASPY_CALL:
        state_call(state, &record->call);
        break;
    case CUDASPY_CODE:
        state_code(state, &record->code);
        break;
    case CUDASPY_FOLDED:
        state_folded(state, &record->folded);
        break;
    case CUDASPY_WORK:
        state->cycle += (uint32_t)record->work.cycles;
        state->free_cycle += (uint32_t)record->work.free_cycles;
        state->launched |= (record->work.flags & CUDASPY_WORK_LAUNCHED) != 0;
        state->freed |= (record->work.flags & CUDASPY_WORK_FREED) != 0;
        if (record->work.free_cycles || record->work.flags & CUDASPY_WORK_FREED)
            replay->folded_free_revision = state->revision + 1;
        break;
    case CUDASPY_PEAK:
        if (devices[record->peak.device]->peak_ordinal == replay->ordinal)
            devices[record->peak.device]->peak =
                moment_take(state, (unsigned)record->peak.device, depth_at_least(replay, MOMENT_HOLDINGS));
        break;
    case CUDASPY_CACHE:
        devices[record->cache.device]->cache_bytes = record->cache.reserved_bytes;
        devices[record->cache.device]->peak_cache_bytes =
            max_of(devices[record->cache.device]->peak_cache_bytes, record->cache.reserved_bytes);
        break;
    case CUDASPY_MARK:
    case CUDASPY_PHASE:
        on_phase(replay, record);
        break;
    default:
        break;
    }
}

static void clear_results(struct process *process, size_t points) {
    memset(process->usage, 0, sizeof process->usage);
    process->phases.count = process->marks.count = 0;
    ARRAY_EACH (process->sites, site)
        memset(&site->usage, 0, sizeof *site - offsetof(struct site, usage));
    for (unsigned number = 0; number < DEVICES_MAX; number++) {
        struct device *device = process->devices[number];
        if (!device)
            continue;
        memset(device->usage, 0, offsetof(struct device, series) - offsetof(struct device, usage));
        for (size_t at = 0; device->used && number != CUDASPY_NO_DEVICE && at < points; at++)
            ARRAY_ADD(device->timeline, (struct point){0});
    }
}

static __attribute__((noinline)) void finish(struct replay *replay) {
    struct state *state = &replay->state;
    state->time_us = state->process->duration_us;
    enter_slice(replay);
    state_total(state);
    EACH_DEVICE (state->process, device) {
        device->end = moment_take(state, device->number, depth_at_least(replay, MOMENT_HISTORY));
        /* A peak is logged only when it has passed. */
        const struct usage *usage = &device->usage[state_followed(device)];
        if (!device->peak.device || usage->live_bytes == usage->peak_bytes)
            device->peak = device->end;
    }
    state_release(state);
    TABLE_CLEAR(&replay->phase_numbers, struct phase_number);
}

static __attribute__((noinline)) void bear_witness(struct replay *replay) {
    EACH_DEVICE (replay->state.process, device)
        device->witness = moment_take(&replay->state, device->number, MOMENT_HISTORY);
}

static __attribute__((noinline)) void pass_time(struct replay *replay, uint64_t time_us) {
    if (time_us > replay->witness_us) {
        replay->state.time_us = replay->witness_us;
        bear_witness(replay);
        replay->witness_us = UINT64_MAX;
    }
    replay->state.time_us = time_us;
    if (time_us >= replay->slice_end_us)
        enter_slice(replay);
    replay->calm_until_us = min_of(replay->witness_us, replay->slice_end_us);
}

static __attribute__((noinline)) void play_record(struct replay *replay, const struct change *change,
                                                  const struct cudaspy_record *record) {
    if (change_is_block(change))
        on_alloc(replay, change, min_of(record->alloc.absent_bytes, change->bytes));
    else
        on_other(replay, record);
}

static __attribute__((noinline, flatten)) void play(struct replay *replay, const struct batch *batch) {
    const struct cudaspy_record *record = batch->records;
    uint64_t first_ordinal = replay->ordinal;
    for (const struct change *change = batch->changes, *end = change + batch->count; change < end; change++) {
        TABLE_PREFETCH(&replay->state.blocks, struct block, change[CHANGES_LOOKAHEAD].key);
        if (change->time_us >= replay->calm_until_us)
            pass_time(replay, change->time_us);
        if (change->has_record) {
            replay->state.time_us = change->time_us;
            replay->ordinal = first_ordinal + (uint64_t)(change - batch->changes);
            play_record(replay, change, record++);
        } else if (change->type == CUDASPY_FREE) {
            on_free(replay, change);
        } else {
            on_alloc(replay, change, 0);
        }
    }
    replay->ordinal = first_ordinal + batch->count;
    replay->state.time_us = batch->changes[batch->count - 1].time_us;
}

void replay_process(struct process *process, enum model_depth depth, uint64_t witness_unix_us) {
    size_t points = depth == MODEL_DETAILED ? DETAILED_POINTS : SUMMARY_POINTS;
    struct replay replay = {.depth = depth,
                            .slice_us = process->duration_us / points + 1,
                            .scan_budget = depth == MODEL_TOTALS ? 0 : SCAN_BUDGET};
    state_start(&replay.state, process);
    replay.slice_end_us = replay.slice_us;
    clear_results(process, points);
    replay.witness_us =
        witness_unix_us > process->start_unix_us ? witness_unix_us - process->start_unix_us : UINT64_MAX;

    changes_start(process);
    for (const struct batch *batch; (batch = changes_next()) != NULL; progress_advance(batch->log_bytes))
        play(&replay, batch);
    if (replay.witness_us != UINT64_MAX)
        bear_witness(&replay);
    finish(&replay);
}

void replay_choose_series(struct process *process) {
    ARRAY_EACH (process->sites, site) {
        struct device *device = process->devices[site->device];
        if (!device || site->memory != state_followed(device) || !site->usage.peak_bytes)
            continue;
        const struct site *moving = site;
        for (size_t rank = 1; rank < SERIES_MAX && moving; rank++)
            if (!device->series[rank] || moving->usage.peak_bytes > device->series[rank]->usage.peak_bytes) {
                const struct site *displaced = device->series[rank];
                device->series[rank] = moving;
                moving = displaced;
            }
    }
    EACH_DEVICE (process, device)
        for (unsigned rank = 1; rank < SERIES_MAX && device->series[rank]; rank++)
            process->sites.items[device->series[rank] - process->sites.items].series = rank;
}
