/* A consumer that finds the stacks whose blocks pile up, over the whole run.
 *
 * A stack *rises* when it holds more blocks than ever before, in another iteration than its last rise. For a stack
 * inside a framework's activity, an iteration takes a new forward or backward pass, so that layers and parameters never
 * count; for any other, it takes a free or a launch, so that a one-way load never does. Progress is counted in
 * allocations and launches, never in time. */
#ifndef MODEL_TRENDS_H
#define MODEL_TRENDS_H

#include "model/series.h"

struct trends;
struct failure;

struct trends *trends_start(const struct process *process);
void trends_allocated(struct trends *trends, const struct block_event *event);
void trends_freed(struct trends *trends, const struct block_event *event);
void trends_record(struct trends *trends, const struct cudaspy_record *record);
void trends_failed(struct trends *trends, const struct failure *failure);

/* Of an origin that now holds `live_bytes`. `is_refused` says that it has just asked for another block. */
struct series trends_series(const struct trends *trends, uint32_t origin, uint64_t live_bytes, bool is_refused);

/* So far, with those that a fold dropped. */
uint64_t trends_allocations(const struct trends *trends, uint32_t origin);
uint64_t trends_backward_passes(const struct trends *trends);
void trends_release(struct trends *trends);

#endif
