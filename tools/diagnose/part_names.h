/* What a ledger calls a part of the memory. */
#ifndef DIAGNOSE_PART_NAMES_H
#define DIAGNOSE_PART_NAMES_H

#include "model/process.h"

/* "weights (bfloat16, frozen)", "meter.history[]", or for a part with no role, its site. */
const char *part_label(const struct group *part);

/* Where it is, or how much of it there is: "model.layers.0-20", "train.py:20", "3 blocks". */
const char *part_detail(const struct moment *moment, const struct group *part);

#endif
