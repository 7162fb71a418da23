/* A line on the terminal while work lasts more than a moment. Nothing is printed if stderr is not a terminal. */
#ifndef BASE_PROGRESS_H
#define BASE_PROGRESS_H

#include <stdint.h>

/* How often a reader of logs should report. */
enum { PROGRESS_STEP_BYTES = 1 << 20 };

/* `total` is in whatever unit progress_advance counts. */
void progress_start(const char *activity, uint64_t total);
void progress_advance(uint64_t amount);
void progress_end(void);

#endif
