/* Predicts what a value needs, from the runs so far.
 *
 * Each source's bytes follow a law of their own: fixed, or a fixed part plus the first, second or third power of the
 * value. The run of the largest value that fitted is played again with each block scaled by its law, so the peak may
 * move to another phase of the program. */
#ifndef FIT_GROWTH_H
#define FIT_GROWTH_H

#include "fit/trial.h"

enum { DEGREE_MOST = 3 };

struct growth;

/* `base` is among the trials, and fitted. They must stay where they are while the result is used. */
struct growth *growth_find(const trial_list *trials, const struct trial *base);

bool growth_has_effect(const struct growth *growth);
struct demand growth_predict(const struct growth *growth, uint64_t value);

/* What is live at the peak, by label and by power of the value, which is 0 for what is fixed. */
struct term {
    const char *label;
    unsigned degree;
    uint64_t bytes;
};

typedef ARRAY(struct term) term_list;

/* Largest first. */
term_list growth_terms(const struct growth *growth, uint64_t value);

#endif
