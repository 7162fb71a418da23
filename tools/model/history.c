#include "model/history.h"

#include "model/process.h"

enum { NO_BAND = BANDS_MAX, MOMENTS_MOST = 300 };

struct track {
    const struct device *device;
    struct device_history *result;
    const struct usage *usage;
    uint64_t used_bytes, band_bytes[BANDS_MAX];
    uint64_t changes, changed_us;
    struct window *open; /* NULL between windows */
    size_t next_moment;
    uint64_t due_change; /* that of the next sampled moment */
};

struct history {
    struct process *process;
    const struct cards *cards;
    struct loops *loops;
    uint64_t slice_us, window_changes, live_blocks, most_blocks;
    bool has_due;
    ARRAY(struct track) tracks;
    struct track *by_device[DEVICES_MAX];
    /* By origin. */
    uint8_t *bands;
    struct turnover *turnovers;
};

static uint8_t band_of(const struct process *process, const struct origin *origin) {
    const struct device *device = process->devices[origin->device];
    if (!device || !origin_is_shown(process, origin))
        return NO_BAND;
    for (unsigned band = 1; band < BANDS_MAX; band++)
        if (device->history.bands[band] == origin_site(process, origin))
            return (uint8_t)band;
    return 0;
}

struct history *history_start(struct process *process, const struct totals *totals, const struct cards *cards) {
    struct history *history = NEW(struct history);
    *history = (struct history){.process = process,
                                .cards = cards,
                                .loops = loops_start(process),
                                .has_due = true,
                                .slice_us = process->duration_us / process->history_slices + 1,
                                .window_changes = process->record_count / process->history_slices + 1,
                                .bands = memory_new(process->origins.count),
                                .turnovers = memory_new(process->origins.count * sizeof(struct turnover))};
    EACH_DEVICE (process, device) {
        device->history.windows.count = device->history.turnovers.count = device->history.swap_readings.count = 0;
        ARRAY_ADD(history->tracks, (struct track){device, &device->history, totals_of_device(totals, device->number)});
    }
    ARRAY_EACH (history->tracks, track)
        history->by_device[track->device->number] = track;
    for (size_t origin = 0; origin < process->origins.count; origin++)
        history->bands[origin] = band_of(process, &process->origins.items[origin]);
    return history;
}

static __attribute__((noinline)) void set_fullest(const struct history *history, const struct track *track) {
    struct window *window = track->open;
    struct footprint footprint = cards_footprint(history->cards, track->device->number);
    window->time_us = track->changed_us;
    window->change = track->changes;
    window->used_bytes = track->used_bytes;
    window->held_bytes = footprint_bytes(&footprint);
    window->absent_bytes = footprint.absent_bytes;
    window->free_bytes = cards_free_bytes(history->cards, track->device->number);
    memcpy(window->band_bytes, track->band_bytes, sizeof window->band_bytes);
}

static __attribute__((noinline)) void open_window(const struct history *history, struct track *track) {
    track->open = ARRAY_PUSH(track->result->windows, (struct window){track->changed_us, track->changes,
                                                                     track->usage[DEVICE_MEMORY].live_bytes});
    set_fullest(history, track);
}

/* `wins_tie` lets a later reading replace an earlier one at the same level. */
static void note_change(struct history *history, struct track *track, uint64_t time_us, bool wins_tie) {
    if (++track->changes >= track->due_change)
        history->has_due = true;
    track->changed_us = time_us;
    if (!track->open || track->changes - track->open->first_change >= history->window_changes) {
        open_window(history, track);
        return;
    }
    raise_peak(&track->open->most_live_bytes, track->usage[DEVICE_MEMORY].live_bytes);
    if (track->used_bytes + wins_tie > track->open->used_bytes)
        set_fullest(history, track);
}

/* After a burst of changes, a window is added for the level at which it ended. That level lasts, and is seldom the
 * burst's fullest. */
static void close_window(const struct history *history, struct track *track, bool is_at_rest) {
    if (is_at_rest && track->changes && ARRAY_LAST(track->result->windows)->change != track->changes)
        open_window(history, track);
    track->open = NULL;
}

uint64_t history_advance(struct history *history, uint64_t time_us) {
    ARRAY_EACH (history->tracks, track)
        if (time_us / history->slice_us != track->changed_us / history->slice_us)
            close_window(history, track, time_us - track->changed_us >= history->slice_us);
    return (time_us / history->slice_us + 1) * history->slice_us;
}

/* `sign` is 1 or -1. */
static void count_block(struct history *history, const struct block_event *event, uint64_t sign) {
    const struct block *block = event->block;
    struct track *track = history->by_device[event->origin->device];
    uint8_t band = history->bands[block->origin];
    history->live_blocks += sign;
    raise_peak(&history->most_blocks, history->live_blocks);
    if (!track)
        return;
    if (band != NO_BAND) {
        track->used_bytes += sign * (block->bytes - block->absent_bytes);
        track->band_bytes[band] += sign * (block->bytes - block->absent_bytes);
    }
    note_change(history, track, event->time_us, false);
}

void history_allocated(struct history *history, const struct block_event *event) {
    uint32_t origin = event->block->origin;
    count_block(history, event, 1);
    if (event->is_implied || history->bands[origin] == NO_BAND)
        return;
    history->turnovers[origin].bytes += event->block->bytes;
    history->turnovers[origin].blocks++;
    loops_allocated(history->loops, origin, event->thread, event->time_us);
}

void history_freed(struct history *history, const struct block_event *event) {
    count_block(history, event, UINT64_MAX);
    loops_worked(history->loops);
}

static void note_swap(const struct history *history, struct device_history *result,
                      const struct cudaspy_record *record) {
    uint64_t slice = record->time_us / history->slice_us;
    if (result->swap_readings.count > 1 && ARRAY_LAST(result->swap_readings)->time_us / history->slice_us == slice)
        result->swap_readings.count--;
    ARRAY_ADD(result->swap_readings,
              (struct swap_reading){record->time_us, record->swap.in_bytes + record->swap.out_bytes,
                                    record->swap.host_bytes});
}

void history_record(struct history *history, const struct cudaspy_record *record) {
    if (record->type == CUDASPY_WORK) {
        loops_worked(history->loops);
    } else if (record->type == CUDASPY_FOLDED) {
        history->turnovers[record->folded.origin].bytes += record->folded.bytes;
        history->turnovers[record->folded.origin].blocks += record->folded.blocks;
    } else if (record->type == CUDASPY_SWAP_TOTALS) {
        ARRAY_EACH (history->tracks, track) {
            note_swap(history, track->result, record);
            note_change(history, track, record->time_us, true);
        }
    } else if (record->type == CUDASPY_SAMPLE || record->type == CUDASPY_READING || record->type == CUDASPY_POOL) {
        ARRAY_EACH (history->tracks, track)
            note_change(history, track, record->time_us, true);
    }
}

void history_judged(struct history *history, const struct failure *failure) {
    loops_failed(history->loops, failure);
}

bool history_has_due(const struct history *history) {
    return history->has_due;
}

struct moment *history_due(struct history *history) {
    ARRAY_EACH (history->tracks, track) {
        bool has_more = track->next_moment < track->result->moments.count;
        track->due_change = has_more ? track->result->moments.items[track->next_moment].change : UINT64_MAX;
        if (track->due_change <= track->changes)
            return &track->result->moments.items[track->next_moment++].moment;
    }
    history->has_due = false;
    return NULL;
}

void history_finish(struct history *history) {
    const struct process *process = history->process;
    ARRAY_EACH (history->tracks, track) {
        close_window(history, track, true);
        track->result->most_blocks = history->most_blocks;
        /* A log that is still being written can read differently the second time. */
        track->result->moments.count = track->next_moment;
    }
    for (unsigned origin = 0; origin < process->origins.count; origin++) {
        struct track *track = history->by_device[process->origins.items[origin].device];
        history->turnovers[origin].origin = origin;
        if (track && history->bands[origin] != NO_BAND && history->turnovers[origin].blocks)
            ARRAY_ADD(track->result->turnovers, history->turnovers[origin]);
    }
    loops_finish(history->loops, &history->process->loop);
    ARRAY_FREE(history->tracks);
    memory_free(history->bands);
    memory_free(history->turnovers);
    memory_free(history);
}

static void choose_bands(const struct process *process, struct device *device) {
    const struct site **bands = device->history.bands;
    ARRAY_EACH (process->sites, site) {
        if (site->device != device->number || !site_is_shown(site, device) || !site->usage.peak_bytes)
            continue;
        const struct site *moving = site;
        for (size_t band = 1; band < BANDS_MAX && moving; band++)
            if (!bands[band] || moving->usage.peak_bytes > bands[band]->usage.peak_bytes) {
                const struct site *displaced = bands[band];
                bands[band] = moving;
                moving = displaced;
            }
    }
}

/* Windows are grouped as changes were, by number and by time, and each group's fullest instant is sampled. */
static void choose_moments(const struct process *process, struct device *device, size_t count) {
    struct device_history *history = &device->history;
    const struct window *end = history->windows.items + history->windows.count;
    ptrdiff_t group_windows = (ptrdiff_t)(history->windows.count / count + 1);
    uint64_t group_us = process->duration_us / count + 1;
    for (const struct window *first = history->windows.items, *next; first < end; first = next) {
        const struct window *fullest = first;
        for (next = first + 1; next < end && next - first < group_windows; next++) {
            uint64_t until_us = next + 1 < end ? next[1].start_us : process->duration_us;
            if (until_us - first->start_us > group_us)
                break;
            fullest = next->used_bytes >= fullest->used_bytes ? next : fullest;
        }
        ARRAY_ADD(history->moments, (struct sampled_moment){fullest->change, first->start_us, {.device = device}});
    }
}

void history_plan(const struct process *process, struct device *device, uint64_t blocks_most) {
    size_t count = min_of(blocks_most / (device->history.most_blocks + 1), MOMENTS_MOST);
    choose_bands(process, device);
    if (count && device->history.windows.count)
        choose_moments(process, device, count);
}
