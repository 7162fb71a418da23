/* The phases that a program marks, and the peak of each, during a replay. */
#ifndef MODEL_PHASES_H
#define MODEL_PHASES_H

#include "common/table.h"
#include "model/model.h"

struct phases {
    struct process *process;
    struct table numbers;
    struct phase *current; /* or NULL */
};

/* A MARK or a PHASE. */
void phases_record(struct phases *phases, const struct cudaspy_record *record);

/* After an allocation, if there is a current phase. */
void phases_raise(struct phases *phases);

void phases_release(struct phases *phases);

#endif
