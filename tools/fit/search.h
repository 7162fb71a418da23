/* Chooses the values to run, and says what they show. It runs nothing itself. */
#ifndef FIT_SEARCH_H
#define FIT_SEARCH_H

#include "fit/growth.h"

#define SEARCH_VALUE_MOST (UINT64_C(1) << 40)

/* The values are the multiples of `step` from `least` to `most`, which are such multiples too. */
struct search {
    uint64_t least, most, step;
    uint64_t first;      /* the value to begin with */
    uint64_t card_bytes; /* the card that was asked about, or 0 for this one */
    trial_list trials;
};

enum result {
    RESULT_CONFIRMED,
    RESULT_PREDICTED, /* for a larger card */
    RESULT_GROWING,
    RESULT_LEAST_FAILS,
    RESULT_NO_EFFECT,
    RESULT_PROGRAM_FAILED,
};

struct answer {
    enum result result;
    uint64_t largest;        /* 0 unless it is confirmed or predicted */
    uint64_t largest_fitted; /* of the runs, or 0 */
    uint64_t least_refused;  /* of the runs, or 0 */
    bool is_most;            /* the range ended before the card did */
    bool varies;             /* see struct settling */
    bool has_cache, has_opaque_pool;
    /* For `largest`. */
    struct demand demand;
    term_list terms;
    uint64_t fixed_bytes, unit_bytes; /* the latter for one more than `largest` */
};

/* The next value to run, with what it is predicted to need; 0 when the search is over. */
uint64_t search_next(const struct search *search, struct demand *predicted);

/* Once it is over. */
struct answer search_answer(const struct search *search);

#endif
