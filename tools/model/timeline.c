#include "model/timeline.h"

#include "model/process.h"

enum { POINTS = 48 };

struct curve {
    point_list points;
    const struct usage *usage;
    bool follows_tensors;
    struct point *current; /* NULL after the last slice */
};

struct timeline {
    const struct cards *cards;
    size_t slice;
    uint64_t slice_us;
    struct curve *curves[DEVICES_MAX];
};

struct timeline *timeline_start(const struct process *process, const struct totals *totals, const struct cards *cards) {
    struct timeline *timeline = NEW(struct timeline);
    timeline->cards = cards;
    timeline->slice_us = process->duration_us / POINTS + 1;
    EACH_DEVICE (process, device) {
        struct curve *curve = timeline->curves[device->number] = NEW(struct curve);
        *curve = (struct curve){{memory_new(POINTS * sizeof(struct point)), POINTS, POINTS},
                                totals_of_device(totals, device->number),
                                device->has_tensors};
        curve->current = curve->points.items;
    }
    return timeline;
}

static __attribute__((noinline)) void set_point(const struct timeline *timeline, unsigned device, struct point *point) {
    const struct curve *curve = timeline->curves[device];
    uint64_t live_bytes = curve->usage[DEVICE_MEMORY].live_bytes;
    *point = (struct point){true,
                            live_bytes,
                            curve->usage[TENSOR_MEMORY].live_bytes,
                            cards_free_bytes(timeline->cards, device),
                            cards_footprint(timeline->cards, device),
                            max_of(point->most_live_bytes, live_bytes)};
}

/* Each slice starts from the state that the last one ended in. */
uint64_t timeline_advance(struct timeline *timeline, uint64_t time_us) {
    size_t slice = (size_t)(time_us / timeline->slice_us);
    for (unsigned device = 0; device < DEVICES_MAX; device++) {
        struct curve *curve = timeline->curves[device];
        if (!curve)
            continue;
        for (size_t at = timeline->slice + 1; at <= slice && at < POINTS; at++)
            set_point(timeline, device, &curve->points.items[at]);
        curve->current = slice < POINTS ? &curve->points.items[slice] : NULL;
    }
    timeline->slice = slice;
    return (slice + 1) * timeline->slice_us;
}

void timeline_allocated(struct timeline *timeline, const struct block_event *event) {
    unsigned device = event->origin->device;
    struct curve *curve = timeline->curves[device];
    struct point *point = curve ? curve->current : NULL;
    if (!point)
        return;
    uint64_t live_bytes = curve->usage[DEVICE_MEMORY].live_bytes;
    bool is_fuller = curve->follows_tensors ? curve->usage[TENSOR_MEMORY].live_bytes > point->tensor_bytes
                                            : live_bytes > point->live_bytes;
    if (is_fuller || !point->reached)
        set_point(timeline, device, point);
    else if (live_bytes > point->most_live_bytes)
        point->most_live_bytes = live_bytes;
}

point_list timeline_of_device(const struct timeline *timeline, unsigned device) {
    return timeline->curves[device]->points;
}

void timeline_release(struct timeline *timeline) {
    for (unsigned device = 0; device < DEVICES_MAX; device++)
        memory_free(timeline->curves[device]);
    memory_free(timeline);
}
