/* Why the run ran out of memory. */
#ifndef DIAGNOSE_VERDICT_H
#define DIAGNOSE_VERDICT_H

#include "diagnose/ledger.h"

struct finding {
    const char *name, *title, *summary;
    bool measured;
    uint64_t avoidable_bytes;
    text_list advice, evidence;
    /* The culprit, which is often not the call that failed. */
    const struct process *process;
    unsigned stack;
    const struct site *site;
};

struct verdict {
    struct finding lead;
    /* Other causes that would each have covered the shortfall; for a run that got past its failure, that failure's
     * cause first; for a run with none, leaks that would bring one on. */
    ARRAY(struct finding) also;
    const struct process *process;
    const struct failure *failure; /* NULL if nothing ran short */
    struct ledger ledger;
    uint64_t short_bytes;
    text_list notes;
};

struct verdict verdict_reach(const struct model *model);

/* Every verdict's name, ending with NULL. */
const char *const *verdict_names(void);

/* "out of memory", "no CUDA driver, or one too old for the runtime (error 35)". */
const char *failure_error_text(const struct failure *failure);

/* "cudaMalloc(700 MiB)" */
const char *failure_call_text(const struct process *process, const struct failure *failure);

#endif
