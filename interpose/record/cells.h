/* A notebook's cells. Those that were compiled before there was a log, or before a fork, may define the functions on
 * later stacks, so the latest of them are kept for each new log. */
#ifndef RECORD_CELLS_H
#define RECORD_CELLS_H

#include "cudaspy/format.h"

/* Takes the recorder's lock. A cell alone makes no log. */
void cells_record(struct cudaspy_cell cell);

/* With the lock held, when a log has been opened. */
void cells_write_earlier(void);

#endif
