/* What to change, in the terms of each allocator's own framework. The rules know allocators only by their rows. */
#ifndef DIAGNOSE_ADVICE_H
#define DIAGNOSE_ADVICE_H

#include "diagnose/rule.h"

enum trouble {
    TROUBLE_GAPS,   /* its segments have room, but not in one piece */
    TROUBLE_IDLE,   /* it keeps memory that another library wanted */
    TROUBLE_CAP,    /* its own limit refused what the card had room for */
    TROUBLE_SIZE,   /* its tensors need more than there is */
    TROUBLE_HIDDEN, /* it may have refused a request that could not be seen */
    TROUBLE_PILE,   /* the program keeps more and more of its blocks */
    TROUBLE_COUNT
};

/* Adds whatever remedies that framework has for the trouble, which may be none. They are for the finding's process.
 * `shortage` is NULL for TROUBLE_HIDDEN and TROUBLE_PILE. */
void advise_in_terms_of(enum cudaspy_allocator_id id, enum trouble trouble, const struct shortage *shortage,
                        struct finding *finding);

/* TROUBLE_SIZE, for the allocator that was refused or that holds the card. */
void advise_on_size(const struct shortage *shortage, struct finding *finding);

#endif
