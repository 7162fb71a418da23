/* A run as the logs tell it.
 *
 * Each log is read twice. The survey learns the stacks and the failures; from those come the sites and the failure to
 * judge. The replay then hands every event to its consumers, and stops to take a moment at each peak and failure. */
#ifndef MODEL_MODEL_H
#define MODEL_MODEL_H

#include "log/find.h"
#include "model/process.h"

struct model {
    struct found_logs found;
    struct symbols symbols;
    ARRAY(struct process) processes;
    struct process *judged; /* the process whose failure matters most, or NULL */
    text_list notes;
};

enum model_depth {
    MODEL_NAMES,  /* the survey and the sites alone */
    MODEL_TOTALS, /* a replay that does not group the live blocks */
    MODEL_SUMMARY,
    MODEL_BLOCKS,   /* also the blocks at each peak, end and judged failure */
    MODEL_DETAILED, /* also a history by site, which takes a second replay */
    MODEL_MOMENTS,  /* also whole moments all along that history, and when each iteration began */
};

/* Takes over `found`. */
struct model *model_build(const struct found_logs *found, enum model_depth depth);

/* Which part of the run could not be read; NULL if all of it could. */
const char *model_missing_text(const struct model *model);

bool model_saw_cuda(const struct model *model);

/* Closes the logs. The rest goes with memory_free_all. */
void model_release(struct model *model);

#endif
