/* What the recorder read from a Python heap after a shortage: what each block is, and facts about the job. */
#ifndef MODEL_CENSUS_H
#define MODEL_CENSUS_H

#include "model/block.h"

/* As in a NAMED or a LABEL record. `name` is the path of the variable that keeps the block, such as "meter.history[]",
 * or the library's label. Texts are empty where unknown, and equal names are one pointer. */
struct named {
    uint64_t address, bytes, items;
    enum cudaspy_role role;
    unsigned flags;
    const char *name, *container, *layer, *element, *shape;
    bool is_label; /* then it has no address, and `bytes` are those of its items */
};

struct fact {
    const char *name, *text;
    uint64_t number;
};

struct census {
    const char *problem; /* empty if it is whole */
    ARRAY(struct named) blocks;
    ARRAY(struct fact) facts;
};

/* Call once all its records are in. */
void census_sort(struct census *census);

/* The largest thing named inside that block, or NULL. `census` may be NULL, here and below. */
const struct named *census_find(const struct census *census, uint64_t address, uint64_t bytes);

/* NULL if it is not known. */
const struct fact *census_fact(const struct census *census, const char *name);
uint64_t census_number(const struct census *census, const char *name, uint64_t otherwise);

/* Empty if it is not known. */
const char *census_text(const struct census *census, const char *name);

/* Whether memory with that role is a network's own or its training's, as against a cache or a variable. */
static inline bool role_is_networks(enum cudaspy_role role) {
    return role == CUDASPY_WEIGHTS || role == CUDASPY_GRADIENTS || role == CUDASPY_OPTIMIZER_STATE ||
           role == CUDASPY_SAVED_FOR_BACKWARD;
}

/* "saved-for-backward"; NULL for no role. */
const char *role_name(uint64_t role);

#endif
