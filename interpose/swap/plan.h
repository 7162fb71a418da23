/* One round of moves: which chunks come in, and which make way for them. Hold the chunks' lock from plan_begin to
 * plan_finish. */
#ifndef SWAP_PLAN_H
#define SWAP_PLAN_H

#include "memory/chunks.h"

void plan_begin(void);

/* Asks for the range to be on the device, and protects it. Returns how many more chunks that needs brought in. */
size_t plan_want(uint64_t start, uint64_t end);
bool plan_wants(const struct chunk *chunk);

/* Only chunks that were last used before then may be moved out. */
void plan_spare_used_since(uint64_t time);

/* Whether a stop could bring anything in. */
bool plan_can_gain(unsigned device);

/* Whether a chunk that is next needed then would have to make way before that, if it came in now. */
bool plan_would_not_keep(unsigned device, uint64_t next_use);

/* Waits for the GPUs to fall idle. Unless it succeeds, the rest of the plan moves no data. */
bool plan_stop(void);

/* Brings in what is wanted, as far as there is room. Returns how many came in. */
size_t plan_bring_wanted(void);

/* While it has stopped anyway, brings in what is needed soon. */
void plan_look_ahead(unsigned device);

/* Has this many frames free on the device, if it can. */
void plan_free_frames(unsigned device, size_t count);

/* Makes the changes, and gives the card back what its reserve lacks. */
void plan_finish(unsigned device);

#endif
