/* A log's events one at a time, with names, for commands that show each. */
#ifndef MODEL_EVENTS_H
#define MODEL_EVENTS_H

#include "model/model.h"

enum event_kind {
    EVENT_ALLOC,
    EVENT_FREE,
    EVENT_FAILURE,
    EVENT_READING,
    EVENT_RESCUE,
    EVENT_MARK,
    EVENT_CALL,
    EVENT_CENSUS
};

extern const char *const event_kind_names[]; /* ends with NULL */

/* Its texts last until the visitor returns. */
struct event {
    enum event_kind kind;
    uint64_t time_us;
    uint32_t thread;
    unsigned device, stack, result;
    const char *call;
    const struct site *site; /* for a free, the block's; NULL if there is none */
    uint64_t address, bytes;
    const char *detail; /* may be NULL */
};

void events_visit(const struct process *process, void (*visit)(const struct event *, void *), void *data);

#endif
