/* Names the frames of a notebook's cells as its tracebacks do. Their files are called by a hash of the cell's text. */
#ifndef MODEL_CELLS_H
#define MODEL_CELLS_H

#include "model/process.h"

struct cells {
    struct table by_file;
};

/* A text that is run again takes the later number. */
void cells_add(struct cells *cells, const struct cudaspy_cell *record);

/* Once the process has all its frames. Releases the cells. */
void cells_name_frames(struct cells *cells, struct process *process);

#endif
