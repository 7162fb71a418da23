/* Which logs a notebook's user means. A kernel shares its directory with other notebooks, is restarted, and lives
 * through the errors of the programs that it starts. */
#ifndef MODEL_NOTEBOOK_H
#define MODEL_NOTEBOOK_H

#include "model/model.h"

/* The name of this start's run. `kernel` is what stays the same across restarts. */
const char *notebook_run_name(const char *kernel);

/* Whether this process was started from a recording kernel. */
bool notebook_is_around(void);

/* The kernel and the programs that it started, but for those that were over before the latest shortage. Until a
 * restarted kernel uses CUDA, its previous start's. NULL, after a message, if there is no log. */
struct model *notebook_load(enum model_depth depth);

#endif
