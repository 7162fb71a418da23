#include "model/timeline.h"

enum { SUMMARY_POINTS = 48, DETAILED_POINTS = 2048 };

struct timeline timeline_start(struct state *state, bool by_site) {
    size_t points = by_site ? DETAILED_POINTS : SUMMARY_POINTS;
    EACH_DEVICE (state->process, device)
        for (size_t at = 0; at < points; at++)
            ARRAY_ADD(device->timeline, (struct point){0});
    uint64_t slice_us = state->process->duration_us / points + 1;
    return (struct timeline){state, by_site, 0, slice_us, slice_us};
}

static __attribute__((noinline)) void set_point(struct timeline *timeline, struct device *device, struct point *point) {
    const struct device_state *now = state_device(timeline->state, device->number);
    uint64_t *series_bytes = point->series_bytes;
    *point = (struct point){true,
                            device->usage[DEVICE_MEMORY].live_bytes,
                            device->usage[TENSOR_MEMORY].live_bytes,
                            state_free_bytes(now),
                            state_footprint(now),
                            max_of(point->most_live_bytes, device->usage[DEVICE_MEMORY].live_bytes)};
    if (timeline->by_site)
        point->series_bytes = memcpy(series_bytes ? series_bytes : memory_new(sizeof now->series_bytes),
                                     now->series_bytes, sizeof now->series_bytes);
}

/* Each slice starts from the state that the last one ended in. */
__attribute__((noinline)) void timeline_enter_slice(struct timeline *timeline) {
    size_t slice = (size_t)(timeline->state->time_us / timeline->slice_us);
    EACH_DEVICE (timeline->state->process, device)
        for (size_t at = timeline->slice + 1; at <= slice && at < device->timeline.count; at++)
            set_point(timeline, device, &device->timeline.items[at]);
    timeline->slice = slice;
    timeline->slice_end_us = (slice + 1) * timeline->slice_us;
}

void timeline_raise(struct timeline *timeline, struct device *device) {
    if (timeline->slice >= device->timeline.count)
        return;
    struct point *point = &device->timeline.items[timeline->slice];
    uint64_t live_bytes = device->usage[DEVICE_MEMORY].live_bytes;
    if (!point->reached || (device->has_tensors ? device->usage[TENSOR_MEMORY].live_bytes > point->tensor_bytes
                                                : live_bytes > point->live_bytes))
        set_point(timeline, device, point);
    else if (live_bytes > point->most_live_bytes)
        point->most_live_bytes = live_bytes;
}

void timeline_choose_series(struct process *process) {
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
