#include "model/replay.h"

#include "base/progress.h"
#include "model/changes.h"
#include "model/groups.h"
#include "model/labels.h"
#include "model/parts.h"
#include "model/trends.h"

enum {
    FAILURE_PARTS_MOST = 16,
    /* Each takes a pass over the kept events, and smaller ones change no verdict. */
    REFINED_GROUPS_MOST = 24,
};
/* What failures other than the judged one may cost in all, counted in origins looked at. A block costs a few. */
#define SCAN_BUDGET (UINT64_C(1) << 24)
enum { BLOCK_SCAN_COST = 4, LEAST_SCAN_COST = 1024 };

struct replay {
    struct process *process;
    const struct origin *origins;
    enum model_depth depth;
    block_list live;   /* by slot; a slot that is not in use has the key 0 */
    uint64_t revision; /* changes with every event */

    struct totals *totals;
    struct cards *cards;
    struct trends *trends;
    struct iterations *iterations;
    struct readings *readings;
    struct overlaps *overlaps;
    struct timeline *timeline;
    struct phases *phases;
    struct labels labels;
    struct history *history;               /* or NULL */
    bool feeds_iterations, feeds_overlaps; /* in this batch; far from a failure, neither */

    uint64_t ordinal, time_us, other_failure_us;
    uint64_t next_due_us; /* neither that time nor the timeline's next slice comes before this */
    size_t next_failure;
    const struct moment *last_scanned;
    uint64_t scanned_revision, scan_budget;
};

static struct moment take_totals(const struct replay *replay, unsigned device) {
    struct moment moment = {.time_us = replay->time_us,
                            .device = replay->process->devices[device],
                            .tensor_bytes = totals_of_device(replay->totals, device)[TENSOR_MEMORY].live_bytes};
    cards_describe(replay->cards, &moment);
    return moment;
}

/* A census can divide an origin's blocks into several groups. Each then gets its share of the origin's series. */
static void add_series(const struct replay *replay, struct moment *moment, const struct failure *judged) {
    uint64_t *origin_bytes = memory_new(replay->process->origins.count * sizeof *origin_bytes);
    ARRAY_EACH (moment->by_origin, group)
        origin_bytes[group->origin] += group->bytes;
    size_t refined = 0;
    ARRAY_EACH (moment->by_origin, group) {
        uint64_t bytes = max_of(origin_bytes[group->origin], 1);
        group->series = trends_series(replay->trends, group->origin, bytes, judged && judged->origin == group->origin);
        if (judged && group_is_shown(moment, group) && refined++ < REFINED_GROUPS_MOST)
            iterations_refine(replay->iterations, group->origin, bytes, &group->series);
        group->series.kept_bytes = (uint64_t)((__uint128_t)group->series.kept_bytes * group->bytes / bytes);
        group->series.rate_bytes = (uint64_t)((__uint128_t)group->series.rate_bytes * group->bytes / bytes);
    }
    memory_free(origin_bytes);
}

/* `judged` is NULL unless it is that failure's moment. */
static struct moment take_moment(const struct replay *replay, unsigned device, const struct failure *judged,
                                 bool keeps_blocks) {
    struct moment moment = take_totals(replay, device);
    if (replay->depth == MODEL_TOTALS)
        return moment;
    const struct census *census = judged ? judged->episode.census : NULL;
    groups_find(&moment, &(struct group_sources){replay->process, &replay->live, replay->cards, census},
                keeps_blocks && replay->depth >= MODEL_BLOCKS);
    add_series(replay, &moment, judged);
    parts_find(&moment, replay->process, census);
    return moment;
}

/* There may be thousands, so each keeps only what its ledger needs, and only while that stays quick. */
static struct moment take_lesser_moment(struct replay *replay, struct failure *failure, unsigned device) {
    struct moment moment = take_totals(replay, device);
    const struct moment *last = replay->last_scanned;
    if (last && replay->scanned_revision == replay->revision && last->device == moment.device) {
        struct moment same = *last;
        same.time_us = moment.time_us;
        same.footprint = moment.footprint;
        same.free_bytes = moment.free_bytes;
        return same;
    }
    uint64_t cost = BLOCK_SCAN_COST * replay->live.count + replay->process->origins.count + LEAST_SCAN_COST;
    if (failure->folded || replay->scan_budget < cost)
        return moment;
    replay->scan_budget -= cost;
    replay->last_scanned = &failure->moment;
    replay->scanned_revision = replay->revision;
    moment = take_moment(replay, device, NULL, false);
    ARRAY_FREE(moment.by_origin);
    ARRAY_FREE(moment.by_site);
    moment.parts.count = moment.parts.capacity = min_of(moment.parts.count, FAILURE_PARTS_MOST);
    moment.parts.items = memory_resize(moment.parts.items, moment.parts.count * sizeof *moment.parts.items);
    return moment;
}

static void reach_failure(struct replay *replay, struct failure *failure) {
    unsigned device = failure_origin(replay->process, failure)->device;
    trends_failed(replay->trends, failure);
    overlaps_failed(replay->overlaps, failure);
    failure->phase = phases_current(replay->phases);
    failure->reading_bytes = readings_last_bytes(replay->readings, failure->thread);
    if (failure == replay->process->judged) {
        failure->iteration = iterations_find(replay->iterations, trends_allocations(replay->trends, failure->origin));
        failure->iteration.backward_passes = trends_backward_passes(replay->trends);
        failure->moment = take_moment(replay, device, failure, true);
        replay->feeds_iterations = false;
        if (replay->history)
            history_judged(replay->history, failure);
    } else {
        failure->moment = take_lesser_moment(replay, failure, device);
    }
    struct moment *moment = &failure->moment;
    uint64_t read_bytes = cards_read_free_bytes(replay->cards, device, excess(failure->time_us, RACE_US));
    moment->free_is_measured = read_bytes != UNKNOWN_BYTES && !failure->folded;
    if (moment->free_is_measured)
        moment->free_bytes = read_bytes;
    else if (failure->folded || !moment->overhead.contexts)
        moment->free_bytes = UNKNOWN_BYTES;
}

static __attribute__((noinline)) void play_record(struct replay *replay, struct block *block,
                                                  const struct cudaspy_record *record) {
    struct process *process = replay->process;
    totals_record(replay->totals, record);
    cards_record(replay->cards, record);
    trends_record(replay->trends, record);
    if (replay->feeds_iterations)
        iterations_record(replay->iterations, record);
    readings_record(replay->readings, record);
    overlaps_record(replay->overlaps, record);
    phases_record(replay->phases, record);
    labels_record(&replay->labels, process, block, replay->next_failure, record);
    if (replay->history)
        history_record(replay->history, record);
    replay->revision += record->type == CUDASPY_CALL;

    if (replay->next_failure < process->failures.count &&
        process->failures.items[replay->next_failure].ordinal == replay->ordinal)
        reach_failure(replay, &process->failures.items[replay->next_failure++]);
    struct device *device = record->type == CUDASPY_PEAK ? process->devices[record->peak.device] : NULL;
    if (device && device->peak_ordinal == replay->ordinal)
        device->peak = take_moment(replay, device->number, NULL, true);
}

/* `in_detail` says whether the iterations, the overlaps or the history may want the event. */
static inline void end_block(struct replay *replay, const struct change *change, bool is_implied, bool in_detail) {
    struct block *block = &replay->live.items[change->slot];
    const struct block_event event = {block, &replay->origins[block->origin], change->time_us, change->thread,
                                      is_implied};
    totals_freed(replay->totals, &event);
    cards_freed(replay->cards, &event);
    trends_freed(replay->trends, &event);
    if (in_detail) {
        if (replay->feeds_iterations)
            iterations_freed(replay->iterations, &event);
        if (replay->feeds_overlaps)
            overlaps_freed(replay->overlaps, &event);
        if (replay->history)
            history_freed(replay->history, &event);
    }
    block->key = 0;
    replay->revision++;
}

/* Only a log that has lost records gives an address out twice. */
static __attribute__((cold, noinline)) void end_stale_block(struct replay *replay, const struct change *change) {
    end_block(replay, change, true, true);
}

static inline void start_block(struct replay *replay, const struct change *change, uint64_t absent_bytes,
                               bool in_detail) {
    struct block *block = &replay->live.items[change->slot];
    if (block->key)
        end_stale_block(replay, change);
    *block = (struct block){change->key, change->bytes, absent_bytes, ++replay->revision, change->origin};
    const struct block_event event = {block, &replay->origins[change->origin], change->time_us, change->thread,
                                      change->type == CUDASPY_UNFREE};
    totals_allocated(replay->totals, &event);
    cards_allocated(replay->cards, &event);
    trends_allocated(replay->trends, &event);
    readings_allocated(replay->readings, &event);
    timeline_allocated(replay->timeline, &event);
    phases_allocated(replay->phases);
    if (in_detail) {
        if (replay->feeds_iterations)
            iterations_allocated(replay->iterations, &event);
        if (replay->feeds_overlaps)
            overlaps_allocated(replay->overlaps, &event);
        if (replay->history)
            history_allocated(replay->history, &event);
    }
}

static void reach_other_failure(struct replay *replay) {
    EACH_DEVICE (replay->process, device)
        device->at_other_failure = take_moment(replay, device->number, NULL, true);
    replay->other_failure_us = UINT64_MAX;
}

static __attribute__((noinline)) void pass_time(struct replay *replay, uint64_t time_us) {
    if (time_us > replay->other_failure_us) {
        replay->time_us = replay->other_failure_us;
        reach_other_failure(replay);
    }
    replay->next_due_us = min_of(replay->other_failure_us, timeline_advance(replay->timeline, time_us));
    if (replay->history)
        replay->next_due_us = min_of(replay->next_due_us, history_advance(replay->history, time_us));
}

static __attribute__((noinline)) void take_due_moments(struct replay *replay, uint64_t time_us) {
    replay->time_us = time_us;
    for (struct moment *due; (due = history_due(replay->history)) != NULL;)
        *due = take_moment(replay, due->device->number, NULL, true);
}

static __attribute__((noinline)) void play_change(struct replay *replay, const struct change *change,
                                                  const struct cudaspy_record *record) {
    replay->time_us = change->time_us;
    if (change_is_block(change))
        start_block(replay, change, min_of(record->alloc.absent_bytes, change->bytes), true);
    else
        play_record(replay, change->slot ? &replay->live.items[change->slot] : NULL, record);
}

/* Plays changes while they only start and end blocks and nothing falls due, and returns the next one. */
static inline const struct change *play_blocks(struct replay *replay, const struct change *change,
                                               const struct change *end, bool in_detail) {
    do {
        /* Beyond the batch's end the slot is left over from another, so the address is worked out as a number. */
        __builtin_prefetch(
            (void *)((uintptr_t)replay->live.items + change[CHANGES_LOOKAHEAD].slot * sizeof(struct block)));
        if (change->type != CUDASPY_FREE)
            start_block(replay, change, 0, in_detail);
        else if (change->slot)
            end_block(replay, change, change->is_implied, in_detail);
        change++;
        if (in_detail && replay->history && history_has_due(replay->history))
            break;
    } while (change < end && !change->has_record && change->time_us < replay->next_due_us);
    return change;
}

/* The loop is compiled twice, with its consumers inlined, since most of a long log needs no detail. */
static __attribute__((noinline, flatten)) const struct change *
play_blocks_briefly(struct replay *restrict replay, const struct change *change, const struct change *end) {
    return play_blocks(replay, change, end, false);
}

static __attribute__((noinline, flatten)) const struct change *
play_blocks_in_detail(struct replay *restrict replay, const struct change *change, const struct change *end) {
    return play_blocks(replay, change, end, true);
}

static void play(struct replay *replay, const struct batch *batch) {
    const struct cudaspy_record *record = batch->records;
    const struct change *end = batch->changes + batch->count;
    ARRAY_EXTEND(replay->live, batch->slot_count);
    replay->feeds_iterations = iterations_want(replay->iterations, batch->first_ordinal);
    replay->feeds_overlaps = overlaps_want(replay->overlaps, batch->changes->time_us, end[-1].time_us);
    bool in_detail = replay->feeds_iterations || replay->feeds_overlaps || replay->history;
    for (const struct change *change = batch->changes; change < end;) {
        if (change->time_us >= replay->next_due_us)
            pass_time(replay, change->time_us);
        if (change->has_record) {
            replay->ordinal = change_ordinal(batch, change);
            play_change(replay, change++, record++);
        } else if (in_detail) {
            change = play_blocks_in_detail(replay, change, end);
        } else {
            change = play_blocks_briefly(replay, change, end);
        }
        if (replay->history && history_has_due(replay->history))
            take_due_moments(replay, change[-1].time_us);
    }
    replay->time_us = end[-1].time_us;
}

static void store_device(const struct replay *replay, struct device *device) {
    memcpy(device->usage, totals_of_device(replay->totals, device->number), sizeof device->usage);
    device->sizes = *totals_sizes(replay->totals, device->number);
    device->readings = readings_of_device(replay->readings, device->number);
    device->peak_trapped_bytes = cards_peak_trapped_bytes(replay->cards, device->number);
    device->timeline = timeline_of_device(replay->timeline, device->number);
    device->end = take_moment(replay, device->number, NULL, true);
    /* A PEAK record is written only when memory starts to fall, so a run that ends at its peak has none for it. */
    const struct usage *usage = &device->usage[device_followed_memory(device)];
    if (!device->peak.device || usage->live_bytes == usage->peak_bytes)
        device->peak = device->end;
}

static void store_results(struct replay *replay) {
    struct process *process = replay->process;
    replay->time_us = process->duration_us;
    timeline_advance(replay->timeline, process->duration_us);
    totals_finish(replay->totals);
    memcpy(process->usage, totals_of_process(replay->totals), sizeof process->usage);
    process->peak_rescued_host_bytes = cards_peak_absent_bytes(replay->cards);
    for (size_t index = 0; index < process->sites.count; index++)
        process->sites.items[index].usage = *totals_of_site(replay->totals, index);
    for (size_t index = 0; index < process->failures.count; index++)
        process->failures.items[index].overlap = overlaps_of_failure(replay->overlaps, index);
    EACH_DEVICE (process, device)
        store_device(replay, device);
    phases_finish(replay->phases, &process->phases, &process->marks);
    if (replay->history)
        history_finish(replay->history);
}

void replay_process(struct process *process, enum model_depth depth, uint64_t other_failure_unix_us) {
    struct replay replay = {.process = process,
                            .origins = process->origins.items,
                            .depth = depth,
                            .totals = totals_start(process),
                            .cards = cards_start(process),
                            .trends = trends_start(process),
                            .iterations = iterations_start(process),
                            .readings = readings_start(process),
                            .overlaps = overlaps_start(process),
                            .other_failure_us = UINT64_MAX,
                            .scan_budget = depth == MODEL_TOTALS ? 0 : SCAN_BUDGET};
    replay.timeline = timeline_start(process, replay.totals, replay.cards);
    replay.history = process->history_slices ? history_start(process, replay.totals, replay.cards) : NULL;
    replay.phases = phases_start(replay.totals);
    if (other_failure_unix_us > process->start_unix_us)
        replay.other_failure_us = other_failure_unix_us - process->start_unix_us;

    changes_start(process);
    for (const struct batch *batch; (batch = changes_next()) != NULL; progress_advance(batch->log_bytes))
        play(&replay, batch);
    if (replay.other_failure_us != UINT64_MAX)
        reach_other_failure(&replay);
    store_results(&replay);

    labels_release(&replay.labels);
    timeline_release(replay.timeline);
    overlaps_release(replay.overlaps);
    memory_free(replay.readings);
    iterations_release(replay.iterations);
    trends_release(replay.trends);
    cards_release(replay.cards);
    totals_release(replay.totals);
    ARRAY_FREE(replay.live);
}
