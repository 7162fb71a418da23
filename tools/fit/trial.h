/* One run of the user's command, with one value in it. */
#ifndef FIT_TRIAL_H
#define FIT_TRIAL_H

#include "fit/settling.h"
#include "fit/trace.h"

#define PLACEHOLDER "{}"

struct trial_plan {
    char *const *command;
    const char *directory; /* each value's logs and output go in one of its own, under this */
    uint64_t settle_us;
    bool whole; /* never stop the program */
};

enum trial_outcome {
    TRIAL_FITS, /* it ended well, or was stopped when its iterations repeated */
    TRIAL_TOO_LARGE,
    TRIAL_GROWING, /* it was stopped while its memory grew */
    TRIAL_FAILED,  /* for a reason other than memory, or with no usable log */
    TRIAL_INTERRUPTED,
};

struct trial {
    uint64_t value, duration_us;
    enum trial_outcome outcome;
    bool was_stopped;
    struct settling settling; /* when it was */
    int status;               /* a wait status: the program's if it was not stopped, or the interrupting signal */
    const char *problem;      /* why it was too large or failed */
    text_list last_lines;     /* of its output, if it failed */
    /* NULL if it failed or was interrupted. Its demand is only a lower bound if it was too large. */
    struct trace *trace;
    struct demand demand;
    struct demand predicted; /* zeroed if nothing was */
};

typedef ARRAY(struct trial) trial_list;

/* If the first value to fit gets past some refusals, the program is taken to meet them in every run, as when it probes
 * the card. They do not count against later values. */
struct trial trial_run(const struct trial_plan *plan, uint64_t value, bool none_has_fitted);

#endif
