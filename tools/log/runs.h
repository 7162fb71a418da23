/* Which logs form a run, and whether it is whole. Only what the logs hold counts, so a copy of them reads the same. */
#ifndef LOG_RUNS_H
#define LOG_RUNS_H

#include "log/log.h"

/* For sorting logs into the order in which they started. */
int runs_by_start(const void *left, const void *right);

/* Whether its process had not yet ended. A killed one is known to have lived only until its last record. */
bool runs_was_alive_at(const struct log *log, uint64_t unix_us);

/* Whether a log belongs with the newest one. This is not transitive, or one long-lived neighbour would join every run
 * that it saw. */
bool runs_joins(const struct log *log, const struct log *newest);

/* Whether the log was recorded under the `cudaspy run` of that name, or one nested in it. */
bool runs_is_named(const struct log *log, const char *name);

/* How many ranks the logs say that their job has, but are not among them. Adds a note if there are any. */
size_t runs_missing_ranks(const log_list *logs, text_list *notes);

#endif
