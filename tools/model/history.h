/* A consumer that follows each device closely enough to draw it, and to look inside it at many instants.
 *
 * A run is cut into windows. One ends after a slice of time or after so many changes, whichever comes first, so that a
 * burst of work after a long wait is seen in detail. Each window keeps its fullest instant, so no peak is lost.
 *
 * It takes two replays. From the first, history_plan chooses the sites that get a band and the instants at which to
 * sample a whole moment; the second fills those in. */
#ifndef MODEL_HISTORY_H
#define MODEL_HISTORY_H

#include "model/moment.h"
#include "model/totals.h"

enum { BANDS_MAX = 10 };

/* It lasts until the next one starts. */
struct window {
    uint64_t start_us, first_change;
    uint64_t most_live_bytes; /* of the driver's blocks, at any instant of it */
    /* The rest is of its fullest instant. "Used" is what the sites that are shown hold. */
    uint64_t time_us, change;
    uint64_t used_bytes, held_bytes, absent_bytes, free_bytes;
    uint64_t band_bytes[BANDS_MAX];
};

struct sampled_moment {
    uint64_t change;
    uint64_t from_us; /* it stands for the time from here to the next one's */
    struct moment moment;
};

/* All that one origin ever allocated. */
struct turnover {
    unsigned origin;
    uint64_t bytes, blocks;
};

/* The swap fallback's running totals, which are the whole process's. */
struct swap_reading {
    uint64_t time_us, moved_bytes, host_bytes;
};

struct device_history {
    const struct site *bands[BANDS_MAX]; /* band 0 is all other sites */
    ARRAY(struct window) windows;
    ARRAY(struct sampled_moment) moments;
    ARRAY(struct turnover) turnovers;
    ARRAY(struct swap_reading) swap_readings; /* the last of each slice of time */
    uint64_t most_blocks;                     /* that the process had live at once */
};

struct history;
struct failure;

/* It reads the two other consumers, so each event must reach them first. It writes each device's `history` and the
 * process's `loops`. */
struct history *history_start(struct process *process, const struct totals *totals, const struct cards *cards);

/* Call before an event at or after the time that this last returned; at first, before any event. */
uint64_t history_advance(struct history *history, uint64_t time_us);
void history_allocated(struct history *history, const struct block_event *event);
void history_freed(struct history *history, const struct block_event *event);
void history_record(struct history *history, const struct cudaspy_record *record);
void history_judged(struct history *history, const struct failure *failure);

/* Ask after each event. If so, call history_due until it returns NULL. */
bool history_has_due(const struct history *history);

/* A moment to take now, of which only `device` is set. */
struct moment *history_due(struct history *history);

void history_finish(struct history *history);

/* Between the replays. The sampled moments will hold about `blocks_most` blocks in all. */
void history_plan(const struct process *process, struct device *device, uint64_t blocks_most);

#endif
