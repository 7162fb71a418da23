/* A consumer that gives the peak of each phase that the program marks. */
#ifndef MODEL_PHASES_H
#define MODEL_PHASES_H

#include "model/totals.h"

struct phase {
    const char *name;
    uint64_t visits, peak_bytes, peak_tensor_bytes;
};

struct mark {
    uint64_t time_us;
    const char *name;
};

typedef ARRAY(struct phase) phase_list;
typedef ARRAY(struct mark) mark_list;

struct phases;

/* It reads the totals, so each event must reach those first. */
struct phases *phases_start(const struct totals *totals);
void phases_allocated(struct phases *phases);
void phases_record(struct phases *phases, const struct cudaspy_record *record);

/* NULL outside any. */
const char *phases_current(const struct phases *phases);

/* Hands over every phase, and the first marks, which are for drawing. Releases the rest. */
void phases_finish(struct phases *phases, phase_list *found, mark_list *marks);

#endif
