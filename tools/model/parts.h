/* What a moment's memory is for: gives each origin's group a role, and merges the groups by site and into parts. */
#ifndef MODEL_PARTS_H
#define MODEL_PARTS_H

#include "model/process.h"

/* Topics that rules compare with. */
extern const char topic_loss[], topic_checkpoint[];

/* Once the groups by origin have their series. `census` may be NULL. */
void parts_find(struct moment *moment, const struct process *process, const struct census *census);

/* Whether a container of the program's keeps these blocks, as against a variable of one pass. */
bool group_is_collected(const struct group *group);

/* What its user would clear or delete: "meter.history" for "meter.history[].loss". NULL if no census names it. */
const char *group_variable(const struct group *group);

#endif
