/* Which failures the program got past.
 *
 * A thread's failures with no success between them are one episode, and share an outcome. An episode is recovered when
 * the thread retries with success, or plainly carries on; docs/verdicts.md has the rules.
 */
#ifndef MODEL_EPISODES_H
#define MODEL_EPISODES_H

#include "model/model.h"

struct episodes {
    struct process *process;
    struct table threads, successes, sizes;
    struct snapshot *latest[DEVICES_MAX];
};

/* For the survey. `bytes` is 0 for a context or the driver's start, and UNKNOWN_BYTES for code. */
void episodes_failed(struct episodes *episodes, const struct cudaspy_record *record);
void episodes_succeeded(struct episodes *episodes, const struct cudaspy_record *record, uint64_t bytes);
void episodes_worked(struct episodes *episodes, const struct cudaspy_record *record);
void episodes_rescued(struct episodes *episodes, const struct cudaspy_record *record);

/* The snapshot that the record starts or belongs to; NULL for a part with no start. */
struct snapshot *episodes_snapshot(struct episodes *episodes, const struct cudaspy_record *record);

/* Once sites are named: sets each outcome and process->judged. */
void episodes_settle(struct episodes *episodes);

#endif
