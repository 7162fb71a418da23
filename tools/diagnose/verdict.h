/* Why the run ran out of memory. */
#ifndef DIAGNOSE_VERDICT_H
#define DIAGNOSE_VERDICT_H

#include "diagnose/need.h"
#include "diagnose/remedy.h"

struct finding {
    const char *name, *title, *summary;
    bool measured; /* no other reading fits the log */
    uint64_t avoidable_bytes;
    remedy_list remedies;
    text_list evidence;
    /* The culprit, which is often not the call that failed. */
    const struct process *process;
    unsigned stack;
    const struct site *site;
    uint64_t part;        /* as in struct group, or 0 */
    const char *variable; /* the variable that keeps it, or NULL */
    const char *facts;    /* the summary before doubts were added to it; NULL if none were */
};

struct verdict {
    struct finding lead;
    /* Other causes without which the job would have fitted; for a run that got past its failure, that failure's cause
     * first; and leaks that would bring a failure on. */
    ARRAY(struct finding) also;
    const struct process *process;
    const struct failure *failure; /* NULL if nothing ran short */
    bool survived;                 /* the lead is `recovered` or `rescued` */
    bool is_unsettled;             /* a shortage may be why the run ended badly */
    bool is_incomplete;            /* a log is missing, cut or unread */
    struct ledger ledger;
    struct need need; /* zeroed if the failure is not about the card */
    text_list notes;
};

struct verdict verdict_reach(const struct model *model);

/* Every verdict's name, ending with NULL. */
const char *const *verdict_names(void);

/* "out of memory", "no CUDA driver, or one too old for the runtime (error 35)". */
const char *failure_error_text(const struct failure *failure);

/* "cudaMalloc(700 MiB)" */
const char *failure_call_text(const struct process *process, const struct failure *failure);

/* What the failing loop's iterations are to their user: "step", "token" or "iteration". */
const char *verdict_iteration_noun(const struct process *process, const struct failure *failure,
                                   const struct need *need);

/* "step 12", or NULL if the failure is in no loop. */
const char *verdict_iteration_text(const struct process *process, const struct failure *failure,
                                   const struct need *need);

#endif
