/* A failure, with the state of the card and the process at that moment. Do not hold the recorder's lock. */
#ifndef RECORD_SNAPSHOT_H
#define RECORD_SNAPSHOT_H

#include "record/record.h"
#include "system/loader.h"

/* How many this thread has logged. */
extern THREAD_LOCAL unsigned snapshot_failures;

/* Logs the failure with the card's free memory, then the slower facts unless a retry loop has used up their quota.
 * Prints a note the first time. */
void snapshot_failure(const struct origin *origin, struct cudaspy_failure failure);

#endif
