/* Fills each device's timeline during a replay: time is cut into slices, and each keeps its fullest instant. */
#ifndef MODEL_TIMELINE_H
#define MODEL_TIMELINE_H

#include "model/state.h"

struct timeline {
    struct state *state;
    bool by_site;
    size_t slice;
    uint64_t slice_us, slice_end_us;
};

struct timeline timeline_start(struct state *state, bool by_site);

/* Once the state's time has reached `slice_end_us`. */
void timeline_enter_slice(struct timeline *timeline);

/* After an allocation. */
void timeline_raise(struct timeline *timeline, struct device *device);

/* After one replay, gives the sites with the highest peaks a band each in the next. */
void timeline_choose_series(struct process *process);

#endif
