/* A consumer, in the survey, that lists the failures and finds which the program got past.
 *
 * A thread's failures with no success between them are one episode, and share an outcome. It follows from the order of
 * events and from how the process ended, never from the time between them; docs/verdicts.md has the rules. */
#ifndef MODEL_EPISODES_H
#define MODEL_EPISODES_H

#include "model/process.h"

struct episodes;

struct episodes *episodes_start(const struct process *process);
void episodes_record(struct episodes *episodes, const struct cudaspy_record *record);

/* While this is false, allocations can be left out. Frees always can. */
bool episodes_want_allocations(const struct episodes *episodes);

/* Each belongs to the latest failure: a snapshot to that thread's, and a census to the latest shortage. */
void episodes_add_snapshot(struct episodes *episodes, uint32_t thread, const struct snapshot *snapshot);
void episodes_add_census(struct episodes *episodes, const struct census *census);

/* Once sites are named: stores the failures and the judged one in the process, and releases the rest. */
void episodes_finish(struct episodes *episodes, struct process *process);

#endif
