/* A notebook's cells. Those that were compiled before there was a log, or before a fork, may define the functions on
 * later stacks, so the latest of them are kept for each new log. */
#ifndef RECORD_CELLS_H
#define RECORD_CELLS_H

#include <stdbool.h>

#include "cudaspy/format.h"

/* Takes the recorder's lock. A cell alone makes no log. */
void cells_record(struct cudaspy_cell cell);

/* Whether this is a recording kernel, or was forked from one. Needs no lock. */
bool cells_were_seen(void);

/* With the lock held, when a log has been opened. */
void cells_write_earlier(void);

#endif
