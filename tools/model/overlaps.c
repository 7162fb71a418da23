#include "model/overlaps.h"

#include "model/process.h"

enum { THREAD_SLOTS = 64 };
/* How long a free may have been waiting for the device. */
#define FREE_WAITS_US 1000000
/* The default of CUDASPY_WAIT. */
#define WAIT_US 30000000

/* A thread's latest event; 0 bytes unless that was a free. */
struct last_free {
    uint32_t thread, origin;
    uint64_t bytes, time_us;
};

struct overlaps {
    const struct process *process;
    struct last_free frees[THREAD_SLOTS];
    struct overlap *results;
    const struct failure *latest;
    bool passed_judged;
    int64_t others_change_bytes; /* since the judged failure */
};

struct overlaps *overlaps_start(const struct process *process) {
    struct overlaps *overlaps = NEW(struct overlaps);
    overlaps->process = process;
    overlaps->results = memory_new(process->failures.count * sizeof *overlaps->results);
    return overlaps;
}

static struct overlap *result_of(const struct overlaps *overlaps, const struct failure *failure) {
    return &overlaps->results[failure - overlaps->process->failures.items];
}

static bool competes(const struct overlaps *overlaps, const struct failure *failure, uint32_t thread, uint32_t origin) {
    const struct origin *other = &overlaps->process->origins.items[origin];
    return thread != failure->thread && other->memory == DEVICE_MEMORY &&
           other->device == failure_origin(overlaps->process, failure)->device;
}

static __attribute__((noinline)) void follow_failures(struct overlaps *overlaps, const struct block_event *event,
                                                      int64_t change_bytes) {
    const struct failure *latest = overlaps->latest, *judged = overlaps->process->judged;
    if (change_bytes > 0 && event->time_us - latest->time_us < RACE_US &&
        competes(overlaps, latest, event->thread, event->block->origin))
        result_of(overlaps, latest)->in_flight_bytes += event->block->bytes;
    if (!overlaps->passed_judged || event->time_us - judged->time_us >= WAIT_US ||
        !competes(overlaps, judged, event->thread, event->block->origin) ||
        llabs(overlaps->others_change_bytes) > (int64_t)ABSURD_BYTES)
        return;
    overlaps->others_change_bytes += change_bytes;
    struct overlap *result = result_of(overlaps, judged);
    if (overlaps->others_change_bytes < 0)
        result->soon_freed_bytes = max_of(result->soon_freed_bytes, (uint64_t)-overlaps->others_change_bytes);
}

bool overlaps_want(const struct overlaps *overlaps, uint64_t from_us, uint64_t until_us) {
    const struct failure *latest = overlaps->latest, *first = overlaps->process->failures.items;
    size_t next = latest ? (size_t)(latest - first) + 1 : 0;
    if (latest && excess(from_us, latest->time_us) < WAIT_US)
        return true;
    return next < overlaps->process->failures.count && excess(first[next].time_us, until_us) < FREE_WAITS_US;
}

void overlaps_allocated(struct overlaps *overlaps, const struct block_event *event) {
    overlaps->frees[event->thread % THREAD_SLOTS].bytes = 0;
    if (overlaps->latest)
        follow_failures(overlaps, event, (int64_t)event->block->bytes);
}

void overlaps_freed(struct overlaps *overlaps, const struct block_event *event) {
    overlaps->frees[event->thread % THREAD_SLOTS] =
        (struct last_free){event->thread, event->block->origin, event->block->bytes, event->time_us};
    if (overlaps->latest)
        follow_failures(overlaps, event, -(int64_t)event->block->bytes);
}

void overlaps_record(struct overlaps *overlaps, const struct cudaspy_record *record) {
    if (record->type == CUDASPY_READING)
        overlaps->frees[record->thread % THREAD_SLOTS].bytes = 0;
}

void overlaps_failed(struct overlaps *overlaps, const struct failure *failure) {
    struct overlap *result = result_of(overlaps, failure);
    overlaps->latest = failure;
    overlaps->passed_judged |= failure == overlaps->process->judged;
    for (const struct last_free *other = overlaps->frees; other < overlaps->frees + THREAD_SLOTS; other++) {
        uint64_t age_us = failure->time_us - other->time_us;
        if (!other->bytes || age_us >= FREE_WAITS_US || !competes(overlaps, failure, other->thread, other->origin))
            continue;
        result->in_flight_bytes += other->bytes;
        result->just_freed_bytes += age_us < RACE_US ? other->bytes : 0;
    }
}

struct overlap overlaps_of_failure(const struct overlaps *overlaps, size_t index) {
    return overlaps->results[index];
}

void overlaps_release(struct overlaps *overlaps) {
    memory_free(overlaps->results);
    memory_free(overlaps);
}
