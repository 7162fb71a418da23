/* What grew between two runs, by site. Sites are matched by function and file, so a rebuild that moves lines and
 * addresses does not part them. */
#ifndef DIAGNOSE_DIFF_H
#define DIAGNOSE_DIFF_H

#include "model/model.h"

/* Index 0 is the run before, 1 the run after. Each figure is the largest among a run's processes. */
struct difference {
    const char *label;
    uint64_t peak_bytes[2], live_bytes[2];
};

struct diff {
    struct difference whole;
    ARRAY(struct difference) sites; /* those that changed, greatest growth first */
};

struct diff diff_make(const struct model *before, const struct model *after);

#endif
