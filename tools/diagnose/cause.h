/* Runs the rules on the failure that is judged. */
#ifndef DIAGNOSE_CAUSE_H
#define DIAGNOSE_CAUSE_H

#include "diagnose/verdict.h"

/* Given verdict->process and ->failure, fills in the rest as if the failure had been fatal. */
void cause_find(const struct model *model, struct verdict *verdict);

#endif
