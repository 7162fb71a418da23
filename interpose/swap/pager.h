/* What swap does at each event: a new allocation, a launch, a need for room. Hold the chunks' lock. */
#ifndef SWAP_PAGER_H
#define SWAP_PAGER_H

#include "system/driver.h"

/* Gives the range's new chunks frames at once, since work can reach a GPU by ways that no hook sees. They take the room
 * that there is, and the rest start on the host. False after a driver error. */
bool pager_furnish(uint64_t address, uint64_t bytes, unsigned device);

/* Name each address in a launch's arguments, then prepare for it. With `is_graph`, an address may also be that of a
 * tensor which was freed after the capture. */
void pager_name(uint64_t address, uint32_t position, bool is_graph);
void pager_prepare_launch(const void *handle);

/* Whether the launch that this thread has just made is being timed. This one needs no lock. */
bool pager_is_timing(void);
void pager_finish_timing(void);

/* Gives the card back up to this many. False if it could give none. */
bool pager_give_up_frames(unsigned device, size_t frames);

/* As swap_fix. */
bool pager_fix(uint64_t address, uint64_t bytes, const CUmemAllocationProp *properties);

#endif
